"""The deploy archive under the serving stack of AWS's `ray-serve` image.

The stack runs in a sandbox with the image's folders and a network of its own, which has only a
loopback interface. The image's start-up script and adapter are AWS's, and are not part of this
project: set EDGEWISE_TEST_DLC to a clone of aws/deep-learning-containers to run the tests of them.
"""

import json
import os
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import urllib3

from edgewise.aws import api
from edgewise.aws.endpoint_check import EndpointCheck
from edgewise.aws.hosting import HostedBundle
from edgewise.errors import GateError
from tests.builders import free_port, wait_for
from tests.devices import scenes
from tests.devices.cases import Build, installed
from tests.devices.environments import CACHE, Conda
from tests.devices.servers import running
from tests.sagemaker import container_variables
from tests.serving import post

pytestmark = pytest.mark.xdist_group("ray")
BUILD = Build("mask", "ml_c5", "fp32")
# The versions are those of the image's release 1.4. Its torch is left out, as a CPU never needs it.
RAY_SERVE = Conda(
    "ray-serve",
    ("python=3.13", "bubblewrap>=0.11", "socat", "curl"),
    (
        (
            "ray[serve]==2.57.0",
            "fastapi==0.133.1",
            "starlette==1.3.1",
            "uvicorn[standard]==0.41.0",
            "httpx==0.28.1",
            "protobuf==6.33.6",
            "numpy==2.5.2",
            "opencv-python==4.13.0.92",
            "boto3",
            "jinja2",  # Ray Serve needs it, and the image gets it with torch
        ),
    ),
)
SHARED_MEMORY_BYTES = 64 << 20  # as in a SageMaker container


@pytest.fixture
def aws_scripts():
    folder = Path(os.environ.get("EDGEWISE_TEST_DLC", os.devnull), "scripts/docker/ray")
    if not folder.is_dir():
        pytest.skip("EDGEWISE_TEST_DLC does not name a clone of aws/deep-learning-containers")
    return folder.absolute()


def sandbox(image, root, scripts, environment):
    """The command that runs a shell script as the image would, with `root`/model as its model."""
    # Without this file, Ray asks three clouds' metadata services where it is, even with its usage
    # statistics off. Without the last variable, it finds its own address by a route to 8.8.8.8.
    (root / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    (root / "hosts").write_text("127.0.0.1 localhost container\n")
    variables = environment | {
        "HOME": "/outside",
        "PATH": f"{image}/bin:/usr/bin:/bin",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": "/wheels",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
    options = [
        ("--unshare-all", "--die-with-parent", "--hostname", "container", "--clearenv"),
        *(("--setenv", name, value) for name, value in variables.items()),
        *(("--ro-bind-try", name, name) for name in ("/usr", "/bin", "/lib", "/lib64", "/sys")),
        ("--ro-bind", "/etc/passwd", "/etc/passwd", "--ro-bind", root / "hosts", "/etc/hosts"),
        ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
        ("--size", SHARED_MEMORY_BYTES, "--tmpfs", "/dev/shm"),
        ("--overlay-src", image, "--tmp-overlay", image),  # so that what pip installs is not kept
        ("--ro-bind", CACHE / "ray-serve-wheels", "/wheels", "--bind", root, "/outside"),
        ("--ro-bind", root / "model", "/opt/ml/model"),
        ("--ro-bind", scripts, "/app") if scripts else ("--dir", "/app"),
        ("--chdir", "/app", "bash", "-c"),
    ]
    return [image / "bin/bwrap", *(str(word) for group in options for word in group)]


@pytest.fixture
def endpoint(bundle_of, run, tmp_path):
    """Starts the archive of a dry run, and gives the URL.

    With AWS's `scripts` it starts as the image does. Without them, only Ray Serve is started.
    """
    outcome = run("task=deploy", f"checkpoint={bundle_of(BUILD)}", "task.dry_run=true")
    container = outcome.result["details"]["requests"][0]["parameters"]["PrimaryContainer"]
    assert container["Image"].endswith("/ray:serve-ml-sagemaker-cpu-v1")
    root = tmp_path / "ml"
    with tarfile.open(outcome.artifact("archive")) as archive:
        archive.extractall(root / "model", filter="data")
    image = installed(RAY_SERVE).folder
    download = ["download", "--quiet", "--only-binary=:all:", f"--dest={CACHE}/ray-serve-wheels"]
    requirements = ["-r", root / "model/code/requirements.txt"]
    subprocess.run([*RAY_SERVE.command, "-m", "pip", *download, *requirements], check=True)

    @contextmanager
    def start(scripts=None, is_broken=False, gpus=0):
        if is_broken:
            (root / "model/model.onnx").write_bytes(b"cut short")
        if scripts:
            program, inner_port = "bash /app/sagemaker_entrypoint.sh serve", 8080
            ready = "openapi.json" if is_broken else "ping"  # the first needs no model
        else:
            inner_port, ready = 8000, "-/healthz"
            program = (
                "export PYTHONPATH=/opt/ml/model/code; pip install -r $PYTHONPATH/requirements.txt"
                f" && ray start --head --include-dashboard=False --num-gpus={gpus}"
                " && serve run $SM_RAYSERVE_APP"
            )
        # Requests cross into the sandbox's network through a Unix socket.
        inward = f"socat UNIX-LISTEN:/outside/http,fork TCP:127.0.0.1:{inner_port} 2>/dev/null"
        port = free_port()
        relay = [image / "bin/socat", f"TCP-LISTEN:{port},bind=127.0.0.1,fork", "UNIX:http"]
        command = sandbox(image, root, scripts, container_variables(needs_gpu=gpus > 0))
        url = f"http://127.0.0.1:{port}"
        with subprocess.Popen(relay, cwd=root, stderr=subprocess.DEVNULL) as relaying:
            try:
                with running([*command, f"{inward} & {program}"], f"{url}/{ready}", root, {}):
                    yield url
            finally:
                relaying.kill()

    return start


def test_the_archive_answers_under_ray_serve(endpoint, bundle_of):
    check = EndpointCheck(None, HostedBundle(str(bundle_of(BUILD)), "deploy"))
    with endpoint() as url:
        check(url)
    assert check.findings["matched"] == check.findings["expected"] > 0


def test_a_model_that_is_given_a_gpu_and_does_not_use_it_fails_our_check(
    endpoint, bundle_of, monkeypatch
):
    monkeypatch.setattr(api, "POLL_SECONDS", 0)
    check = EndpointCheck(None, HostedBundle(str(bundle_of(BUILD)), "deploy"))
    with endpoint(gpus=1) as url, pytest.raises(GateError, match="GPU is unused"):
        check(url)


def test_the_image_scores_as_the_bundle_does(aws_scripts, endpoint, bundle_of, run, tmp_path):
    bundle = bundle_of(BUILD)
    data = [f"dataset.root={scenes.write_detector_data(tmp_path / 'shapes')}", "report=false"]
    image = (bundle / "samples/0.jpg").read_bytes()
    check = EndpointCheck(None, HostedBundle(str(bundle), "deploy"))
    with endpoint(aws_scripts) as url:
        first = post(url, image)  # a batch transform sends its first image as soon as /ping answers
        check(url)
        served = run("task=eval", f"endpoint={url}", *data).result["metrics"]
        with ThreadPoolExecutor(16) as pool:
            replies = list(pool.map(post, [url] * 32, [image] * 32))
        for body, kind, status in ((image, "application/json", 415), (b"x", "image/jpeg", 400)):
            reply = post(url, body, kind)
            assert (reply.status, list(json.loads(reply.data))) == (status, ["error"])
    assert {(reply.status, reply.data) for reply in replies} == {(200, first.data)}
    assert check.findings["provider"] == "cpu"
    assert check.findings["matched"] == check.findings["expected"] > 0
    here = run("task=eval", f"checkpoint={bundle}", *data).result["metrics"]
    for name in ("bbox_mAP", "segm_mAP"):
        print(f"{name}: endpoint {served[name]}, bundle {here[name]}; {check.findings}")
        assert served[name] == pytest.approx(here[name], abs=1e-3)
        assert served[name] > 0.5


def test_a_broken_model_fails_the_ping_and_our_check(
    aws_scripts, endpoint, bundle_of, monkeypatch, tmp_path
):
    monkeypatch.setattr(api, "POLL_SECONDS", 0)
    check = EndpointCheck(None, HostedBundle(str(bundle_of(BUILD)), "deploy"))
    with endpoint(aws_scripts, is_broken=True) as url:
        # Ray calls itself healthy while it tries three times to load the model. The ping only
        # fails for good once `serve run` has given up and shut Ray Serve down.
        log = tmp_path / "ml/server.log"
        wait_for(lambda: b"Deploying application default failed" in log.read_bytes(), seconds=400)
        wait_for(lambda: urllib3.request("GET", f"{url}/ping", retries=False).status == 503)
        with pytest.raises(GateError, match="failed its check"):
            check(url)

import json
import tarfile

import pytest
import torch

from tests.sagemaker import ROLE, THROTTLED, interrupt_once, scripted

RUNNING = {"CompilationJobStatus": "INPROGRESS"}
ARM = {"Os": "LINUX", "Arch": "ARM64"}


@pytest.fixture
def neo(trained, run, bucket):
    return lambda *more: run(
        "task=compile",
        "task.backend=neo",
        f"checkpoint={trained}",
        "target=ml_c5",
        f"aws.role={ROLE}",
        f"aws.bucket={bucket.name}",
        *more,
    )


@pytest.mark.parametrize(
    ("settings", "device", "gpu", "version"),
    [
        (
            ["target=jetson_nano"],
            {"TargetPlatform": ARM | {"Accelerator": "NVIDIA"}},
            "sm_53",
            None,
        ),
        (
            ["target=jetson_xavier"],
            {"TargetPlatform": ARM | {"Accelerator": "NVIDIA"}},
            "sm_72",
            None,
        ),
        (["target=jetson_tx2", "target.cpu_only=true"], {"TargetPlatform": ARM}, None, None),
        (
            ["target=ml_inf1", "task.neo.framework_version=1.10"],
            {"TargetDevice": "ml_inf1"},
            None,
            "1.10",
        ),
        (["target=ml_c5"], {"TargetDevice": "ml_c5"}, None, "2.0"),
    ],
)
def test_a_dry_run_needs_no_credentials(settings, device, gpu, version, trained, run, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    outcome = run(
        "task=compile", "task.backend=neo", "task.dry_run=true", f"checkpoint={trained}", *settings
    )
    request = outcome.result["details"]["requests"][0]["parameters"]
    assert device.items() <= request["OutputConfig"].items()
    options = json.loads(request["OutputConfig"].get("CompilerOptions", "{}"))
    assert options == ({"gpu-code": gpu, "trt-ver": "7.1.3", "cuda-ver": "10.2"} if gpu else {})
    assert request["InputConfig"].get("FrameworkVersion") == version
    assert "Neo documents PyTorch" in outcome.out
    with (
        tarfile.open(outcome.artifact("neo_input")) as archive,
        pytest.warns((DeprecationWarning, FutureWarning)),
    ):
        traced = torch.jit.load(archive.extractfile("model.pth"))
    assert (
        traced(torch.zeros(json.loads(request["InputConfig"]["DataInputConfig"])["input0"]))[
            1
        ].shape[-1]
        == 4
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("task.neo.job_name=a_b", "CompilationJobName"),
        ("aws.role=arn:aws:iam::12345:role/short", "RoleArn"),
        ("target=jetson_orin", "Neo cannot build"),
        ("aws.bucket=a/b", "aws.prefix"),
    ],
)
def test_a_bad_option_is_refused_before_any_upload(setting, message, neo, bucket):
    neo(setting).refused(message)
    assert not bucket.client.list_objects_v2(Bucket=bucket.name)["KeyCount"]


def test_a_job_is_waited_for_through_throttling_and_downloaded(neo, bucket, monkeypatch):
    bucket.put("out.tar.gz", b"compiled")
    done = {
        "CompilationJobStatus": "COMPLETED",
        "ModelArtifacts": {"S3ModelArtifacts": f"{bucket.url}/out.tar.gz"},
    }
    with scripted(
        monkeypatch, CreateCompilationJob=[THROTTLED, {}], DescribeCompilationJob=[RUNNING, done]
    ):
        outcome = neo("task.neo.job_name=mine", "aws.prefix=team/x", "task.neo.framework=onnx")
    assert outcome.artifact("neo_output").read_bytes() == b"compiled"
    details = outcome.result["details"]
    assert (details["job_name"], details["input"], details["output"]) == (
        "mine",
        f"{bucket.url}/team/x/mine/model.tar.gz",
        f"{bucket.url}/out.tar.gz",
    )
    assert (
        bucket.client.head_object(Bucket=bucket.name, Key="team/x/mine/model.tar.gz")[
            "ContentLength"
        ]
        > 1e6
    )
    assert "INPROGRESS" in outcome.out
    assert "unverified" in outcome.result["message"]


def test_a_failure_shows_its_reason(neo, monkeypatch):
    with scripted(
        monkeypatch,
        DescribeCompilationJob=[{"CompilationJobStatus": "FAILED", "FailureReason": "no aten::x"}],
    ):
        outcome = neo()
    assert (outcome.code, "no aten::x" in outcome.err) == (1, True)


def test_ctrl_c_stops_the_job(neo, monkeypatch):
    interrupt_once(monkeypatch, "INPROGRESS")
    with scripted(monkeypatch, DescribeCompilationJob=[RUNNING]) as calls:
        assert neo("task.neo.job_name=mine").code == 1
    assert calls[-1] == ("StopCompilationJob", {"CompilationJobName": "mine"})

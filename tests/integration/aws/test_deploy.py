import io
import json
import runpy
import sys
import tarfile
from importlib import metadata
from types import SimpleNamespace

import boto3
import pytest
import urllib3

from edgewise.aws import endpoint_check
from edgewise.aws.hosting import HostedBundle, named_image
from tests.integration.aws.hosted import EXPIRED, dead, objects_in, shifted
from tests.sagemaker import ROLE, THROTTLED, interrupt_once
from tests.serving import post, served

CAPTURE = {
    "EnableCapture": True,
    "InitialSamplingPercentage": 20,
    "DestinationS3Uri": "s3://captured/cells",
    "CaptureOptions": [{"CaptureMode": "Input"}],
}
POLICY = [
    "aws.subnets=[subnet-1,subnet-2]",
    "aws.security_groups=sg-1",
    "aws.kms_key=alias/vision",
    "aws.tags={team:vision,'cost centre':42}",
    "aws.environment={PIP_INDEX_URL:'https://mirror.example/simple'}",
]
UNCHECKED = "task.verify=false"  # which saves time where the check is not what is tested
OWN_REGISTRY = "123456789012.dkr.ecr.us-east-1.amazonaws.com"
TAGS = [{"Key": "team", "Value": "vision"}, {"Key": "cost centre", "Value": "42"}]


def requests_of(outcome):
    return {each["operation"]: each["parameters"] for each in outcome.result["details"]["requests"]}


def requirements_of(outcome):
    with tarfile.open(outcome.artifact("archive")) as archive:
        return archive.extractfile("code/requirements.txt").read().decode().split()


def test_the_archive_alone_starts_as_either_container_would(cloud, run, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    outcome = run("task=deploy", f"checkpoint={cloud}", "task.dry_run=true")
    requests = requests_of(outcome)
    container = requests["CreateModel"]["PrimaryContainer"]
    assert container["Image"].endswith("/ray:serve-ml-sagemaker-cpu-v1")
    assert "temporary endpoint" in outcome.out
    (variant,) = requests["CreateEndpointConfig"]["ProductionVariants"]
    assert (variant["InstanceType"], variant["InitialInstanceCount"]) == ("ml.c5.xlarge", 1)
    pinned = ["numpy", "opencv-python-headless", "onnxruntime"]
    assert requirements_of(outcome) == [f"{name}=={metadata.version(name)}" for name in pinned]
    with tarfile.open(outcome.artifact("archive")) as archive:
        archive.extractall(folder := tmp_path / "opt/ml/model", filter="data")
    assert (folder / "code/ray_app.py").is_file()  # which tests/devices runs under Ray Serve
    image = (folder / "samples/0.jpg").read_bytes()

    with served("-I", folder / "serve", "serve", "--host=127.0.0.1", "--port=0") as (_, url):
        assert urllib3.request("GET", f"{url}/ping").status == 200
        answer = post(url, image).json()
    assert answer[0]["category"] in ("arrow", "heart", "house")

    monkeypatch.setattr(sys, "path", sys.path[:])
    statuses = []
    context = SimpleNamespace(
        get_all_request_header=lambda _: {}, set_response_status=statuses.append
    )

    def ask(body):
        handler = runpy.run_path(str(folder / "code/inference.py"))
        service = handler["model_fn"](str(folder))
        reply, _ = handler["transform_fn"](service, bytearray(body), "image/jpeg", "*/*", context)
        return json.loads(reply)

    assert ask(image) == answer
    assert "Cannot decode" in ask(b"x")["error"]
    monkeypatch.setenv("EDGEWISE_NEEDS_GPU", "true")
    assert "GPU is unused" in ask(image)["error"]
    assert statuses == [400, 500]


def test_moto_accepts_creating_scaling_and_deleting(deploy, bucket):
    client = boto3.Session().client("sagemaker")
    scaling = boto3.Session().client("application-autoscaling")

    def left():
        endpoints = client.list_endpoints()["Endpoints"]
        targets = scaling.describe_scalable_targets(ServiceNamespace="sagemaker")["ScalableTargets"]
        return len(endpoints), len(client.list_models()["Models"]), objects_in(bucket), len(targets)

    # moto cannot be invoked with an image.
    assert "was created" in deploy("task.verify=false", "task.autoscaling.max=4").out
    assert left() == (1, 1, 1, 1)
    assert deploy("task.delete=true").code == 0
    assert left() == (0, 0, 0, 0)
    deploy("task.delete=true").refused("no endpoint cells")


def test_the_default_bucket_comes_from_the_sagemaker_extra(deploy, sagemaker):
    archive = deploy(UNCHECKED, "aws.bucket=null").result["details"]["archive"]
    assert archive.startswith("s3://sagemaker-us-east-1-123456789012/edgewise/")


def test_an_update_keeps_all_that_is_not_named(deploy, sagemaker, bucket):
    mirrored = "task.image=example/pytorch-inference:2.6.0-cpu-py312"
    first = deploy("task.instance_type=ml.c5.4xlarge", "task.instance_count=2", mirrored, *POLICY)
    check = first.result["details"]["check"]
    assert check["provider"] == "cpu"
    assert check["matched"] == check["expected"] > 0
    sagemaker.config_of("cells")["DataCaptureConfig"] = CAPTURE
    sagemaker.endpoints["cells"]["LastDeploymentConfig"] = {"AutoRollbackConfiguration": {}}
    sagemaker.scale("cells", 8)
    old_model = sagemaker.model_of("cells")
    sagemaker.calls.clear()
    sagemaker.refusals = {"UpdateEndpoint": [THROTTLED]}

    second = deploy("task.image=null", "aws.role=null", "aws.bucket=null")
    key = second.result["details"]["archive"].removeprefix(f"{bucket.url}/")
    assert bucket.client.head_object(Bucket=bucket.name, Key=key)["SSEKMSKeyId"] == "alias/vision"
    assert (second.code, second.result["details"]["changes"]) == (0, [])
    config = sagemaker.config_of("cells")
    assert sagemaker.count_of("cells") == 8
    assert config["ProductionVariants"][0]["InstanceType"] == "ml.c5.4xlarge"
    assert (config["DataCaptureConfig"], config["KmsKeyId"]) == (CAPTURE, "alias/vision")
    model = sagemaker.model_of("cells")
    assert model["ModelName"] != old_model["ModelName"]
    assert config["Tags"] == model["Tags"] == TAGS
    assert model["VpcConfig"] == {"Subnets": ["subnet-1", "subnet-2"], "SecurityGroupIds": ["sg-1"]}
    assert model["ExecutionRoleArn"] == ROLE
    for field in ("Image", "Environment"):
        assert model["PrimaryContainer"][field] == old_model["PrimaryContainer"][field]
    assert sagemaker.sent("UpdateEndpoint")[-1]["RetainDeploymentConfig"]
    # The old one goes, but only after the new one has answered.
    answered = sagemaker.calls.index(("InvokeEndpoint", {"EndpointName": "cells"}))
    assert answered < sagemaker.calls.index(("DeleteModel", {"ModelName": old_model["ModelName"]}))
    assert (len(sagemaker.models), len(sagemaker.configs), objects_in(bucket)) == (1, 1, 1)


def test_what_will_change_is_printed_and_a_preview_changes_nothing(deploy, sagemaker):
    deploy(UNCHECKED, "task.instance_count=8")
    named = ["task.instance_count=1", "aws.environment={TOKEN:secret}", "aws.tags={team:ops}"]
    changes = [
        "InitialInstanceCount: 8 -> 1",
        "Container.Environment.TOKEN: set",
        "Tags.team: none -> ops",
    ]
    assert deploy("task.preview=true", *named).result["details"]["changes"] == changes
    assert (sagemaker.count_of("cells"), len(sagemaker.models)) == (8, 1)
    outcome = deploy(UNCHECKED, *named)
    assert all(line in outcome.out for line in changes)
    assert sagemaker.count_of("cells") == 1
    assert sagemaker.endpoints["cells"]["Tags"] == [{"Key": "team", "Value": "ops"}]


@pytest.mark.parametrize(
    ("fault", "code", "message"),
    [
        (dead, 3, "Worker died"),
        (shifted, 3, "which is under 50%"),
        ("no ping", 1, "No ping"),
        ("ctrl-c", 1, "Interrupted"),
    ],
)
def test_an_update_that_fails_after_a_passed_check_is_rolled_back(
    fault, code, message, deploy, sagemaker, bucket, monkeypatch
):
    deploy(UNCHECKED)
    sagemaker.scale("cells", 8)
    old_model = sagemaker.model_of("cells")
    sagemaker.only_at = "cells"
    sagemaker.fails_to_start = fault == "no ping"
    sagemaker.spoil = fault if callable(fault) else None
    if fault == "ctrl-c":
        interrupt_once(monkeypatch, "Updating")
    outcome = deploy("task.instance_count=2")
    assert (outcome.code, message in outcome.err) == (code, True)
    assert "The old model is in service" in outcome.out + outcome.err
    assert (sagemaker.model_of("cells"), sagemaker.count_of("cells")) == (old_model, 8)
    assert (len(sagemaker.models), len(sagemaker.configs), objects_in(bucket)) == (1, 1, 1)


@pytest.mark.parametrize("fault", [dead, "no ping", "ctrl-c"])
def test_a_creation_that_fails_after_a_passed_check_leaves_nothing_billing(
    fault, deploy, sagemaker, bucket, monkeypatch
):
    sagemaker.only_at = "cells"
    sagemaker.fails_to_start = fault == "no ping"
    sagemaker.spoil = fault if callable(fault) else None
    if fault == "ctrl-c":
        sagemaker.before["DeleteEndpoint"] = lambda _: interrupt_once(monkeypatch, "Creating")
    assert deploy().code in (1, 3)
    assert sagemaker.touching("cells")[0] == "CreateEndpoint"
    assert sagemaker.endpoints == sagemaker.models == sagemaker.configs == {}
    assert objects_in(bucket) == 0


def test_expired_credentials_never_lead_to_deleting_a_live_endpoint(deploy, sagemaker):
    deploy(UNCHECKED)
    old_config = sagemaker.endpoints["cells"]["EndpointConfigName"]
    expired = {"DescribeEndpoint": [EXPIRED] * 50}
    sagemaker.before["UpdateEndpoint"] = lambda _: sagemaker.refusals.update(expired)
    outcome = deploy()
    outcome.refused("Renew the credentials", f"--endpoint-config-name {old_config}")
    assert "--region us-east-1 --retain-all-variant-properties" in outcome.err
    assert "delete" not in outcome.out + outcome.err
    assert (len(sagemaker.models), len(sagemaker.configs)) == (2, 2)


def test_a_gpu_endpoint_is_pinned_and_must_use_its_gpu(deploy, sagemaker, trained, run):
    settings = ["task.precision=fp32", "task.verify=false", "report=false"]
    gpu = run("task=compile", "target=ml_g5", f"checkpoint={trained}", *settings).folder
    outcome = deploy(
        f"checkpoint={gpu}", "task.allow_unverified=true"
    )  # this machine has only a CPU
    assert (outcome.code, "GPU is unused" in outcome.err) == (3, True)
    assert "onnxruntime-gpu==1.26.0" in requirements_of(outcome)
    (variant,) = sagemaker.sent("CreateEndpointConfig")[0]["ProductionVariants"]
    assert variant["InferenceAmiVersion"] == "al2-ami-sagemaker-inference-gpu-3-1"
    p2 = ["task.instance_type=ml.p2.xlarge", "task.image=null"]
    deploy(f"checkpoint={gpu}", "task.allow_unverified=true", *p2).refused("ml.p2", "ml_g4dn")


@pytest.mark.parametrize(
    ("settings", "old_image", "new_image"),
    [
        ([], "pytorch-inference:2.6.0-cpu-py312", "/ray:serve-ml-sagemaker-cpu-v1"),
        (
            ["task.instance_type=ml.c7g.large"],
            "pytorch-inference-arm64:2.6.0-cpu-py312",
            f"{OWN_REGISTRY}/edgewise-serve:sagemaker-arm64",
        ),
        (
            ["task.serverless.memory_mb=2048"],
            "pytorch-inference:2.6.0-cpu-py312",
            f"{OWN_REGISTRY}/edgewise-serve:sagemaker-amd64",
        ),
    ],
    ids=["x86", "graviton", "serverless"],
)
def test_an_endpoint_of_an_earlier_release_moves_to_a_maintained_image(
    settings, old_image, new_image, deploy, sagemaker, bucket
):
    deploy(UNCHECKED, *settings)
    earlier = {
        "SAGEMAKER_PROGRAM": "inference.py",
        "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code",
        "SAGEMAKER_MODEL_SERVER_WORKERS": "1",
        "PIP_INDEX_URL": "https://mirror.example/simple",
    }
    old = sagemaker.model_of("cells")["PrimaryContainer"]
    old |= {"Image": f"example/{old_image}", "Environment": earlier}
    outcome = deploy(UNCHECKED, "task.image=null")
    new = sagemaker.model_of("cells")["PrimaryContainer"]
    assert (outcome.code, new["Image"].endswith(new_image)) == (0, True)
    assert f"Container.Image: example/{old_image} -> {new['Image']}" in outcome.out
    assert ("build the Dockerfile's serve image" in outcome.out) == bool(settings)
    assert (earlier | {"SM_RAYSERVE_APP": "ray_app:app"}).items() <= new["Environment"].items()
    assert named_image(new) is None  # so a later change of instance type changes the image too
    assert (len(sagemaker.models), len(sagemaker.configs), objects_in(bucket)) == (1, 1, 1)


def test_a_version_with_no_wheel_for_the_image_is_not_pinned(cloud):
    bundle = HostedBundle(str(cloud), "deploy")
    gated = {"numpy": "1.26.4", "opencv-python-headless": "4.10.0.84", "onnxruntime": "1.20.1"}
    bundle.manifest["provenance"]["packages"] = gated
    with tarfile.open(fileobj=io.BytesIO(bundle.archive)) as archive:
        lines = archive.extractfile("code/requirements.txt").read().decode().split()
    assert lines == ["numpy", "opencv-python-headless==4.10.0.84", "onnxruntime==1.20.1"]


def test_an_int8_build_for_vnni_is_refused_where_it_would_overflow(deploy, trained, run):
    settings = ["task.precision=int8", "task.verify=false", "task.calibration_images=2"]

    def dry_run(target):
        built = run("task=compile", f"target={target}", f"checkpoint={trained}", *settings).folder
        options = ["task.dry_run=true", "task.allow_unverified=true"]
        return lambda *more: deploy(f"checkpoint={built}", *options, *more)

    for_vnni = dry_run("ml_c7i")
    assert for_vnni().code == for_vnni("task.instance_type=ml.c7g.large").code == 0
    for_vnni("task.instance_type=ml.c5.xlarge").refused("VNNI", "ml.c5.xlarge")
    for_vnni("task.serverless.memory_mb=2048").refused("VNNI", "serverless")
    assert dry_run("ml_c5")("task.instance_type=ml.m4.xlarge").code == 0


def test_a_serverless_endpoint_stays_one(deploy, sagemaker):
    assert deploy(UNCHECKED, "task.serverless.memory_mb=3072").code == 0
    assert deploy(UNCHECKED, "task.serverless.max_concurrency=9").code == 0
    (variant,) = sagemaker.config_of("cells")["ProductionVariants"]
    assert variant["ServerlessConfig"] == {"MemorySizeInMB": 3072, "MaxConcurrency": 9}
    assert "InstanceType" not in variant
    deploy("task.instance_count=2").refused("serverless", "another endpoint")
    deploy(*POLICY[:2]).refused("cannot be in a VPC")


def test_autoscaling_keeps_the_limit_that_is_not_named(deploy, sagemaker):
    def limits(*settings):
        assert deploy(UNCHECKED, "endpoint=scaled", *settings).code == 0
        client = boto3.Session().client("application-autoscaling")
        (target,) = client.describe_scalable_targets(ServiceNamespace="sagemaker")[
            "ScalableTargets"
        ]
        return target["MinCapacity"], target["MaxCapacity"]

    assert limits("task.autoscaling.min=2", "task.autoscaling.max=6") == (2, 6)
    assert sagemaker.count_of("scaled") == 2
    assert limits("task.autoscaling.max=9") == (2, 9)
    deploy("endpoint=scaled", "task.autoscaling.max=1").refused("at least the minimum, 2")
    deploy("endpoint=scaled", "task.delete=true")


def test_the_validation_set_gates_an_endpoint_on_request(deploy, sagemaker, cloud, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("edgewise.tasks.deploy.REQUEST_BYTES", 100)
        deploy("task.score=true").refused("cannot be scored there")
    assert not sagemaker.models
    metrics = deploy("task.score=true").result["metrics"]
    built = json.loads((cloud / "result.json").read_text())["metrics"]
    assert metrics["bbox_mAP"] == pytest.approx(built["bbox_mAP"], abs=1e-3)


def test_a_sample_too_large_to_send_is_shrunk(deploy, sagemaker, monkeypatch):
    monkeypatch.setattr(endpoint_check, "_MAX_SAMPLE_BYTES", 6000)
    check = deploy().result["details"]["check"]
    assert check["matched"] == check["expected"] > 0


def test_what_cannot_be_deployed_is_refused(deploy, sagemaker, compiled, run):
    run("task=deploy").refused("checkpoint=BUNDLE")
    deploy(f"checkpoint={compiled}").refused("jetson_nano", "ml_c5")
    deploy("task.instance_type=ml.c5.xlarg").refused("Did you mean ml.c5.xlarge?")
    deploy("endpoint=a_b").refused("EndpointName")
    deploy("aws.subnets=subnet-1").refused("aws.security_groups")
    deploy("aws.environment={'A B':c}").refused("Environment", "A B")
    assert not sagemaker.models
    deploy(UNCHECKED)
    config = sagemaker.config_of("cells")
    config["ShadowProductionVariants"] = config["ProductionVariants"]
    deploy().refused("several variants")
    config["AsyncInferenceConfig"] = {"OutputConfig": {}}
    deploy().refused("asynchronous")


def test_a_model_that_someone_else_made_is_never_deleted(deploy, sagemaker):
    sagemaker.endpoints["cells"] = {
        "EndpointStatus": "InService",
        "EndpointConfigName": "edgewise-a",
    }
    assert deploy("task.delete=true").code == 0
    deletions = [operation for operation, _ in sagemaker.calls if operation.startswith("Delete")]
    assert deletions == ["DeleteEndpoint"]

import json
import runpy
import sys
import tarfile
from types import SimpleNamespace

import boto3
import pytest
import urllib3

from edgewise.cli import main
from tests.sagemaker import NOT_FOUND, ROLE, THROTTLED, interrupt_once, scripted
from tests.serving import post, served

OLD = "edgewise-cells-20260101-120000-abcd"


@pytest.fixture(scope="module")
def cloud(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloud")
    main(
        [
            "task=compile",
            "target=ml_c5",
            "task.precision=fp32",
            f"checkpoint={trained}",
            f"output_dir={folder}",
        ]
    )
    return folder


@pytest.fixture
def deploy(cloud, run, bucket):
    settings = [
        f"checkpoint={cloud}",
        "endpoint=cells",
        f"aws.role={ROLE}",
        f"aws.bucket={bucket.name}",
    ]
    return lambda *more: run("task=deploy", *settings, "task.image=example/image:1", *more)


def ours(status, **more):
    def describe(calls):
        name = next(sent["ModelName"] for operation, sent in calls if operation == "CreateModel")
        return {"EndpointStatus": status, "EndpointConfigName": name, **more}

    return describe


def deletions(calls):
    return [operation for operation, _ in calls if operation.startswith("Delete")]


def test_the_archive_alone_starts_as_either_container_would(cloud, run, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    outcome = run("task=deploy", f"checkpoint={cloud}", "task.dry_run=true")
    model, config, _ = (each["parameters"] for each in outcome.result["details"]["requests"])
    assert "/pytorch-inference:2.6.0-cpu" in model["PrimaryContainer"]["Image"]
    assert config["ProductionVariants"][0]["InstanceType"] == "ml.c5.xlarge"
    with tarfile.open(outcome.artifact("archive")) as archive:
        archive.extractall(folder := tmp_path / "opt/ml/model", filter="data")
    image = (folder / "samples/0.jpg").read_bytes()

    with served("-I", folder / "serve", "serve", "--host=127.0.0.1", "--port=0") as (_, url):
        assert urllib3.request("GET", f"{url}/ping").status == 200
        answer = post(url, image).json()
    assert answer[0]["category"] in ("arrow", "heart", "house")

    monkeypatch.setattr(sys, "path", sys.path[:])
    handler = runpy.run_path(
        str(folder / "code" / model["PrimaryContainer"]["Environment"]["SAGEMAKER_PROGRAM"])
    )
    statuses = []
    context = SimpleNamespace(
        get_all_request_header=lambda _: {}, set_response_status=statuses.append
    )
    service = handler["model_fn"](str(folder))
    replies = [
        handler["transform_fn"](service, bytearray(each), "image/jpeg", "*/*", context)[0]
        for each in (image, b"x")
    ]
    assert (json.loads(replies[0]), statuses) == (answer, [400])


def test_creating_and_deleting_with_moto(deploy, bucket):
    client = boto3.Session().client("sagemaker")

    def left():
        objects = bucket.client.list_objects_v2(Bucket=bucket.name)["KeyCount"]
        return (
            len(client.list_endpoints()["Endpoints"]),
            len(client.list_models()["Models"]),
            objects,
        )

    assert "was created" in deploy().out
    assert left() == (1, 1, 1)
    assert deploy("task.delete=true").code == 0
    assert left() == (0, 0, 0)
    deploy("task.delete=true").refused("no endpoint cells")


def test_the_default_bucket_comes_from_the_sagemaker_extra(deploy):
    assert (
        deploy("aws.bucket=null")
        .result["details"]["archive"]
        .startswith("s3://sagemaker-us-east-1-123456789012/edgewise/")
    )
    deploy("task.delete=true")


@pytest.mark.parametrize("works", [True, False])
def test_an_update_keeps_only_what_is_in_service(works, deploy, monkeypatch):
    old = {"EndpointStatus": "InService", "EndpointConfigName": OLD}
    after = ours("InService") if works else old | {"FailureReason": "ping failed"}
    with scripted(
        monkeypatch,
        DescribeEndpoint=[old, ours("Updating"), after],
        UpdateEndpoint=[THROTTLED, {}],
        DescribeModel=[NOT_FOUND],
    ) as calls:
        outcome = deploy()
    assert (outcome.code, "ping failed" in outcome.err) == ((0, False) if works else (1, True))
    assert deletions(calls) == ["DeleteEndpointConfig", "DeleteModel"]
    assert (calls[-1][1]["ModelName"] == OLD) == works


@pytest.mark.parametrize("ending", ["Failed", "InService"])
def test_a_failure_or_ctrl_c_leaves_nothing_billing(ending, deploy, bucket, monkeypatch):
    if ending == "InService":
        interrupt_once(monkeypatch, "Creating")
    with scripted(
        monkeypatch, DescribeEndpoint=[NOT_FOUND, ours("Creating"), ours("Creating"), ours(ending)]
    ) as calls:
        assert deploy().code == 1
    assert deletions(calls) == ["DeleteEndpoint", "DeleteEndpointConfig", "DeleteModel"]
    assert not bucket.client.list_objects_v2(Bucket=bucket.name)["KeyCount"]


def test_what_cannot_be_deployed_is_refused(deploy, compiled, run):
    run("task=deploy").refused("checkpoint=BUNDLE")
    deploy(f"checkpoint={compiled}").refused("jetson_nano", "ml_c5")
    deploy("task.instance_type=ml.c5.xlarg").refused("Did you mean ml.c5.xlarge?")
    deploy("endpoint=a_b").refused("EndpointName")


def test_a_model_that_someone_else_made_is_never_deleted(deploy, monkeypatch):
    theirs = {"EndpointStatus": "InService", "EndpointConfigName": "edgewise-cells"}
    with scripted(monkeypatch, DescribeEndpoint=[theirs]) as calls:
        assert deploy("task.delete=true").code == 0
    assert deletions(calls) == ["DeleteEndpoint"]

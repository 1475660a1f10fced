import json
import os
import shutil
from importlib import import_module

import boto3
import pytest

from edgewise.aws.archives import make_archive
from edgewise.aws.container import ROOT_VARIABLE
from tests.builders import TINY, start, wait_for, write_dataset, write_json
from tests.sagemaker import ROLE, THROTTLED, scripted
from tests.training.test_ranks import free_port


@pytest.fixture
def launch(run, bucket, tmp_path):
    root = bucket.upload(write_dataset(tmp_path / "data"))
    settings = ["-m", "hydra/launcher=sagemaker", "dataset=s3coco", f"dataset.root={root}", *TINY]
    return lambda *more: run(*settings, f"aws.role={ROLE}", f"aws.bucket={bucket.name}", *more)


def stand_in(root, request, bucket, hosts=("algo-1",), at=0):
    """What SageMaker makes of a request before it starts the container."""
    write_json(
        root / "input/config/resourceconfig.json", {"hosts": hosts, "current_host": hosts[at]}
    )
    for channel in request["InputDataConfig"]:
        prefix = channel["DataSource"]["S3DataSource"]["S3Uri"].removeprefix(f"{bucket.url}/")
        for each in bucket.client.list_objects_v2(Bucket=bucket.name, Prefix=prefix)["Contents"]:
            path = root / "input/data" / channel["ChannelName"] / each["Key"].removeprefix(prefix)
            path.parent.mkdir(parents=True, exist_ok=True)
            bucket.client.download_file(bucket.name, each["Key"], path)
    return root


def enter(root, request, **more):
    """The real entry point, with no S3 to reach, and a pip that can only find what is installed."""
    specification = request["AlgorithmSpecification"]
    command = [
        each.replace("/opt/ml", str(root))
        for each in specification["ContainerEntrypoint"][1:] + specification["ContainerArguments"]
    ]
    sealed = {"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "PIP_NO_INDEX": "1", "TMPDIR": str(root)}
    return start(
        *command,
        cwd=root,
        env={**os.environ, **request["Environment"], ROOT_VARIABLE: str(root), **sealed, **more},
    )


def requests_of(launch, monkeypatch, *settings):
    with scripted(monkeypatch, DescribeTrainingJob=[{"TrainingJobStatus": "Stopped"}]) as calls:
        launch(*settings)
    return [sent for operation, sent in calls if operation == "CreateTrainingJob"]


def test_the_uploaded_job_trains_is_stopped_resumes_and_comes_back(
    launch, bucket, run, tmp_path, monkeypatch
):
    (request,) = requests_of(
        launch,
        monkeypatch,
        "train.max_steps=60",
        "train.checkpoint_every=5",
        "hydra.launcher.spot=true",
    )
    assert request["StoppingCondition"] == {
        "MaxRuntimeInSeconds": 86_400,
        "MaxWaitTimeInSeconds": 172_800,
    }
    first = stand_in(tmp_path / "first", request, bucket)
    with enter(first, request) as process:
        wait_for(lambda: process.poll() is not None or list(first.glob("checkpoints/**/step-*")))
        process.terminate()
        assert "Saved after step" in process.communicate()[0]

    second = stand_in(tmp_path / "second", request, bucket)
    shutil.copytree(first / "checkpoints", second / "checkpoints")
    with enter(second, request) as process:
        assert "Resuming after step" in process.communicate()[0]
    assert process.returncode == 0
    files = {
        str(path.relative_to(second / "model")): path.read_bytes()
        for path in (second / "model").rglob("*")
        if path.is_file()
    }
    bucket.put("model.tar.gz", make_archive(files))
    shutil.rmtree(second)

    done = {
        "TrainingJobStatus": "Completed",
        "ModelArtifacts": {"S3ModelArtifacts": f"{bucket.url}/model.tar.gz"},
    }
    failed = {
        "TrainingJobStatus": "Failed",
        "FailureReason": "AlgorithmError: [exit 2] No such image., exit code: 2",
    }
    running = {"TrainingJobStatus": "InProgress", "SecondaryStatus": "Downloading"}
    with scripted(
        monkeypatch, CreateTrainingJob=[THROTTLED, {}], DescribeTrainingJob=[running, failed, done]
    ):
        sweep = launch("seed=1,2")
    assert (
        sweep.code,
        "Downloading" in sweep.out,
        "Job 1: No such image." in sweep.out,
        "bbox_mAP" in sweep.out,
    ) == (2, True, True, True)
    assert json.loads((sweep.folder / "0/result.json").read_text())["details"]["steps"] == 60
    assert run("task=compile", f"checkpoint={sweep.folder}/0", "task.verify=false").code == 0


def test_two_hosts_find_each_other(launch, bucket, tmp_path, monkeypatch):
    (request,) = requests_of(launch, monkeypatch, "hydra.launcher.instance_count=2")
    hosts, port = ("127.0.0.1", "localhost"), str(free_port())
    roots = [stand_in(tmp_path / f"host{at}", request, bucket, hosts, at) for at in range(2)]
    outputs = [
        process.communicate(timeout=200)[0]
        for process in [enter(root, request, MASTER_PORT=port) for root in roots]
    ]
    assert "in each of 2 processes" in outputs[0]
    assert [(root / "model/result.json").is_file() for root in roots] == [True, False]


def test_in_a_container_channels_are_found_and_a_failure_is_written(run, tmp_path, monkeypatch):
    write_json(
        tmp_path / "ml/input/config/resourceconfig.json", {"hosts": ["a"], "current_host": "a"}
    )
    monkeypatch.setenv(ROOT_VARIABLE, str(tmp_path / "ml"))
    monkeypatch.setenv("SM_CHANNEL_TRAINING", str(write_dataset(tmp_path / "elsewhere")))
    assert run(*TINY).code == 0
    assert (tmp_path / "ml/model/checkpoints/best.safetensors").is_file()
    for settings, message in (
        (["trian.lr=1"], "trian.lr"),
        ([*TINY, "model.backbone=nothing"], "not a timm model"),
    ):
        assert run(*settings).code == 2
        assert message in (tmp_path / "ml/output/failure").read_text()


def test_moto_accepts_the_request_and_its_log_is_shown(launch, monkeypatch):
    monkeypatch.setattr(
        import_module("hydra_plugins.edgewise_sagemaker._request"), "unique_name", lambda _: "mine"
    )
    logs, stream = (
        boto3.Session().client("logs"),
        {"logGroupName": "/aws/sagemaker/TrainingJobs", "logStreamName": "mine/algo-1-1"},
    )
    logs.create_log_group(logGroupName=stream["logGroupName"])
    logs.create_log_stream(**stream)
    logs.put_log_events(
        **stream, logEvents=[{"timestamp": int(os.path.getmtime(".") * 1000), "message": "Epoch 1"}]
    )
    assert "[0] Epoch 1" in launch("hydra.launcher.instance_type=ml.c5.xlarge").out
    described = boto3.Session().client("sagemaker").describe_training_job(TrainingJobName="mine")
    assert "/pytorch-training:2.9.0-cpu" in described["AlgorithmSpecification"]["TrainingImage"]


def test_ctrl_c_stops_every_job(launch, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(
        import_module("hydra_plugins.edgewise_sagemaker._sweep"), "watch", interrupt
    )
    with scripted(monkeypatch) as calls:
        assert launch("seed=1,2").code == 1
    assert [operation for operation, _ in calls] == ["CreateTrainingJob"] * 2 + [
        "StopTrainingJob"
    ] * 2


def test_a_dry_run_and_what_is_refused(run, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    launcher = ["hydra/launcher=sagemaker", "hydra.launcher.dry_run=true"]
    outcome = run("-m", *launcher, "dataset.root=s3://bucket/cells", "seed=1,2")
    assert (outcome.code, outcome.out.count("Would send CreateTrainingJob")) == (0, 2)
    run(*launcher).refused("Add -m")
    run("-m", *launcher, "dataset.root=data").refused("Copy it to S3")
    run("-m", *launcher, "hydra.launcher.instance_type=ml.g4dn.xlarg").refused("Did you mean")

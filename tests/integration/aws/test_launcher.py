import json
import os
import re
import shutil
import tarfile
from importlib import import_module, metadata

import boto3
import pytest

from edgewise.aws.container import ROOT_VARIABLE, UNFINISHED_TO
from edgewise.runs.result import Result, read_result, write_result
from edgewise.storage import storage_for
from edgewise.storage.archives import pack_folder
from tests.builders import REPOSITORY, TINY, free_port, start, wait_for, write_dataset, write_json
from tests.sagemaker import NOT_FOUND, ROLE, THROTTLED, scripted

RUNNING = {"TrainingJobStatus": "InProgress"}


def over_quota(limit, used):
    message = (
        f"The account-level service limit 'ml.c5.xlarge for training job usage' is {limit} "
        f"Instances, with current utilization of {used} Instances and a request delta of 1 "
        "Instances. Please use AWS Service Quotas to request an increase for this quota."
    )
    return 400, {"__type": "ResourceLimitExceeded", "message": message}


@pytest.fixture
def completed(bucket, tmp_path):
    """The description of a job that has left a result."""
    write_result(tmp_path / "left", Result("train", metrics={"bbox_mAP": 0.5}))
    bucket.put("done.tar.gz", pack_folder(tmp_path / "left"))
    artifacts = {"S3ModelArtifacts": f"{bucket.url}/done.tar.gz"}
    return {"TrainingJobStatus": "Completed", "ModelArtifacts": artifacts}


@pytest.fixture
def launch(run, bucket, tmp_path):
    root = bucket.upload(write_dataset(tmp_path / "data"))
    settings = ["-m", "hydra/launcher=sagemaker", "dataset=s3coco", f"dataset.root={root}", *TINY]
    settings.append("hydra.launcher.instance_type=ml.c5.xlarge")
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


@pytest.mark.slow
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
    bucket.put("model.tar.gz", pack_folder(second / "model"))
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
    for checkpoint in (f"{sweep.folder}/0", f"{bucket.url}/model.tar.gz"):
        assert run("task=compile", f"checkpoint={checkpoint}", "task.verify=false").code == 0


@pytest.mark.slow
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
    assert "[0] Epoch 1" in launch().out
    described = boto3.Session().client("sagemaker").describe_training_job(TrainingJobName="mine")
    image = described["AlgorithmSpecification"]["TrainingImage"]
    assert image.endswith("/pytorch:2.12-cpu-amzn2023-sagemaker")


def test_ctrl_c_stops_every_job(launch, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    queue = import_module("hydra_plugins.edgewise_sagemaker._sweep").JobQueue
    monkeypatch.setattr(queue, "_poll", interrupt)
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
    run("-m", *launcher, "hydra.launcher.instance_type=ml.g4dn.xlarg").refused("Did you mean")


def test_a_job_is_sent_every_file_of_the_package_and_its_requirements(run):
    outcome = run("-m", "hydra/launcher=sagemaker", "hydra.launcher.dry_run=true")
    with tarfile.open(outcome.folder / "0/code/source.tar.gz") as archive:
        sent = set(archive.getnames())
        requirements = archive.extractfile("requirements.txt").read().decode().splitlines()
    package = {
        path.relative_to(REPOSITORY / "app").as_posix()
        for path in (REPOSITORY / "app/edgewise").rglob("*.*")
        if path.suffix not in (".pyc", ".typed")
    }
    assert "edgewise/compilation/bundle/README.md.jinja" in package
    assert package - sent == set()
    assert requirements == [each for each in metadata.requires("edgewise") if "extra" not in each]


@pytest.mark.parametrize(
    ("settings", "extras"),
    [
        ("task=masks", {"transformers", "scipy"}),
        ("task=compile target=rasp5", {"ncnn", "pnnx"}),
        ("task=compile task.runtime=openvino", {"openvino"}),
        ("task=compile target=rasp5 task.runtime=onnxruntime", set()),
        ("task=compile target=jetson_orin", set()),
        ("dataset.root=s3://bucket/cells dataset.format=parquet", {"pyarrow", "pillow"}),
        ("task=eval checkpoint=s3://bucket/run", {"pillow"}),
    ],
)
def test_a_job_installs_the_extras_that_it_needs(settings, extras, run, monkeypatch):
    module = import_module("hydra_plugins.edgewise_sagemaker._request")
    monkeypatch.setattr(module, "find_spec", lambda name: name == "pillow_heif")
    launcher = ["hydra/launcher=sagemaker", "hydra.launcher.dry_run=true"]
    outcome = run("-m", *launcher, "hydra.launcher.image=a/b:1", *settings.split())
    with tarfile.open(outcome.folder / "0/code/source.tar.gz") as archive:
        lines = archive.extractfile("requirements.txt").read().decode().splitlines()
    added = set(lines) - set(metadata.requires("edgewise"))
    assert {re.match(r"\w+", line)[0] for line in added} == extras


def created(calls):
    return [
        sent["TrainingJobName"] for operation, sent in calls if operation == "CreateTrainingJob"
    ]


def test_a_sweep_of_three_with_a_quota_of_one_finishes(launch, completed, monkeypatch):
    polls = {}  # left to each job that was accepted

    def create(calls):
        if any(polls.values()):
            return over_quota(1, 1)
        polls[calls[-1][1]["TrainingJobName"]] = 10
        return {}

    def describe(calls):
        name = calls[-1][1]["TrainingJobName"]
        polls[name] -= 1
        return RUNNING if polls[name] else completed

    with scripted(monkeypatch, CreateTrainingJob=[create], DescribeTrainingJob=[describe]):
        sweep = launch("seed=1,2,3")
    assert (sweep.code, "queued for the quota" in sweep.out) == (0, True)
    results = [read_result(sweep.folder / number) for number in "012"]
    assert [result.details["training_job"] for result in results] == list(polls)


def test_a_quota_is_waited_for_only_if_it_can_be_met(launch, completed, monkeypatch):
    replies = [*[over_quota(1, 1)] * 20, {}]  # someone else's job
    with scripted(monkeypatch, CreateTrainingJob=replies, DescribeTrainingJob=[completed]):
        assert launch().code == 0
    with scripted(monkeypatch, CreateTrainingJob=[over_quota(0, 0)]) as calls:
        outcome = launch()
    assert (outcome.code, len(calls), "Service Quotas" in outcome.out) == (2, 1, True)


@pytest.mark.parametrize("exists", [True, False])
def test_after_a_server_error_a_job_is_looked_for(exists, launch, completed, monkeypatch):
    second = (400, {"__type": "ResourceInUse" if exists else "ValidationException"})
    replies = {
        "CreateTrainingJob": [(500, {"__type": "InternalFailure"}), second],
        "DescribeTrainingJob": [completed if exists else NOT_FOUND],
    }
    with scripted(monkeypatch, **replies):
        assert launch().code == (0 if exists else 2)


def test_a_sweep_that_lost_sight_of_its_jobs_is_attached_to(launch, completed, monkeypatch):
    expired = (400, {"__type": "ExpiredTokenException"})
    replies = {"CreateTrainingJob": [{}, over_quota(1, 1)], "DescribeTrainingJob": [expired]}
    with scripted(monkeypatch, **replies) as calls:
        lost = launch("seed=1,2")
    running, queued = created(calls)
    attach = f"hydra.launcher.attach=outputs/{lost.folder.name}"
    lost.refused(f"left running: {running}", attach)

    with scripted(monkeypatch, DescribeTrainingJob=[NOT_FOUND]) as calls:  # as in another region
        launch("seed=1,2", attach).refused(f"no training job {running}")
    assert not created(calls)

    def describe(calls):
        return NOT_FOUND if calls[-1][1]["TrainingJobName"] == queued else completed

    with scripted(monkeypatch, DescribeTrainingJob=[describe]) as calls:
        launch("seed=3,4", attach).refused("other settings", "seed=1")
        again = launch("seed=1,2", attach)
        assert (again.code, len(created(calls))) == (0, 1)
        assert read_result(again.folder / "0").details["training_job"] == running
        by_name = launch(f"hydra.launcher.attach={running}")
        assert (by_name.code, len(created(calls))) == (0, 1)
        launch(f"hydra.launcher.attach={queued}").refused("no training job")


@pytest.mark.parametrize(
    ("status", "left", "code"),
    [
        ("Failed", Result("compile", "gate_failed", {"bbox_mAP": 0.2}, message="Lost 0.3."), 3),
        ("Stopped", Result("train", "error", {"bbox_mAP": 0.2}, message="Interrupted."), 1),
    ],
)
def test_an_unfinished_job_brings_its_folder_back(
    status, left, code, launch, tmp_path, monkeypatch
):
    write_result(tmp_path / "left", left)
    (tmp_path / "left/run.log").write_text("Epoch 1")

    def describe(calls):
        url = calls[0][1]["Environment"][UNFINISHED_TO]
        storage_for(url).write(url, pack_folder(tmp_path / "left"))
        return {"TrainingJobStatus": status}

    with scripted(monkeypatch, DescribeTrainingJob=[describe]):
        sweep = launch()
    assert (sweep.code, (sweep.folder / "0/run.log").read_text()) == (code, "Epoch 1")
    result = read_result(sweep.folder / "0")
    assert result.metrics == left.metrics
    assert ("train.resume=s3://" if status == "Stopped" else "Lost 0.3.") in result.message


def test_a_job_has_the_companys_settings(launch, monkeypatch):
    settings = ["aws.subnets=a", "aws.security_groups=b", "aws.kms_key=alias/c"]
    settings += ["aws.tags={team:vision}", "aws.environment={HF_HOME:/tmp/hub}"]
    on_cpu, on_gpu = (
        requests_of(launch, monkeypatch, *settings, f"hydra.launcher.instance_type={name}")[0]
        for name in ("ml.c5.xlarge", "ml.g5.xlarge")
    )
    assert on_cpu["VpcConfig"] == {"Subnets": ["a"], "SecurityGroupIds": ["b"]}
    assert on_cpu["Tags"] == [{"Key": "team", "Value": "vision"}]
    assert on_cpu["Environment"]["HF_HOME"] == "/tmp/hub"
    assert on_cpu["OutputDataConfig"]["KmsKeyId"] == on_cpu["ResourceConfig"]["VolumeKmsKeyId"]
    assert "VolumeKmsKeyId" not in on_gpu["ResourceConfig"]  # which AWS refuses for a local disk


@pytest.mark.parametrize(
    "settings",
    [
        ["dataset.root=data"],
        ["model.weights=backbone.safetensors"],
        ["dataset.root=s3://a/b", "dataset.train.annotations=/home/me/train.json"],
        ["dataset.val.annotations=val.json"],
        ["train.checkpoint_to=/mnt/snapshots"],
        ["task=eval", "task.baseline=outputs/old"],
        ["task=infer", "task.source=[s3://a/b,photos]"],
        ["model=hub", "model.name=./detr"],
        ["hook=mlflow", "hooks.mlflow.uri=http://localhost:5000"],
    ],
)
def test_a_local_path_never_reaches_a_job(settings, run):
    outcome = run("-m", "hydra/launcher=sagemaker", "hydra.launcher.dry_run=true", *settings)
    outcome.refused(settings[-1].partition("=")[0], "is on this machine")

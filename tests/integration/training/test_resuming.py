import json
import os
import shutil
import signal

import pytest

from edgewise.cli import main
from edgewise.errors import InputError
from edgewise.storage.s3 import S3Storage
from edgewise.training.optimiser import Optimiser
from edgewise.training.snapshots import SnapshotStore
from tests.builders import REPOSITORY, TINY_DEMO, start, wait_for, weights_of, write_json

# The mask loss draws random numbers, and mosaic depends on the whole batch.
SETTINGS = (
    *TINY_DEMO,
    "model=dense_mask",
    "model.width=16",
    "augment.mosaic=0.5",
    "train.max_steps=21",
    "train.checkpoint_every=5",
)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert main([*SETTINGS, f"output_dir={folder}"]) == 0
    return folder


def signal_at(monkeypatch, call, number):
    step, calls = Optimiser.step, []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), number)
        return step(*arguments)

    monkeypatch.setattr(Optimiser, "step", counted)


@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGTERM, 7), (signal.SIGINT, 6), (signal.SIGINT, 21)]
)
def test_a_signal_saves_and_the_folder_alone_resumes_exactly(number, step, whole, run, monkeypatch):
    signal_at(monkeypatch, step, number)
    stopped = run(*SETTINGS, "output_dir=out")
    assert (stopped.code, stopped.result["message"]) == (
        1,
        f"Saved after step {step}. Go on with train.resume=out",
    )
    assert f"Resuming after step {step}" in run("train.resume=out", "loader=torch").out
    assert weights_of(stopped.folder) == weights_of(whole)
    steps = [
        json.loads(line)["step"]
        for line in (stopped.folder / "metrics.jsonl").read_text().splitlines()
    ]
    assert steps == sorted(steps)


def test_sigkill_loses_nothing_that_cannot_be_redone(whole, run, tmp_path):
    with start(REPOSITORY / "main.py", *SETTINGS, "output_dir=out", cwd=tmp_path) as process:
        wait_for(lambda: list(tmp_path.glob("out/checkpoints/resume/step-*")))
        process.kill()
    assert "Resuming after step" in run(*SETTINGS, "train.resume=out").out
    assert weights_of(tmp_path / "out") == weights_of(whole)


@pytest.mark.parametrize("damage", ["cut short", "one bit"])
def test_a_damaged_checkpoint_falls_back_and_says_so(damage, whole, run, tmp_path):
    newest = max(shutil.copytree(whole, tmp_path / "copy").glob("checkpoints/resume/*"))
    data = newest.read_bytes()
    newest.write_bytes(
        data[:-99] + (b"" if damage == "cut short" else bytes([data[-99] ^ 1]) + data[-98:])
    )
    outcome = run("train.resume=copy", "output_dir=elsewhere")
    assert f"{newest.name} is damaged" in outcome.out
    assert "Resuming after step 20" in outcome.out
    assert weights_of(outcome.folder) == weights_of(whole)


def test_other_data_or_layers_are_refused(whole, run):
    before = weights_of(whole)
    run(f"train.resume={whole}", "dataset.seed=1", "output_dir=a").refused("other data")
    run(f"train.resume={whole}", "model.width=24", "output_dir=b").refused("other layers")
    run("train.resume=nowhere").refused("no checkpoint")
    assert weights_of(whole) == before


def test_checkpoints_go_to_s3_and_resume_on_another_machine(whole, run, bucket, monkeypatch):
    signal_at(monkeypatch, 17, signal.SIGTERM)
    shutil.rmtree(run(*SETTINGS, f"train.checkpoint_to={bucket.url}/run").folder)
    listed = bucket.client.list_objects_v2(Bucket=bucket.name, Prefix="run/checkpoints/resume/")[
        "Contents"
    ]
    assert [each["Key"][-14:] for each in listed] == ["15.safetensors", "17.safetensors"]
    run(*SETTINGS, f"train.checkpoint_to={bucket.url}/run").refused("another run's checkpoints")
    assert weights_of(run(f"train.resume={bucket.url}/run").folder) == weights_of(whole)


def test_a_stored_setting_cannot_name_code(whole, run, tmp_path):
    path = shutil.copytree(whole, tmp_path / "copy") / "checkpoints/arguments.json"
    stored = json.loads(path.read_text())
    stored["arguments"] += ["model._target_=sys.exit", "hooks.x={_target_:sys.exit}", "task=serve"]
    path.write_text(json.dumps(stored))
    assert run("train.resume=copy").code == 0


def test_training_on_is_scored_along_the_way_against_the_final_score(whole, run, tmp_path):
    shutil.copytree(whole, tmp_path / "copy")
    stored = SnapshotStore(str(tmp_path / "copy")).newest().progress.evaluation
    assert (
        stored.best_metrics.items()
        <= json.loads((whole / "result.json").read_text())["metrics"].items()
    )
    assert run("train.resume=copy", "train.max_steps=40").out.count("scored in") == 2
    shutil.rmtree(tmp_path / "copy/checkpoints/resume")
    run("train.resume=copy").refused("snapshots are gone")


def test_a_failed_upload_is_kept_locally_and_found_again(whole, run, bucket, monkeypatch):
    write = S3Storage.write

    def failing_later(self, key, data):
        if "step-" in key and "step-000000005" not in key:
            raise InputError("S3 is down.")
        write(self, key, data)

    monkeypatch.setattr(S3Storage, "write", failing_later)
    signal_at(monkeypatch, 12, signal.SIGTERM)
    assert (
        "S3 is down"
        in run(*SETTINGS, f"train.checkpoint_to={bucket.url}/run", "output_dir=out").out
    )
    assert "Resuming after step 12" in run("train.resume=out").out


def test_a_run_that_the_first_release_began_keeps_its_defaults(run, monkeypatch):
    """Its snapshot has no `tiles`, and its arguments name neither a model size nor a scale."""
    data = ["dataset.train_images=4", "dataset.val_images=2", "model.weights=none"]
    common = [*data, "train.max_steps=2", "report=false"]
    as_then = ["model.backbone=resnet18.a1_in1k", "model.width=64", "image_size=320"]
    as_then += ["augment.scale=0.3", "augment.mosaic=0", "augment.mosaic_until=1"]
    whole = run(*common, *as_then)
    signal_at(monkeypatch, 1, signal.SIGTERM)
    stopped = run(*common, *as_then, "output_dir=out")
    store = SnapshotStore(str(stopped.folder))
    snapshot = store.newest()
    del snapshot.progress.identity.settings["tiles"]
    store.save(snapshot)
    write_json(stopped.folder / "checkpoints/arguments.json", {"format": 1, "arguments": common})
    resumed = run("train.resume=out")
    assert "differs" not in resumed.out + resumed.err
    assert weights_of(stopped.folder) == weights_of(whole.folder)

import json
import os
import tomllib

import cv2
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from edgewise import loaders as base
from edgewise.training import visualiser
from tests.builders import REPOSITORY, TINY_DEMO, python, weights_of
from tests.integration.models.options import write_class_folders
from tests.serving import answering

STEPS = (*TINY_DEMO, "train.max_steps=6")


def test_pictures_reach_tensorboard_and_change_nothing(run):
    watched = run(
        *STEPS,
        "hook=tensorboard",
        "hooks.visualiser.every=2",
        "hooks.tensorboard.every=3",
        "train.eval_every=1",
    )
    assert weights_of(watched.folder) == weights_of(run(*STEPS, "hooks.visualiser=null").folder)
    board = EventAccumulator(str(watched.folder / "tensorboard")).Reload()
    assert [each.step for each in board.Scalars("loss/box")] == [3, 6]
    assert [each.step for each in board.Scalars("val/seconds")] == [2, 4, 6]
    assert [each.step for each in board.Images("validation/0")] == [2, 4, 6]
    picture = cv2.imdecode(
        np.frombuffer(board.Images("validation/0")[0].encoded_image_string, np.uint8), 1
    )
    left, right = np.split(picture[:, 3:-3].astype(int), 2, axis=1)
    assert 0.5 < np.abs(left - right).mean() < 40  # one image twice, with different things drawn


def test_a_failing_visualiser_is_reported(run, monkeypatch):
    monkeypatch.setattr(visualiser, "beside_labels", lambda *_: 1 / 0)
    outcome = run(*STEPS)
    assert (outcome.code, "The visualiser failed: ZeroDivisionError" in outcome.out) == (0, True)


def test_mlflow_gets_settings_and_figures(run, monkeypatch):
    calls, info = [], {"run_id": "a" * 32, "experiment_id": "1"}
    replies = {
        "get-by-name": {"experiment": {"experiment_id": "1"}},
        "create": {"run": {"info": info}},
    }

    def server(path, headers, body):
        calls.append((name := path.partition("?")[0].rpartition("/")[2], json.loads(body or "{}")))
        return 200, json.dumps(replies.get(name, {})).encode()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
    run(*STEPS, "hook=mlflow").refused("hooks.mlflow.uri")
    with answering(server) as url:
        assert run(*STEPS, "hook=[mlflow,tensorboard]", f"hooks.mlflow.uri={url}").code == 0
    sent = {
        each["key"]: each["value"]
        for _, body in calls
        for kind in ("params", "metrics")
        for each in body.get(kind, ())
    }
    assert (sent["train.max_steps"], sent["loss/box"] > 0, "val/bbox_mAP" in sent) == (
        "6",
        True,
        True,
    )
    assert calls[-1][1]["status"] == "FINISHED"


def test_a_mistake_in_a_hook_is_named(run):
    run("hooks.visualiser.evry=2").refused("Did you mean hooks.visualiser.every?")
    run("hooks.visualiser.every=0").refused("1 or more")
    run("hook=tensorbord").refused("Did you mean tensorboard?")
    run("hooks.visualizer.every=2").refused("hooks.visualizer cannot be built")


@pytest.mark.slow
def test_the_example_plugin_is_installed_and_used(tmp_path):
    site, example = tmp_path / "site", REPOSITORY / "plugins/example"
    assert (
        "edgewise.plugins"
        in tomllib.loads((example / "pyproject.toml").read_text())["project"]["entry-points"]
    )
    assert (
        python(
            "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", site, example
        ).returncode
        == 0
    )
    (broken := site / "broken-1.dist-info").mkdir()
    (broken / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text("[edgewise.plugins]\nfaulty = no_such_module\n")

    def edgewise(*arguments):
        done = python(
            REPOSITORY / "main.py",
            *arguments,
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(site)},
        )
        assert done.returncode == 0, done.stderr
        return done

    helped = edgewise("--help")
    assert "example_linear  A linear classifier" in helped.stdout
    assert "the plugin faulty (no_such_module) is not used" in helped.stderr
    data = ["dataset=folder", f"dataset.root={write_class_folders(tmp_path / 'data')}"]
    edgewise(
        *data,
        "model=example_linear",
        "loader=example_serial",
        "hook=example_status",
        "output_dir=run",
    )
    assert (tmp_path / "run/status.txt").read_text() == "step 90: 1.0\n"
    build = ["task=compile", "checkpoint=run", "target=example_board", "task.allow_unverified=true"]
    assert "checked against example_board" in edgewise(*build).stdout


def test_mosaic_ends_before_the_run_does(run, monkeypatch):
    cuts = []
    augment = base.augment_batch

    def recorded(plan, *arguments):
        cuts.append(plan.mosaic_cut is not None)
        return augment(plan, *arguments)

    monkeypatch.setattr(base, "augment_batch", recorded)
    run(*TINY_DEMO, "train.max_steps=10", "augment.mosaic=1")
    assert cuts[:10] == [True] * 8 + [False] * 2

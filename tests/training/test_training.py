import json

import pytest
import torch

from edgewise.models.checkpoint import load_checkpoint
from edgewise.models.dense import DenseDetector
from edgewise.structures import Category, ResizePolicy
from edgewise.training.averaging import WeightAverage
from edgewise.training.hooks import TrainingState
from edgewise.training.keeping import CheckpointKeeper
from edgewise.training.schedule import Schedule, rate_factor
from tests.builders import TINY, TINY_DEMO, clean_document, write_dataset


def small_model():
    return DenseDetector([Category(1, "a")], ResizePolicy(64, 64), "resnet10t", 8)


def test_the_model_learns(trained):
    result = json.loads((trained / "result.json").read_text())
    assert result["metrics"]["bbox_mAP_50"] > 0.3
    assert (trained / "run.log").read_text().count("bbox_mAP_50") == 4


def test_the_schedule_fits_the_nearer_limit():
    assert Schedule(100, 60).progress(10, 30) == Schedule(100, 60).progress(50, 1) == 0.5
    rates = [rate_factor(step, step / 200) for step in range(200)]
    assert rates[0] < 0.2 < 0.9 < max(rates)
    assert rates[-1] < 0.05


@pytest.mark.parametrize(
    ("limits", "steps"),
    [
        (["train.max_steps=null", "train.epochs=2"], 4),
        (["train.max_steps=3", "train.epochs=2"], 3),
        (["train.max_steps=null", "train.max_minutes=1e-9"], 1),
        (["train.max_steps=null", "train.default_epochs=1"], 2),
    ],
)
def test_each_limit_ends_training(limits, steps, run):
    assert run(*TINY_DEMO, *limits, "batch_size=4").result["details"]["steps"] == steps


def test_evaluation_every_so_many_epochs(run):
    outcome = run(*TINY_DEMO, "train.max_steps=9", "train.eval_every=2", "batch_size=4")
    assert [line.split()[3] for line in outcome.out.splitlines() if line.startswith("Epoch")] == [
        "4:",
        "8:",
        "9:",
    ]


def test_the_average_trails_the_weights():
    model = small_model()
    bias = model.heads[0].classes.bias
    average = WeightAverage(model)
    for step in range(1, 401):
        bias.data.fill_(step)
        average.update(step)
    assert 350 < average.model.heads[0].classes.bias.item() < 390


def test_best_and_last_are_kept_apart(tmp_path):
    keeper, model = CheckpointKeeper(tmp_path, {}), small_model()
    for step, score in enumerate([0.1, 0.5, 0.3]):
        keeper.after_evaluation(
            TrainingState(step, 0, 0, {}, 0, 0, 0, 0), model, {"bbox_mAP": score}
        )
    assert [load_checkpoint(path).provenance["step"] for path in (keeper.best, keeper.last)] == [
        1,
        2,
    ]


def test_a_loss_that_is_not_finite_stops_with_its_images(run, monkeypatch):
    monkeypatch.setattr(
        DenseDetector, "loss", lambda self, *_: {"x": self.heads[0].classes.bias.sum() * torch.nan}
    )
    outcome = run(*TINY_DEMO)
    assert outcome.code == 1
    assert "not finite at step 1, on images" in outcome.err
    assert not list(outcome.folder.glob("checkpoints/*"))


def test_data_with_no_boxes_is_refused(run, tmp_path):
    write_dataset(tmp_path / "data", train=clean_document() | {"annotations": []})
    run(*TINY, "dataset.root=data").refused("no usable label")


@pytest.mark.gpu
def test_mixed_precision_learns_on_cuda(run):
    settings = ["experiment=smoke", "image_size=160", "train.max_steps=200", "device=cuda"]
    assert run("task=compile", *settings).result["metrics"]["bbox_mAP_50"] > 0.3

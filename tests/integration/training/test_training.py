import errno
import itertools
import json
from unittest.mock import Mock

import pytest
import torch

from edgewise import api
from edgewise.models.checkpoint import load_checkpoint
from edgewise.models.dense import DenseDetector
from tests.builders import TINY, TINY_DEMO, clean_document, write_dataset

LOSS = DenseDetector.loss


def test_the_model_learns(trained):
    result = json.loads((trained / "result.json").read_text())
    assert result["metrics"]["bbox_mAP_50"] > 0.3
    assert (trained / "run.log").read_text().count("scored in") > 1  # a busy machine has fewer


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
    outcome = run(*TINY_DEMO, *limits, "batch_size=4")
    assert outcome.result["details"]["steps"] == steps
    assert ("leaves little of train.max_minutes" in outcome.out) == (
        "max_minutes=1e-9" in limits[-1]
    )


def test_evaluation_every_so_many_epochs(run):
    outcome = run(*TINY_DEMO, "train.max_steps=9", "train.eval_every=2", "batch_size=4")
    assert [line.split()[3] for line in outcome.out.splitlines() if line.startswith("Epoch")] == [
        "4:",
        "8:",
        "9:",
    ]


def spoil(monkeypatch, calls):
    """At these calls the images are NaN, which also gets into the batch statistics."""
    loss, count = DenseDetector.loss, itertools.count(1)
    monkeypatch.setattr(
        DenseDetector,
        "loss",
        lambda self, images, targets: loss(
            self, images * (torch.nan if next(count) in calls else 1), targets
        ),
    )


def test_a_loss_that_is_not_finite_is_skipped_and_leaves_no_trace(run, monkeypatch):
    spoil(monkeypatch, {2})
    outcome = run(*TINY_DEMO, "train.max_steps=3")
    assert "not finite at step 2, on images" in outcome.out
    assert outcome.result["details"]["skipped_steps"] == 1
    assert all(
        each.isfinite().all()
        for each in load_checkpoint(outcome.artifact("last_checkpoint")).model.state_dict().values()
    )


def test_too_many_of_them_end_the_run_with_its_good_state_saved(run, monkeypatch):
    spoil(monkeypatch, range(3, 99))
    outcome = run(*TINY_DEMO, "train.max_steps=9", "train.max_skipped_steps=1")
    assert (outcome.code, "not finite at step 4, on images" in outcome.err) == (1, True)
    monkeypatch.setattr(DenseDetector, "loss", LOSS)
    assert run(f"train.resume={outcome.folder}").code == 0


def test_only_recent_skips_count_even_across_a_resume(run, monkeypatch):
    monkeypatch.setattr("edgewise.training.trainer.skip_window", lambda limit: 3)
    spoil(monkeypatch, {1, 4, 5})
    first = run(*TINY_DEMO, "train.max_steps=4", "train.max_skipped_steps=1", "report=false")
    assert (first.code, first.result["details"]["skipped_steps"]) == (0, 2)
    resumed = run(f"train.resume={first.folder}", "train.max_steps=9")
    assert (resumed.code, "at step 5" in resumed.err) == (1, True)
    assert "That is 2 of the last 3 steps" in resumed.err


def test_accumulating_takes_fewer_steps_over_the_same_images(run):
    details = run(
        *TINY_DEMO, "train.max_steps=null", "train.epochs=2", "batch_size=2", "train.accumulate=3"
    ).result["details"]
    assert (details["steps"], details["epochs"]) == (2, 2)


def test_training_ends_early_when_nothing_is_gained(run):
    outcome = run(
        *TINY_DEMO, "train.max_steps=99", "train.lr=1e-30", "train.eval_every=1", "train.patience=2"
    )
    assert outcome.result["details"]["steps"] < 20
    assert "Ended early" in outcome.out


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "Lower batch_size"),
        (OSError(errno.ENOSPC, "full"), "Free some space"),
    ],
)
def test_running_out_of_something_gives_a_remedy(error, remedy, run, monkeypatch):
    monkeypatch.setattr(DenseDetector, "loss", Mock(side_effect=error))
    (line,) = run(*TINY_DEMO).err.splitlines()
    assert remedy in line


def test_only_the_backbone_is_given_to_torch_compile(run, monkeypatch):
    compiled, compile_ = [], torch.nn.Module.compile
    monkeypatch.setattr(
        torch.nn.Module,
        "compile",
        lambda self: (compiled.append(type(self).__name__), compile_(self, backend="eager")),
    )
    assert load_checkpoint(run(*TINY_DEMO, "train.compile=true").artifact("checkpoint"))
    assert compiled == ["TimmBackbone"]


def test_data_with_no_boxes_is_refused(run, tmp_path):
    write_dataset(tmp_path / "data", train=clean_document() | {"annotations": []})
    run(*TINY, "dataset.root=data").refused("no usable label")


@pytest.mark.gpu
def test_mixed_precision_learns_on_cuda(run):
    settings = ["experiment=smoke", "image_size=160", "train.max_steps=200", "device=cuda"]
    assert run("task=compile", *settings).result["metrics"]["bbox_mAP_50"] > 0.3


def test_training_leaves_the_callers_torch_as_it_was(tmp_path):
    def state():
        backends = torch.backends
        flags = (backends.cudnn.benchmark, backends.cudnn.deterministic, backends.mkldnn.enabled)
        precision = torch.get_float32_matmul_precision()
        return torch.get_rng_state().tolist(), torch.get_num_threads(), precision, flags

    before = state()
    quick = {"max_steps": 1, "verbose": False, "dataset.train_images": 4, "dataset.val_images": 2}
    first = api.train(experiment="smoke", image_size=64, output_dir=tmp_path / "first", **quick)
    api.train(checkpoint=first.folder, output_dir=tmp_path / "tuned", **quick)
    assert state() == before

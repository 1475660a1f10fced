import shlex
import sys

import pytest

from benchmarks import simulation
from edgewise.config.schema.root import TrainConfig
from edgewise.evaluation import Evaluation
from edgewise.evaluation.metrics import score
from edgewise.evaluation.protocol import Protocol
from edgewise.reporting import advice
from edgewise.structures import ResizePolicy
from tests.builders import REPOSITORY, as_results, read_predictions, records_of

LABELS = simulation.labels(20, 2)  # 140 objects, in images of 640 px
RIGHT = as_results(LABELS)


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["edgewise"])


def evaluated(results, labels=LABELS):
    records, predictions = read_predictions(labels, results)
    return Evaluation(records, predictions, score(records, predictions, Protocol()))


def longer(scores, seen=30, settings=None, **limits):
    history = [
        {"step": step, "epoch": seen * step / 100, "val/bbox_mAP": value}
        for step, value in scores.items()
    ]
    return advice.train_longer(history, evaluated(RIGHT), TrainConfig(**limits), settings or {})


@pytest.mark.parametrize(
    ("limits", "keys"),
    [
        ({}, "train.epochs=90"),
        ({"max_minutes": 0.1}, "train.max_minutes=0.3"),
        ({"epochs": 40, "max_steps": 100}, "train.epochs=120 train.max_steps=300"),
    ],
)
def test_a_rising_score_triples_every_limit(limits, keys):
    step = longer({25: 0.1, 50: 0.2, 75: 0.24, 100: 0.3}, **limits)
    assert step.command == f"edgewise task=train {keys}"
    assert "from 0.200 to 0.300" in step.reason


@pytest.mark.parametrize(
    "scores",
    [
        {25: 0.327, 50: 0.365, 75: 0.378, 100: 0.378},
        {25: 0.688, 50: 0.643, 75: 0.654, 100: 0.671},  # a dip, and no new best
        {0: 0.03, 100: 0.4},  # the starting weights say nothing of the second half
        {50: 0.62, 100: 0.66},  # on 140 objects, this rise may be chance
        {},
    ],
)
def test_a_score_that_has_settled_needs_no_longer_run(scores):
    assert longer(scores) is None


def test_a_few_epochs_are_too_few_only_for_a_new_model():
    assert "after 2.0 epochs" in longer({100: 0.3}, seen=2).reason
    assert longer({100: 0.3}, seen=2, settings={"checkpoint": "old"}) is None


def test_a_larger_input_needs_small_misses_and_detail_to_gain():
    def finds(is_found):
        return evaluated([row for row in RIGHT if is_found(row["bbox"][2] * row["bbox"][3])])

    large_only = finds(lambda area: area > 40**2)
    step = advice.enlarge_input(large_only, ResizePolicy(256, 256), {"image_size": 256})
    assert step.command == "edgewise task=train image_size=512"
    assert not advice.enlarge_input(large_only, ResizePolicy(640, 640), {})
    assert not advice.enlarge_input(large_only, ResizePolicy(256, 256, tile=320), {})
    assert not advice.enlarge_input(finds(lambda area: area < 40**2), ResizePolicy(256, 256), {})
    assert not advice.enlarge_input(evaluated(RIGHT), ResizePolicy(256, 256), {})


def test_a_class_is_repeated_only_if_it_is_both_rare_and_weak():
    def training(rare_images):
        first, second = [(0, 0, 0, 9, 9)], [(1, 0, 0, 9, 9)]
        return records_of((64, 64), [first] * 30 + [second] * rare_images)

    labels = LABELS | {"categories": [{"id": 0, "name": "first"}, {"id": 1, "name": "second"}]}
    weak = evaluated([row for row in RIGHT if row["category_id"] == 0], labels)
    step = advice.repeat_rare_classes(weak, training(2), {})
    assert "second (2 training images, bbox_mAP 0.000)" in step.reason
    assert step.command == "edgewise task=train augment.repeat_below=0.5"
    assert not advice.repeat_rare_classes(weak, training(20), {})
    assert not advice.repeat_rare_classes(evaluated(RIGHT, labels), training(2), {})
    assert not advice.repeat_rare_classes(weak, training(2), {"augment.repeat_below": "0.5"})


@pytest.mark.parametrize(("common", "is_advised"), [(0, False), (0.0004, False), (0.1, True)])
def test_a_rare_class_gets_no_advice_until_the_common_ones_are_learnt(common, is_advised):
    training = records_of((64, 64), [[(0, 0, 0, 9, 9)]] * 30 + [[(1, 0, 0, 9, 9)]] * 2)
    labels = LABELS | {"categories": [{"id": 0, "name": "first"}, {"id": 1, "name": "second"}]}
    evaluation = evaluated(RIGHT, labels)
    evaluation.scores.by_class["bbox_mAP"] = [common, 0.0]
    assert bool(advice.repeat_rare_classes(evaluation, training, {})) == is_advised


@pytest.mark.parametrize(
    ("script", "program"),
    [
        (f"{REPOSITORY}/main.py", ["python", f"{REPOSITORY}/main.py"]),
        ("/lib/edgewise/__main__.py", ["python", "-m", "edgewise"]),
        ("/elsewhere/main.py", ["edgewise"]),
    ],
)
def test_a_command_starts_as_the_run_did_and_keeps_a_path_as_text(script, program, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script])
    command = longer({100: 0.3}, seen=1, settings={"dataset.root": "it's; $(my data)"}).command
    keys = ["task=train", "dataset.root=it's; $(my data)", "train.epochs=3"]
    assert shlex.split(command) == [*program, *keys]

import json

import pytest

from edgewise.config.schema.tasks import InferTask
from edgewise.inference.bundle import BundlePredictor
from edgewise.runner import RunnerError
from edgewise.runner.bundle import Bundle
from edgewise.runner.hosting import Limits, Service
from edgewise.runner.manifest import read_manifest
from edgewise.runner.thresholds import gated_thresholds, set_thresholds
from edgewise.tasks.watching import selection_for
from tests.builders import python


def test_thresholds_py_needs_no_library_and_reset_undoes_it(bundle):
    built = (bundle / "manifest.json").read_bytes()
    done = python("-S", bundle / "thresholds.py", "0.5", "wedge=0.75")
    assert done.stdout.splitlines()[1:] == ["0.5000  0.3000  tile", "0.7500  0.3000  wedge"]
    assert gated_thresholds(read_manifest(bundle)) == [0.3, 0.3]
    assert python("-S", bundle / "thresholds.py", "--reset").returncode == 0
    assert json.loads((bundle / "manifest.json").read_bytes()) == json.loads(built)


def test_one_threshold_for_all_classes_leaves_a_class_switched_off(bundle):
    image = (bundle / "samples/4.jpg").read_bytes()
    set_thresholds(bundle, ["tile=1"])
    set_thresholds(bundle, ["0.2"])
    assert Bundle(bundle).thresholds == [1, 0.2]
    assert set(Bundle(bundle).confident(image, threshold=0.1).labels) == {1}
    assert set(Bundle(bundle).confident(image, threshold={"tile": 0.2}).labels) == {0, 1}
    task = InferTask("", "infer", threshold=0.1)
    assert selection_for(task, BundlePredictor(bundle)).thresholds.tolist() == [1, 0.1]
    set_thresholds(bundle, ["1", "0.4"])
    assert Bundle(bundle).thresholds == [0.4, 0.4]


def test_new_thresholds_are_used_everywhere(bundle, caplog):
    image = (bundle / "samples/4.jpg").read_bytes()
    assert set(Bundle(bundle).confident(image).labels) == {0, 1}
    set_thresholds(bundle, ["tile=1"])
    opened = BundlePredictor(bundle).bundle
    assert "differ from those that were gated: tile from 0.3 to 1." in caplog.text
    assert set(opened.confident(image).labels) == {1}
    reply = Service(opened, Limits()).answer(image, "image/jpeg", "")[1]
    assert {row["category"] for row in json.loads(reply)} == {"wedge"}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("tiles=0.5", "no class 'tiles'. Options: tile, wedge"),
        ("tile=50", "from 0 to 1"),
        ("nan", "from 0 to 1"),
        ("tile", "CLASS=0.5"),
    ],
)
def test_a_bad_threshold_changes_nothing(setting, message, bundle):
    with pytest.raises(RunnerError, match=message):
        set_thresholds(bundle, ["0.9", setting])
    assert "user_thresholds" not in read_manifest(bundle)

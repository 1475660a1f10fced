import json

import numpy as np
import pytest

from edgewise.data.sources.files import FileSource
from edgewise.data.sources.training_images import (
    TRAINING_SKETCHES,
    describe_training_images,
    read_training_images,
)
from tests.integration.release.frozen import GOLDEN

STORED = GOLDEN.with_name("v3") / "training_images.json"


def listed_with(inherited):
    dataset = FileSource(str(GOLDEN / "shapes")).stored("val")
    return read_training_images(describe_training_images(dataset, inherited))


def test_stored_sketches_still_describe_their_images():
    stored, today = read_training_images(json.loads(STORED.read_text())), listed_with({})
    assert stored.keys() == today.keys()
    assert max(np.linalg.norm(stored[digest] - today[digest]) for digest in today) < 0.1


def test_images_without_sketches_are_kept_when_lists_are_merged():
    read = listed_with({b"aaaaaa": None, b"zzzzzz": np.ones(27)})
    assert (read[b"aaaaaa"], read[b"zzzzzz"].sum()) == (None, 27)


@pytest.mark.parametrize("damaged", [None, "x", {"format": 1, "values": "AAAA"}, {"format": 99}])
def test_damaged_sketches_leave_the_digests(damaged):
    read = read_training_images(json.loads(STORED.read_text()) | {TRAINING_SKETCHES: damaged})
    assert list(read.values()) == [None] * 8

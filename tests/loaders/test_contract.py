import multiprocessing
import threading

import numpy as np
import pytest

from edgewise.data.demo import open_demo
from edgewise.data.plans import Augmentation
from edgewise.data.sampler import Sampler
from edgewise.data.source import CocoSource
from edgewise.errors import InputError
from edgewise.loaders.dataloader import TorchLoader
from edgewise.loaders.hybrid3 import Hybrid3Loader
from edgewise.structures import Letterbox
from tests.builders import write_dataset

pytestmark = pytest.mark.parametrize("kind", [TorchLoader, Hybrid3Loader])


def make(kind, dataset, **options):
    sampler = Sampler(
        dataset.records.images.sizes, Letterbox(96, 64), 2, Augmentation(0.4, 0.1, 0.5, 0.3)
    )
    return kind(dataset, sampler, **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_loaders_agree_and_held_batches_stay_valid(kind, workers):
    dataset = open_demo(0, 15, 1).open("train")
    with (
        make(kind, dataset, workers=workers) as loader,
        make(TorchLoader, dataset, workers=0) as plain,
    ):
        for _ in range(2):
            for batch, expected in zip(list(loader), plain, strict=True):
                assert batch.image_ids == expected.image_ids
                assert batch.images.equal(expected.images)
                np.testing.assert_array_equal(batch.targets[0].boxes, expected.targets[0].boxes)


def test_a_corrupt_image_is_named_and_nothing_is_left_running(kind, tmp_path):
    write_dataset(tmp_path).joinpath("train/b.jpg").write_bytes(b"not an image")
    with (
        make(kind, CocoSource(str(tmp_path)).open("train")) as loader,
        pytest.raises(InputError, match=r"b\.jpg \(image 5\)"),
    ):
        list(loader)
    assert not [each for each in threading.enumerate() if each.name.startswith("edgewise")]
    assert not multiprocessing.active_children()

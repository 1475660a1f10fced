import json
import shutil

import pytest
import torch

from edgewise.errors import InputError
from edgewise.models.checkpoint import load_checkpoint, save_checkpoint
from edgewise.models.dense import DenseDetector
from edgewise.structures import Category, ResizePolicy


@pytest.fixture
def saved(tmp_path):
    model = DenseDetector(
        [Category("é", "x"), Category(2**40, "y")], ResizePolicy(96, 64), "resnet10t", 16
    )
    save_checkpoint(path := tmp_path / "best.safetensors", model, {"step": 3})
    return model.eval(), path


def test_the_weights_file_opens_alone(saved, tmp_path):
    model, path = saved
    loaded = load_checkpoint(shutil.copy(path, tmp_path / "moved.safetensors"))
    assert (loaded.model.categories, loaded.model.policy) == (model.categories, model.policy)
    assert loaded.provenance == {"step": 3}
    images = torch.rand(1, 3, 64, 96) * 255
    assert all(map(torch.equal, model(images), loaded.model(images)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade Edgewise"),
        ({"family": "os.system"}, "is unknown"),
        ({"architecture": {"backbone": "hf-hub:someone/model"}}, "not a timm model"),
        ({"architecture": {"weights": "pretrained"}}, "does not describe"),
        ({"categories": []}, "does not describe"),
    ],
)
def test_a_description_cannot_choose_code(change, message, saved):
    description = saved[1].with_suffix(".json")
    description.write_text(json.dumps(json.loads(description.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_checkpoint(saved[1])


def test_a_file_that_is_cut_short_is_named(saved):
    saved[1].write_bytes(saved[1].read_bytes()[:50_000])
    with pytest.raises(InputError, match=r"best\.safetensors is not a whole"):
        load_checkpoint(saved[1])

import numpy as np
import pytest

from edgewise.config.schema.components import DenseModel
from edgewise.models.from_data import (
    choose_canvas,
    choose_crop,
    choose_policy,
    describe_scale,
    earlier_policies,
    with_views,
)
from edgewise.runner.postprocess.tiles import tile_windows
from edgewise.structures import ResizePolicy
from tests.builders import annotation, read_document, records_of


def policy_for(records, image_size, tiles, boxes_only=False, object_size=16):
    config = DenseModel("", masks=not boxes_only, object_size=object_size)
    return choose_policy(records, image_size, tiles, config)


def squares(size, *sides):
    """Thirty images, each with an object of every side. The last is of a class of its own."""
    objects = [(int(at == len(sides) - 1), 0, 0, side, side) for at, side in enumerate(sides)]
    return records_of(size, [objects] * 30)


@pytest.mark.parametrize(
    ("records", "expected", "crop"),
    [
        (squares((640, 480), 100), None, None),
        (squares((300, 200), 4), None, None),  # enlarging would add no detail
        (squares((640, 512), 10), ResizePolicy(640, 512), 192),
        (squares((1920, 1080), 32), ResizePolicy(960, 544), 192),
        (squares((1920, 1080), 600, 600, 600, 600, 32), ResizePolicy(960, 544), 480),
        (squares((6000, 4000), 32), ResizePolicy(1024, 1024, tile=2048), 192),
        (squares((8000, 500), 16), ResizePolicy(1024, 512, tile=1024), 192),
    ],
)
def test_the_scale_follows_the_objects(records, expected, crop):
    policy = policy_for(records, None, "auto")
    assert policy == expected
    if policy:
        assert choose_crop(records, policy) == crop


def test_large_objects_get_a_smaller_input_unless_any_need_the_detail():
    large = squares((640, 480), 300, 200)
    assert policy_for(large, None, "auto", boxes_only=True) == ResizePolicy(224, 192)
    assert policy_for(large, 320, "auto", boxes_only=True) is None
    assert policy_for(large, None, "auto") is None
    assert policy_for(squares((640, 480), *[300] * 9, 60), None, "auto", boxes_only=True) is None


def test_what_the_user_gives_is_obeyed():
    records = squares((6000, 4000), 32)
    assert policy_for(records, 416, "auto") is None
    assert policy_for(records, None, "false") == ResizePolicy(1280, 864)
    assert policy_for(records, None, "1280") == ResizePolicy(640, 640, tile=1280)
    assert policy_for(records, 320, "1280") == ResizePolicy(320, 320, tile=1280)


def test_the_cost_is_told():
    text = describe_scale(squares((1920, 1080), 32), ResizePolicy(960, 544))
    assert "is scaled to 50%, so the smaller objects are about 16 px across" in text
    assert "8.5 times the latency" in text
    assert "into 12 tiles" in describe_scale(
        squares((6000, 4000), 32), ResizePolicy(1024, 1024, tile=2048)
    )


@pytest.mark.parametrize(
    ("sizes", "canvas"),
    [([(640, 480)], (320, 256)), ([(480, 640), (640, 480)], (320, 320)), ([(10, 900)], (64, 320))],
)
def test_the_canvas_is_shaped_like_the_images(sizes, canvas):
    assert choose_canvas(np.array(sizes), 320, fit_aspect=True).size == canvas


def sized(*images):
    """Each image is its width, its height and the side of its one object."""
    document = {
        "images": [
            {"id": at, "file_name": f"{at}.jpg", "width": width, "height": height}
            for at, (width, height, _) in enumerate(images, 1)
        ],
        "annotations": [
            annotation(at, at, 1, [0, 0, side, side]) for at, (*_, side) in enumerate(images, 1)
        ],
        "categories": [{"id": 1, "name": "dot"}],
    }
    return read_document(document, box_format="xywh")[0]


def automatic(records):
    return with_views(policy_for(records, None, "auto"), records, "auto")


def test_a_tiled_model_sees_one_view_alike_at_any_resolution():
    policy = automatic(squares((6000, 4000), 32))
    for size in [(6000, 4000), (12_000, 8000), (1500, 1000), (6016, 4011)]:
        assert policy.scaled(size) == (3000, 2000)
        assert len(tile_windows(size, policy.describe())) == 12
    assert policy.scaled((2000, 3000)) == (2000, 3000)
    assert policy.scaled((20_000, 9000)) == (10_000, 4500)  # another shape keeps the pixels' scale
    assert not tile_windows((600, 400), policy.describe())  # too small to be the whole view
    assert policy.with_tiles("2048").scaled((12_000, 8000)) == (6000, 4000)


def test_the_labels_tell_resolutions_from_extents():
    resolutions = automatic(sized(*[(4000, 3000, 20), (8000, 6000, 40), (6000, 3375, 30)] * 10))
    assert {resolutions.scaled(size)[0] for size in [(4000, 3000), (8000, 6000), (3200, 1800)]} == {
        3200
    }
    extents = automatic(sized(*[(4000, 3000, 20), (8000, 6000, 20)] * 10))
    assert [extents.scaled((width, width * 3 // 4))[0] for width in (4000, 6000)] == [3200, 4800]


def test_the_policies_of_earlier_snapshots_are_known():
    whole, tiled = squares((1920, 1080), 32), squares((6000, 4000), 32)
    assert ResizePolicy(960, 544, tile=1920) in earlier_policies(automatic(whole), whole)
    assert ResizePolicy(1024, 1024, tile=2048) in earlier_policies(automatic(tiled), tiled)

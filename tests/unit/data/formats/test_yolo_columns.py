"""A YOLO row's extra columns are only read on evidence."""

import math

import pytest

from edgewise.errors import InputError
from tests.unit.data.formats.scenes import NAMES, TRAIN, no_labels, read_splits
from tests.unit.data.formats.writers import write_labelled


def write_rows(root, row, labels=TRAIN, config=""):
    """`row` gets a box as fractions, its number in the image, and the image's width by height."""
    write_labelled(root, labels, no_labels)
    (root / "data.yaml").write_text(f"names: {NAMES}\n{config}")
    for stem, ((width, height), objects) in labels.items():
        lines = []
        for at, (name, (x, y, w, h)) in enumerate(objects):
            box = ((x + w / 2) / width, (y + h / 2) / height, w / width, h / height)
            lines.append(" ".join(map(str, [NAMES.index(name), *row(*box, at, width / height)])))
        (root / f"{stem}.txt").write_text("\n".join(lines))
    return root


@pytest.mark.parametrize(
    "row",
    [
        lambda x, y, w, h, at, _: (x, y, w, h, at + 1),
        lambda x, y, w, h, at, _: (x, y, w, h, at + 1000),
        lambda x, y, w, h, at, _: (x, y, w, h, 0.9, at + 1),
        lambda x, y, w, h, at, _: (at - 1, x, y, w, h),
        lambda x, y, w, h, at, _: (0.97, x, y, w, h),
        lambda x, y, w, h, at, _: (x, y, w, h, 0.97),
    ],
)
def test_ids_and_confidences_are_left_out(row, tmp_path):
    assert read_splits(write_rows(tmp_path, row)) == {"train": TRAIN}


def test_ids_that_stay_with_their_boxes_are_tracks(tmp_path):
    frames = {f"clip_{number}": TRAIN["a"] for number in range(1, 13)}
    write_rows(tmp_path, lambda x, y, w, h, at, _: (x, y, w, h, at + 9), frames)
    assert read_splits(tmp_path) == {"train": frames}


@pytest.mark.parametrize(
    ("unit", "angles"),
    [
        ("degrees", [90, 90, 90, 90]),
        ("degrees", [90, 270, -90, -270]),
        ("degrees", [90.0001] * 4),
        ("radians", [math.pi / 2] * 4),
    ],
)
def test_an_angle_is_refused_until_it_is_named(unit, angles, tmp_path):
    write_rows(tmp_path, lambda x, y, w, h, at, ratio: (x, y, h / ratio, w * ratio, angles[at]))
    with pytest.raises(InputError, match=rf"dataset.columns=\[class,cx,cy,w,h,{unit}\].*, or "):
        read_splits(tmp_path)
    assert read_splits(tmp_path, columns=["class", "cx", "cy", "w", "h", unit]) == {"train": TRAIN}


def test_small_angles_are_not_taken_for_track_ids(tmp_path):
    write_rows(
        tmp_path, lambda x, y, w, h, at, _: (x, y, w, h, [10, 5, 0, 8][at]), {"a": TRAIN["a"]}
    )
    with pytest.raises(InputError, match="for an angle in degrees"):
        read_splits(tmp_path)


def test_triangles_that_end_in_1_are_told_from_tracked_boxes_or_refused(tmp_path):
    one = {"a": ((100, 80), [("bolt", [40, 30, 20, 20])])}
    write_rows(tmp_path, lambda x, y, w, h, *_: (x, y, w, h, 0.8, 1), one)
    with pytest.raises(InputError, match=r"kpt_shape: \[0, 0\].*triangles.*confidence,track"):
        read_splits(tmp_path)
    columns = ["class", "cx", "cy", "w", "h", "confidence", "track"]
    assert read_splits(tmp_path, columns=columns) == {"train": one}
    write_rows(tmp_path, lambda x, y, w, h, *_: (x, y, w, h, 0.8, 1), one, "kpt_shape: [0, 0]")
    assert read_splits(tmp_path)["train"]["a"][1] == [("bolt", [20, 20, 60, 60])]
    write_rows(tmp_path, lambda *_: (0.1, 0.5, 0.9, 0.5, 0.5, 1), one)  # no box that fits
    assert read_splits(tmp_path)["train"]["a"][1] == [("bolt", [10, 40, 80, 40])]


def test_corners_are_not_taken_for_centres_and_sizes(tmp_path):
    write_rows(tmp_path, lambda x, y, w, h, *_: (x - w / 2, y - h / 2, x + w / 2, y + h / 2))
    with pytest.raises(InputError, match=r"dataset\.box_format=xyxy_fraction"):
        read_splits(tmp_path)
    assert read_splits(tmp_path, box_format="xyxy_fraction") == {"train": TRAIN}


@pytest.mark.parametrize("shape", ["[17, 3]", "[2, 2]", "[3, 2]"])
def test_a_kpt_shape_that_the_rows_contradict_is_refused(shape, tmp_path):
    config = f"kpt_shape: {shape}"
    write_rows(tmp_path, lambda x, y, w, h, *_: (x, y, w, h, x, y, 2, x, y, 2), config=config)
    with pytest.raises(InputError, match=r"of the shape \[2, 3\]. Correct the kpt_shape"):
        read_splits(tmp_path)


def test_a_polygon_that_lost_a_number_is_not_read_as_having_a_confidence(tmp_path):
    square = [0.1, 0.1, 0.5, 0.1, 0.5, 0.5, 0.1, 0.5]
    write_rows(tmp_path, lambda x, y, w, h, at, _: square[: 7 if at == 1 else 8])
    with pytest.raises(InputError, match=r"a\.txt line 2: it has 7 numbers"):
        read_splits(tmp_path)

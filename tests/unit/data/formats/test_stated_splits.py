"""However a data set states its splits, they are kept."""

import tarfile

import pytest

from edgewise.errors import InputError
from tests.unit.data.formats import writers
from tests.unit.data.formats.scenes import BOTH, NAMES, TRAIN, VAL, no_labels, read_splits
from tests.unit.data.formats.writers import write_labelled


def write_yolo(root, images, labels, config, val="val"):
    for split, own in (("train", TRAIN), (val, VAL)):
        write_labelled(root / images.format(split), own, no_labels)
        (folder := root / labels.format(split)).mkdir(parents=True, exist_ok=True)
        writers.darknet(folder, own)
        (folder / "_darknet.labels").unlink()
    (root / "data.yaml").write_text(f"{config}\nnames: {NAMES}")
    return root


@pytest.mark.parametrize(
    ("images", "labels", "config"),
    [
        ("images/{}", "labels/{}", "train: ../train/images\nval: ../valid/images"),
        ("{}/images", "{}/labels", "train: images/train\nval: images/val"),
        ("Images/{}", "LABELS/{}", "train: images/Train\nval: IMAGES/val"),
        ("{}/Images", "{}/Labels", "Train: train\nValidation: val"),
        ("set/images/{}", "set/labels/{}", "path: /old/set\ntrain: images/train\nval: images/val"),
        ("images/{}", "labels/{}", "train: labels/train\nval: [labels/val]"),
        ("images/{}", "labels/{}", "train: D:\\x\\train\\images\nval: D:\\x\\val\\images\\"),
        (
            "images/{}",
            "labels/{}",
            "train: images/train\nval: [images/val/d.jpg, images/val/e.jpg]",
        ),
        ("images/{}", "labels/{}", "train_dir: images/train\nval_dir: images/val"),
    ],
)
def test_a_data_yaml_keeps_its_splits(images, labels, config, tmp_path):
    write_yolo(tmp_path, images, labels, config)
    assert read_splits(tmp_path) == BOTH
    assert read_splits(tmp_path / "data.yaml") == BOTH


def test_two_stated_folders_never_shrink_to_one(tmp_path):
    write_yolo(tmp_path, "images", "labels", "train: train/images\nval: valid/images")
    with pytest.raises(InputError, match="train is train/images, which does not exist"):
        read_splits(tmp_path)


def write_lists(folder, name, line):
    folder.mkdir(exist_ok=True)
    for split, labels in BOTH.items():
        (folder / name.format(split)).write_text("\n".join(map(line.format, labels)))


def test_yolos_lists_win_over_voc_originals_that_have_more_images(tmp_path):
    write_yolo(tmp_path, "images", "labels", "train: train.txt\nval: val.txt")
    write_lists(tmp_path, "{}.txt", "C:\\set\\IMAGES\\{}.JPG")
    write_labelled(tmp_path / "images", {"x": TRAIN["a"]}, no_labels)
    (tmp_path / "Annotations").mkdir()
    writers.voc(tmp_path / "Annotations", TRAIN | VAL | {"x": TRAIN["a"]})
    assert read_splits(tmp_path) == BOTH

    (sets := tmp_path / "ImageSets/Main").mkdir(parents=True)
    (sets / "train.txt").write_text("c\nd\ne")
    (sets / "val.txt").write_text("a\nb")
    with pytest.raises(InputError, match=r"dataset\.format=voc or dataset\.format=yolo"):
        read_splits(tmp_path)


@pytest.mark.parametrize("writer", [writers.coco, writers.voc, writers.labelme, writers.darknet])
@pytest.mark.parametrize(
    ("name", "line"), [("{}.txt", "{}"), ("autosplit_{}.txt", "./{}.jpg"), ("{}_list.txt", "{} 0")]
)
def test_lists_of_images_divide_any_format(writer, name, line, tmp_path):
    write_labelled(tmp_path / "all", TRAIN | VAL, writer)
    write_lists(tmp_path / "splits", name, line)
    assert read_splits(tmp_path) == BOTH
    assert read_splits(tmp_path, split_version=1) == {"train": TRAIN | VAL}


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"train": "abcde", "val": "de"}, {"train": "abc", "val": "de"}),
        ({"train": "abc", "val": "abcde"}, {"train": "abc", "val": "de"}),
        ({"train": "abcd", "val": "de"}, {"train": "abc", "val": "de"}),
        ({"train": "abcde", "val": "cd", "test": "e"}, {"train": "ab", "val": "cd", "test": "e"}),
        ({"train": "abc", "val": "de", "test": "de"}, {"train": "abc", "val": "de"}),
        ({"train": "ab", "val": "cde", "test": "e"}, {"train": "ab", "val": "cd", "test": "e"}),
        ({"train": "abcde", "val": "abcde"}, {"train": "abcde"}),
    ],
)
def test_the_shortest_list_that_names_an_image_decides_its_split(lists, expected, tmp_path):
    write_labelled(tmp_path, TRAIN | VAL, writers.tensorflow_csv)
    for split, stems in lists.items():
        (tmp_path / f"{split}.txt").write_text("\n".join(stems))
    assert {split: "".join(each) for split, each in read_splits(tmp_path).items()} == expected


def test_lists_in_two_folders_are_joined_unless_they_disagree(tmp_path):
    write_labelled(tmp_path, TRAIN | VAL, writers.coco)
    for folder, train, val in (("fold0", "ab", "d"), ("fold1", "c", "e")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "train.txt").write_text("\n".join(train))
        (tmp_path / folder / "val.txt").write_text(val)
    assert read_splits(tmp_path) == BOTH
    (tmp_path / "fold1/train.txt").write_text("c\nd")
    with pytest.raises(InputError, match=r"fold0 and in .*fold1 put d.jpg in different splits"):
        read_splits(tmp_path)


@pytest.mark.parametrize("writer", [writers.coco, writers.tensorflow_csv, writers.cvat])
def test_the_images_folders_divide_one_label_file(writer, tmp_path):
    for split, labels in BOTH.items():
        write_labelled(tmp_path / "images" / split, labels, no_labels)
    writer(tmp_path, TRAIN | VAL)
    assert read_splits(tmp_path) == BOTH


@pytest.mark.parametrize(("suffix", "mode"), [("tar", "w"), ("TGZ", "w:gz"), ("tar.xz", "w:xz")])
def test_a_tar_archive_is_a_root(suffix, mode, tmp_path, bucket):
    for split, labels in BOTH.items():
        write_labelled(tmp_path / "parts" / split, labels, writers.voc)
    (folder := tmp_path / "packed").mkdir()
    with tarfile.open(path := folder / f"parts.{suffix}", mode) as archive:
        archive.add(tmp_path / "parts", "./parts")
    assert read_splits(path) == read_splits(f"{bucket.upload(folder)}/{path.name}") == BOTH
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(InputError, match=f"Cannot unpack .*{path.name}"):
        read_splits(path)


def test_a_label_file_is_a_root(tmp_path):
    write_labelled(tmp_path, TRAIN, writers.tensorflow_csv)
    assert read_splits(tmp_path / "_annotations.csv") == {"train": TRAIN}

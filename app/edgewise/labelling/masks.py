"""Copying a data set and giving each of its boxes a mask from Segment Anything (SAM)."""

import hashlib
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from edgewise.caches import DiskCache, cache_folder, code_digest
from edgewise.data.dataset import Dataset, Split
from edgewise.data.formats.coco import Row, annotation_rows, image_row
from edgewise.data.model_labels import (
    RECORD_FILE,
    DrawnImage,
    DrawnObject,
    UnsureBox,
    encode_record,
)
from edgewise.data.records import Records
from edgewise.data.sources.spec import DatasetSpec
from edgewise.errors import InputError, some
from edgewise.labelling.outlines import outlines_of
from edgewise.labelling.writers import coco_labels_path, encode_coco, new_dataset, save
from edgewise.models.downloads import hub_folder
from edgewise.runner.imaging import resize
from edgewise.runner.imaging.headers import read_header
from edgewise.runner.postprocess.boxes import xywh_to_xyxy
from edgewise.runner.postprocess.masks import Rle, paste_mask
from edgewise.runs.progress import counting
from edgewise.storage.file_names import Stems
from edgewise.structures import BBOX, SEGM, EncodedImage
from edgewise.structures.masks import box_outline, polygon_area

if TYPE_CHECKING:
    from edgewise.models.sam import Sam

log = logging.getLogger(__name__)

_CACHE_BYTES = 4 * 1024**3
# Masks are slow to make, so they expire only when the code that takes an image to a mask changes.
_MASK_CODE = ("models/sam.py", inspect.getfile(resize), inspect.getfile(paste_mask))
_DESCRIPTION = (
    "Masks that have model_labelled are model-labelled, by SAM, and no person has checked them. "
    "The other labels are as they were given."
)


@dataclass
class MasksResult:
    """The data set that `add_masks` wrote."""

    dataset: Path  # a folder that `dataset.root` opens
    masks: int = 0  # how many masks were added
    reused_images: int = 0  # how many images had their masks cached by an earlier run
    empty: list[str] = field(default_factory=list)  # boxes in which SAM found nothing


def add_masks(data: DatasetSpec, folder: Path, sam: str, device: str) -> MasksResult:
    """Write every split to a new folder in COCO format, with a mask for every box.

    Boxes and existing masks are unchanged. Each image's masks are cached as soon as they are made,
    so repeating a stopped call resumes it. `sam` is a name on the model hub, or a folder.
    """
    splits = {split: data.cached(data.source.stored(split)) for split in data.source.all_splits()}
    if any(dataset.records.classifies for dataset in splits.values()):
        raise InputError("This data set is for classification. Use a dataset.root with boxes.")
    if all(dataset.records.objects.masks.lengths.all() for dataset in splits.values()):
        raise InputError("Every object already has a mask. Use a dataset.root with only boxes.")
    result = MasksResult(folder)
    total = sum(map(len, splits.values()))
    with new_dataset(folder) as staging:
        masker = _Masker(hub_folder(sam), device, result)
        log.info("If this run is stopped, repeat the command to resume it.")
        with counting("Making masks", total) as advance:
            drawn = []
            for split, dataset in splits.items():
                drawn += _write_split(dataset, split, staging, masker, advance)
        save(staging / RECORD_FILE, encode_record(drawn))
        save(staging / "README.md", f"{_DESCRIPTION}\n")
    if result.empty:
        log.warning(
            "SAM found nothing in these boxes, so each box is its own mask: %s.", some(result.empty)
        )
    return result


class _Masker:
    """Adds masks to COCO annotations, from the cache or from SAM, and counts them in `result`."""

    def __init__(self, model_folder: Path, device: str, result: MasksResult) -> None:
        self._model_folder = model_folder
        self._device = device
        self._result = result
        self._cache = DiskCache(cache_folder("sam-masks"), _CACHE_BYTES)
        weights = sorted(model_folder.resolve().glob("*.safetensors"))
        self._weights = [(str(path), path.stat().st_mtime_ns) for path in weights]

    @cached_property
    def _sam(self) -> "Sam":
        from edgewise.models.sam import Sam  # here, because it imports torch

        return Sam(self._model_folder, self._device)

    def fill(self, image: EncodedImage, rows: list[Row]) -> None:
        bare = [row for row in rows if bytes(row["segmentation"]) == b"[]"]
        if not bare:
            return
        masks = self._masks(image, np.array([row["bbox"] for row in bare]))
        for row, mask in zip(bare, masks, strict=True):
            outlines = outlines_of(mask)
            if not outlines:
                self._result.empty.append(f"{row['bbox']} of {image.name}")
                outlines = [box_outline(row["bbox"])]
            row["segmentation"] = [outline.ravel().tolist() for outline in outlines]
            row["area"] = sum(map(polygon_area, row["segmentation"]))
            row["model_labelled"] = True
        self._result.masks += len(bare)

    def _masks(self, image: EncodedImage, boxes: np.ndarray) -> list[Rle]:
        content = hashlib.sha256(image.data + boxes.tobytes()).hexdigest()
        key = ascii((code_digest(*_MASK_CODE), self._weights, content, image.value_range))
        if path := self._cache.find(key):
            with suppress(OSError, msgspec.DecodeError):
                masks = msgspec.json.decode(path.read_bytes(), type=list[Rle])
                self._result.reused_images += 1
                return masks
        masks = self._sam.masks(image, xywh_to_xyxy(boxes))
        self._cache.put(key, msgspec.json.encode(masks))
        return masks


def _write_split(
    dataset: Dataset, split: Split, folder: Path, masker: _Masker, advance: Callable[[int], None]
) -> list[DrawnImage]:
    """Write one split with its new masks, and return the record of all that a model drew in it."""
    records = dataset.records.without_placeholders()
    names = {category.id: category.name for category in records.categories}
    had_boxes, had_masks = dataset.model_labelled([BBOX]), dataset.model_labelled([SEGM])
    drawn = []
    stems = Stems()
    images = []
    annotations = []
    for index in range(len(dataset)):
        image = dataset.image(index)
        stem = stems.claim(records.images.names.text(index))
        name = f"{stem}.{read_header(image.data).suffix}"
        save(folder / "images" / split / name, image.data)
        images.append(image_row(records, index) | {"file_name": name})
        rows = annotation_rows(records, index)
        masker.fill(image, rows)
        annotations += rows
        by_model = [row for row in rows if had_masks[index] or "model_labelled" in row]
        if by_model or had_boxes[index]:
            objects = [_drawn_object(row, names[row["category_id"]]) for row in by_model]
            unsure = _unsure_boxes(records, index)
            drawn.append(DrawnImage.of(image.data, name, objects, not had_boxes[index], unsure))
        advance(1)
    document = encode_coco(_DESCRIPTION, records.categories, images, annotations, drawn)
    save(folder / coco_labels_path(split, records.kinds), document)
    return drawn


def _unsure_boxes(records: Records, index: int) -> list[UnsureBox]:
    if not records.unsure:
        return []
    regions = records.unsure.of_image(index)
    names = [records.categories[label].name for label in regions.labels]
    return list(map(UnsureBox.of, names, regions.boxes))


def _drawn_object(row: Row, name: str) -> DrawnObject:
    mask = row["segmentation"]
    if not isinstance(mask, list):  # a mask that was given is still encoded
        mask = msgspec.json.decode(mask)
    polygons = mask if isinstance(mask, list) else []
    return DrawnObject.of(name, row["bbox"], polygons, row.get("keypoints"))

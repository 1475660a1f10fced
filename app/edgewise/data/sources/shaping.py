"""The keys that reshape a data set: `dataset.classes`, `dataset.rename` and `dataset.range`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.data.formats.values import class_name
from edgewise.data.notes import Notes
from edgewise.data.records import Records
from edgewise.errors import InputError, suggest
from edgewise.pipelining import thread_pool
from edgewise.runner.imaging import ValueRange, decode_deep
from edgewise.runner.imaging.headers import read_header
from edgewise.structures import Category

_SHALLOW_SUFFIXES = (".jpg", ".jpeg", ".webp", ".bmp")  # these are always read as 8 bits
_SAMPLED_IMAGES = 64
_VALUES_PER_IMAGE = 100_000
_CLIPPED = 0.0005  # the share of the values that is ignored at each end, such as dead pixels
_NARROW_RANGE = 65_536 / 4
_RICH_RANGE = 32  # distinct values
_FAR_VALUE = 2  # times the spread of the other values


@dataclass(frozen=True)
class ClassChoice:
    """The classes to keep and to rename. `keep` may list a class by its old or its new name."""

    keep: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, keep: Sequence[str], rename: Mapping[str, str] | None) -> "ClassChoice":
        """Make a choice whose names are normalised in the same way as the names in label files."""
        renamed = {class_name(old): class_name(new) for old, new in (rename or {}).items()}
        return cls([class_name(name) for name in keep], renamed)

    def __bool__(self) -> bool:
        return bool(self.keep or self.rename)

    def check(self, names: Collection[str]) -> None:
        """Raise InputError if this choice mentions a class that is not among `names`."""
        for key, given, known in (
            ("rename", self.rename, sorted(names)),
            ("classes", self.keep, sorted({*names, *self.rename.values()})),
        ):
            for name in given:
                if name not in known:
                    raise InputError(f"dataset.{key}: no class is {name!r}. {suggest(name, known)}")

    def name_of(self, name: str) -> str | None:
        """Return a class's new name, or None if the class is not kept."""
        new_name = self.rename.get(name, name)
        is_kept = not self.keep or new_name in self.keep or name in self.keep
        return new_name if is_kept else None

    def apply(self, records: Records) -> Records:
        """Drop, rename and merge classes, but keep every image. A merge keeps the first id."""
        categories: list[Category] = []
        placeholders = []
        merged_into: dict[str, int] = {}
        labels = np.full(len(records.categories), -1)
        for label, category in enumerate(records.categories):
            name = self.name_of(category.name)
            if name is None:
                continue
            if label in records.placeholders:
                if name in self.rename.values():
                    continue
                placeholders.append(len(categories))
            if name in merged_into:
                labels[label] = merged_into[name]
                categories[labels[label]] = merge_classes(categories[labels[label]], category)
                continue
            if name in self.rename.values():
                merged_into[name] = len(categories)
            labels[label] = len(categories)
            categories.append(replace(category, name=name))
        return replace(records.relabelled(labels, categories), placeholders=tuple(placeholders))


def merge_classes(first: Category, second: Category) -> Category:
    """Merge two classes: keep `first`, and take the skeleton of `second` if `first` has none."""
    if first.skeleton and second.skeleton and first.skeleton.names != second.skeleton.names:
        raise InputError(
            f"The classes {first.name!r} and {second.name!r} cannot be merged, because their "
            "keypoints differ. Give them different names with dataset.rename."
        )
    return replace(first, skeleton=first.skeleton or second.skeleton)


def choose_range(dataset: Dataset) -> ValueRange | None:
    """Choose the pixel values that become black and white, or None if the images have 8 bits."""
    values = _sample_values(dataset)
    return usual_range(values.values()) if values else None


def note_unsuited_pixels(dataset: Dataset, is_full_range: bool, notes: Notes) -> None:
    """Add notes on the images that need a `dataset.range`, where it is `full` or is not set.

    Float pixels may be in any unit, so they are a fault. `full` is the range of a model that was
    trained without one, and it takes the contrast out of 16-bit images that use few values.
    """
    values = _sample_values(dataset)
    remedy = "Set dataset.range=auto, or dataset.range=[LOW,HIGH] for black and white."
    if is_full_range:
        remedy = "Train a model on them with dataset.range=auto."
    if unscaled := [name for name, each in values.items() if each.dtype != np.uint16]:
        notes.add("fault", "images whose pixel type has no standard range", remedy, unscaled)
    elif values and is_full_range:
        low, high = usual_range(values.values())
        if high - low < _NARROW_RANGE:
            subject = f"16-bit images with values from only {low:g} to {high:g}"
            outcome = f"With dataset.range=full they lose contrast. {remedy}"
            notes.add("warning", subject, outcome, values)


def spread_sample(names: Iterable[str]) -> list[int]:
    """Return up to 64 evenly spread indices of the files that could have 16-bit or float pixels."""
    indices = [at for at, name in enumerate(names) if not name.lower().endswith(_SHALLOW_SUFFIXES)]
    places = np.linspace(0, len(indices) - 1, min(len(indices), _SAMPLED_IMAGES)).astype(int)
    return [indices[place] for place in np.unique(places)]


def deep_values(data: bytes) -> np.ndarray:
    """Return a sample of the finite values in a 16-bit or float image file. Others give none."""
    with suppress(InputError):  # a bad image is reported when it is used
        header = read_header(data)
        if header.bits > 8 and header.format in ("png", "tiff"):
            pixels = decode_deep(data, header).ravel()
            some = pixels[:: len(pixels) // _VALUES_PER_IMAGE + 1]
            return some[np.isfinite(some)]
    return np.zeros(0)


def _sample_values(dataset: Dataset) -> dict[str, np.ndarray]:
    """Return sample pixel values by image name, for the 16-bit and float images in a sample."""

    def read(index: int) -> np.ndarray:
        try:
            return deep_values(dataset.store.read(index))
        except InputError:  # a missing image gets a note of its own
            return np.zeros(0)

    images = dataset.records.images
    indices = spread_sample(images.names.texts())
    with thread_pool(dataset.concurrent_reads, "reader") as pool:
        sampled = zip(indices, pool.map(read, indices), strict=True)
        return {images.describe(index): values for index, values in sampled if len(values)}


def usual_range(samples: Iterable[np.ndarray]) -> ValueRange:
    """Return the range of the middle 99.9% of some pixel values.

    A lowest or highest value that lies far from a rich range of others is ignored, however common
    it is. It marks pixels without data, such as a border of 0 or a fill of -9999.
    """
    joined = np.concatenate(list(samples)).astype(np.float64)
    inner = joined[(joined > joined.min()) & (joined < joined.max())]
    if len(np.unique(inner[:_VALUES_PER_IMAGE])) >= _RICH_RANGE:
        reach = _FAR_VALUE * np.ptp(inner)
        joined = joined[(joined >= inner.min() - reach) & (joined <= inner.max() + reach)]
    low = float(np.quantile(joined, _CLIPPED, method="lower"))
    high = float(np.quantile(joined, 1 - _CLIPPED, method="higher"))
    return low, high if high > low else low + 1

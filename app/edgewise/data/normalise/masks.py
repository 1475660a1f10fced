"""Segmentations in one form: nested polygons or compressed RLE, as JSON."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from hotcoco import mask as rle_codec

from edgewise.masks import text_rle
from edgewise.runner.headers import MAX_PIXELS

_POLYGONS = msgspec.json.Decoder(list[list[float]])
_NO_MASK = b""
_PLAIN_OUTLINE = re.compile(rb"\[\[,{5}(,,)*\](,\[,{5}(,,)*\])*\]")
_SCREENED_AT_ONCE = 128


class Mask(NamedTuple):
    json: bytes | memoryview
    repair: str = ""  # the kind of repair, where one was needed


def unusual_masks(raws: Sequence[msgspec.Raw]) -> Iterator[tuple[int, bool]]:
    """The position of each that is not plain, whole polygons, and whether it is merely empty.

    They are valid JSON already, so what is left without the digits says all that matters.
    """
    plain: set[bytes] = set()
    for first in range(0, len(raws), _SCREENED_AT_ONCE):
        joined = b"\0".join(raws[first : first + _SCREENED_AT_ONCE])  # type: ignore[arg-type]
        outlines = joined.translate(None, b"0123456789.- \t\r\n").split(b"\0")
        if not plain.issuperset(outlines):
            plain.update(filter(_PLAIN_OUTLINE.fullmatch, set(outlines) - plain))
            for at, outline in enumerate(outlines, first):
                if outline not in plain:
                    yield at, outline in (b"null", b"[]") and len(raws[at]) == len(outline)


def normalise_mask(raw: msgspec.Raw, size: tuple[int, int]) -> Mask:
    """Raises ValueError, with the cause, for one that cannot be read."""
    try:
        polygons = _POLYGONS.decode(raw)
    except msgspec.ValidationError:
        return _unusual(msgspec.json.decode(raw), size)
    for polygon in polygons:
        if len(polygon) < 6 or len(polygon) & 1:
            return _unusual(polygons, size)
    return Mask(memoryview(raw) if polygons else _NO_MASK)


def _unusual(value: Any, size: tuple[int, int]) -> Mask:
    if not value:
        return Mask(_NO_MASK)
    try:
        if isinstance(value, list) and all(isinstance(part, dict) for part in value):
            return Mask(
                msgspec.json.encode(text_rle(rle_codec.merge([_rle(p, size) for p in value])))
            )
        if isinstance(value, dict):
            return Mask(msgspec.json.encode(_rle(value, size)))
        return _polygons(value)
    except (TypeError, KeyError, IndexError, OverflowError):
        raise ValueError("it is neither polygons nor RLE") from None


def _polygons(value: Any) -> Mask:
    if not isinstance(value, list):
        raise TypeError
    flat = not isinstance(value[0], list)
    pairs = not flat and len(value) >= 3 and all(_is_point(part) for part in value)
    parts = [_coordinates(part) for part in ([value] if flat or pairs else value)]
    if any(len(part) & 1 for part in parts if len(part) >= 6):
        raise ValueError("a polygon has an odd number of coordinates")
    whole = [part for part in parts if len(part) >= 6]
    short = any(0 < len(part) < 6 for part in parts)
    return Mask(msgspec.json.encode(whole) if whole else _NO_MASK, "short" if short else "")


def _is_point(value: Any) -> bool:
    return len(value) == 2 and not isinstance(value[0], list)


def _coordinates(part: Any) -> list[float]:
    if not isinstance(part, list):
        raise TypeError
    if part and all(isinstance(point, list) and _is_point(point) for point in part):
        part = [number for point in part for number in point]
    numbers = [float(number) for number in part]
    if not all(map(math.isfinite, numbers)):
        raise ValueError("a polygon has a coordinate that is not finite")
    return numbers


def _rle(value: dict[str, Any], size: tuple[int, int]) -> dict[str, Any]:
    height, width = (int(float(side)) for side in value.get("size") or size[::-1])
    if not (height > 0 and 0 < height * width <= MAX_PIXELS) or size not in (
        (0, 0),
        (width, height),
    ):
        raise ValueError(f"its RLE is {width} x {height}, and its image {size[0]} x {size[1]}")
    rle = {"size": [height, width], "counts": value["counts"]}
    if isinstance(rle["counts"], str):
        rle_codec.area(rle)  # raises for runs that do not parse or do not fit
        return rle
    counts = [int(float(count)) for count in rle["counts"]]
    if min(counts, default=0) < 0 or sum(counts) > height * width:
        raise ValueError("its RLE runs do not fit its size")
    # Some tools leave out the last run of background.
    counts += [0] * (len(counts) & 1) + [rest] if (rest := height * width - sum(counts)) else []
    return text_rle(rle_codec.frPyObjects([{**rle, "counts": counts}], height, width)[0])


def mask_extent(json: bytes | memoryview) -> tuple[list[float], float]:
    """A normalised mask's box (x, y, width, height) and area."""
    mask = msgspec.json.decode(json)
    if isinstance(mask, dict):
        return np.ravel(rle_codec.toBbox(mask)).tolist(), float(rle_codec.area(mask))
    area = 0.0
    for part in mask:
        xs, ys = part[0::2], part[1::2]
        edges = zip(xs, ys, xs[1:] + xs[:1], ys[1:] + ys[:1], strict=True)
        area += abs(sum(x0 * y1 - x1 * y0 for x0, y0, x1, y1 in edges)) / 2
    xs, ys = ([number for part in mask for number in part[axis::2]] for axis in (0, 1))
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)], area

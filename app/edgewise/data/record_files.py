"""Records as named arrays, for the cache and for the index of shards."""

from dataclasses import dataclass, fields
from typing import Any

import msgspec
import numpy as np

from edgewise.data.packed import PackedBytes
from edgewise.data.records import Images, Objects, Records
from edgewise.structures import Category

RECORDS_FORMAT = 1

Arrays = dict[str, np.ndarray]


@dataclass
class _Description:
    format: int
    categories: tuple[Category, ...]
    placeholders: tuple[int, ...]
    classifies: bool


def records_to_arrays(records: Records) -> Arrays:
    described = _Description(
        RECORDS_FORMAT, records.categories, records.placeholders, records.classifies
    )
    arrays = {"description": np.frombuffer(msgspec.json.encode(described), np.uint8)}
    for table in ("images", "objects"):
        for name, column in getattr(records, table).columns().items():
            if isinstance(column, PackedBytes):
                arrays |= {f"{table}.{name}": column.buffer, f"{table}.{name}.spans": column.spans}
            elif column.dtype.kind == "U":  # safetensors has no text: store the code points
                arrays[f"{table}.{name}"] = column.view(np.uint32).reshape(len(column), -1)
            else:
                arrays[f"{table}.{name}"] = column
    return {name: np.ascontiguousarray(each) for name, each in arrays.items()}


def records_from_arrays(arrays: Arrays) -> Records:
    """Raises ValueError where they are not whole records."""
    try:
        described = msgspec.json.decode(arrays["description"].tobytes(), type=_Description)
        if described.format != RECORDS_FORMAT:
            raise ValueError(f"its format is {described.format}, not {RECORDS_FORMAT}")
        images, objects = _table(Images, "images", arrays), _table(Objects, "objects", arrays)
    except (KeyError, TypeError, IndexError, msgspec.DecodeError) as error:
        raise ValueError(f"it lacks or garbles {error}") from None
    for column, count in (
        (objects.images, len(images)),
        (objects.labels, len(described.categories)),
    ):
        if ((column < 0) | (column >= count)).any():
            raise ValueError("an object's image or class is not listed")
    return Records(
        images, objects, described.categories, described.placeholders, described.classifies
    )


def _table(kind: Any, table: str, arrays: Arrays) -> Any:
    columns: dict[str, Any] = {}
    for field in fields(kind):
        column = arrays[key := f"{table}.{field.name}"]
        if field.type is PackedBytes:
            columns[field.name] = PackedBytes(column, arrays[f"{key}.spans"])
        elif column.dtype == np.uint32:
            columns[field.name] = column.view(f"U{column.shape[1]}")[:, 0]
        else:
            columns[field.name] = column
    if len(set(map(len, columns.values()))) != 1:
        raise ValueError(f"its columns of {table} differ in length")
    return kind(**columns)

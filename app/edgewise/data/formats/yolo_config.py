"""YOLO's data.yaml, or the plain list of class names that some tools write in its place."""

from dataclasses import dataclass
from typing import Any

import yaml

from edgewise.data.formats.rows import CategoryRow
from edgewise.data.formats.tree import SPLIT_WORDS
from edgewise.data.textfiles import read_text
from edgewise.errors import InputError

MAX_YAML_BYTES = 1 << 20
NAME_LISTS = ("classes.txt", "obj.names")


@dataclass(frozen=True)
class YoloConfig:
    key: str
    categories: list[CategoryRow]
    settings: dict[str, Any]
    keypoint_shape: tuple[int, int] = (0, 0)  # how many, and 2 or 3 numbers for each


def read_yolo_config(key: str) -> YoloConfig:
    text = read_text(key, MAX_YAML_BYTES)
    if key.endswith(NAME_LISTS):
        names = [line.strip() for line in text.rstrip().splitlines()]
        return YoloConfig(key, [CategoryRow(*each) for each in enumerate(names)], {})
    try:
        # Every value stays text, so that a class called no or 007 keeps its name.
        return _described(key, yaml.load(text, yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise InputError(f"{key} is broken YAML: {' '.join(str(error).split())[:200]}") from None
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError):
        raise InputError(
            f"{key} needs names as a list or by number, and any kpt_shape as [count, 2 or 3]."
        ) from None


def _texts(values: Any) -> list[str]:
    """Only flat text: aliases can nest into something too large to print."""
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise TypeError
    return values


def _described(key: str, settings: Any) -> YoloConfig:
    names = settings.get("names") or [str(at) for at in range(min(int(settings["nc"]), 100_000))]
    ids = map(int, names) if isinstance(names, dict) else range(len(names))
    texts = _texts(list(names.values()) if isinstance(names, dict) else names)
    categories = [CategoryRow(*each) for each in sorted(zip(ids, texts, strict=True))]
    count, numbers = map(int, settings.get("kpt_shape") or (0, 0))
    if count and not (0 < count <= 10_000 and numbers in (2, 3)):
        raise ValueError
    for row in categories if count else ():
        named = settings.get("kpt_names", {}).get(str(row.id))
        row.keypoints = _texts(named) if named else [str(at) for at in range(count)]
        row.flip_idx = _texts(settings.get("flip_idx") or [])
    spelt = {SPLIT_WORDS.get(key.lower(), key): value for key, value in settings.items() if value}
    for split in ("path", "train", "val", "test"):
        value = spelt.get(split, [])
        settings[split] = [
            each
            for each in _texts([value] if isinstance(value, str) else value)
            if each not in ("", "null", "~")
        ]
    return YoloConfig(key, categories, settings, (count, numbers))

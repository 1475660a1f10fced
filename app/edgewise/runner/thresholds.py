"""Show or change the bundle's confidence thresholds. The original values can always be restored."""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any, Dict, List, Sequence, Tuple, Union

from . import RunnerError
from .formats import write_atomically
from .manifest import MANIFEST_FILE, read_manifest, with_checksum
from .suggestions import some

_USER_FIELD = "user_thresholds"  # in the manifest only while a threshold has been changed


def gated_thresholds(manifest: Dict[str, Any]) -> List[float]:
    """Return each class's confidence threshold as it was when the bundle was built and scored."""
    return manifest.get("class_thresholds") or [manifest["threshold"]] * len(manifest["classes"])


def thresholds_in_use(manifest: Dict[str, Any]) -> List[float]:
    """Return each class's confidence threshold, including any change made with thresholds.py."""
    return manifest.get(_USER_FIELD) or gated_thresholds(manifest)


def changed_thresholds(manifest: Dict[str, Any]) -> List[Tuple[str, float, float]]:
    """Return the name, gated threshold and present threshold of each class that a user changed."""
    rows = zip(manifest["classes"], gated_thresholds(manifest), thresholds_in_use(manifest))
    return [(category["name"], old, new) for category, old, new in rows if new != old]


def describe_changes(manifest: Dict[str, Any]) -> str:
    """Return a warning that lists the thresholds that the user has changed, or "" if none."""
    rows = changed_thresholds(manifest)
    changes = [f"{name} from {old:.3g} to {new:.3g}" for name, old, new in rows]
    if not changes:
        return ""
    return (
        f"The confidence thresholds differ from those that were gated: {some(changes, 10)}. "
        "Run the bundle's `thresholds.py --reset` to restore the values that it was built with."
    )


def set_thresholds(folder: Path, settings: Sequence[str], reset: bool = False) -> None:
    """Change the thresholds in a bundle's manifest, and renew its checksum.

    Args:
        settings: Applied in order. "0.5" sets every class, and "cat=0.5" sets one.
        reset: Start from the thresholds that the bundle was built with.
    """
    manifest = read_manifest(folder)  # this refuses other edits, so they never get a new checksum
    gated = gated_thresholds(manifest)
    names = [category["name"] for category in manifest["classes"]]
    thresholds = apply_settings(settings, gated if reset else thresholds_in_use(manifest), names)
    manifest.pop(_USER_FIELD, None)
    if thresholds != gated:
        manifest[_USER_FIELD] = thresholds
    write_atomically(folder / MANIFEST_FILE, [json.dumps(with_checksum(manifest), indent=2), "\n"])


def apply_settings(
    settings: Sequence[str], thresholds: Sequence[float], names: Sequence[str]
) -> List[float]:
    """Return `thresholds` after applying each setting: "0.5" for all classes, or "cat=0.7"."""
    changed = list(thresholds)
    for setting in settings:
        name, has_name, value = setting.rpartition("=")
        for label in labels_named(name, names) if has_name else labels_switched_on(changed):
            changed[label] = parse_threshold(value)
    return changed


def labels_switched_on(thresholds: Sequence[float]) -> List[int]:
    """Return the labels that one threshold for all classes applies to.

    A threshold of 1 switches a class off, and only naming that class switches it on again. If every
    class is at 1, all are returned.
    """
    labels = [label for label, threshold in enumerate(thresholds) if threshold < 1]
    return labels or list(range(len(thresholds)))


def labels_named(name: str, names: Sequence[str]) -> Sequence[int]:
    """Return every index at which `name` occurs in the class `names`, or raise RunnerError."""
    labels = [label for label, each in enumerate(names) if each == decode_argument(name)]
    if not labels:
        raise RunnerError(f"The model has no class {name!r}. Options: {some(names, 10)}.")
    return labels


def decode_argument(argument: str) -> str:
    """Decode a command-line argument as UTF-8. With no locale, Python 3.6 reads it as ASCII."""
    return argument.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def number_or_nan(text: Union[str, float]) -> float:
    """Convert text to a float. Anything but a number gives NaN, which fails every range check."""
    try:
        return float(text)
    except (TypeError, ValueError):
        return math.nan


def parse_threshold(text: Union[str, float]) -> float:
    """Convert text to a confidence from 0 to 1, or raise RunnerError."""
    if not 0 <= number_or_nan(text) <= 1:
        raise RunnerError(f"{text!r} is not a threshold. Give a number from 0 to 1, or CLASS=0.5.")
    return float(text)


def main(folder: Path) -> int:
    """Run the bundle's thresholds.py. Return the exit status: 2 for a bad bundle or setting."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("settings", nargs="*", metavar="[CLASS=]VALUE", help="0.5 for all, or cat=0.5 for one")
    add("--reset", action="store_true", help="restore the bundle's original thresholds")
    arguments = parser.parse_args()
    try:
        if arguments.settings or arguments.reset:
            set_thresholds(folder, arguments.settings, arguments.reset)
        manifest = read_manifest(folder)
    except RunnerError as error:
        print(error, file=sys.stderr)
        return 2
    encoding = sys.stdout.encoding or "ascii"
    print("in use  gated   class")
    rows = zip(manifest["classes"], gated_thresholds(manifest), thresholds_in_use(manifest))
    for category, gated, in_use in rows:
        name = category["name"].encode(encoding, "backslashreplace").decode(encoding)
        print(f"{in_use:.4f}  {gated:.4f}  {name}")
    return 0

"""What task=check shows in the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from edgewise.data.notes import Note
from edgewise.reporting.console import show, show_line
from edgewise.reporting.tables import make_table

_MOST_CLASSES, _MOST_ITEMS = 30, 5
_STYLES = {"fault": "red", "warning": "yellow", "repair": ""}


def class_table(classes: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    """Columns and rows, without the classes and the kinds of label that there are none of."""
    used = [row for row in classes if row["images"]]
    names = [name for name in next(iter(used), ()) if name not in ("id", "name")]
    names = ["name", "id", *(name for name in names if any(row[name] for row in used))]
    return ["class", *names[1:]], [[row[name] for name in names] for row in used]


def show_counts(classes: Sequence[Mapping[str, Any]]) -> None:
    columns, rows = class_table(classes)
    if rows:
        show(make_table(columns, rows[:_MOST_CLASSES], 2))
    if len(classes) > min(len(rows), _MOST_CLASSES):
        more, unused = max(len(rows) - _MOST_CLASSES, 0), len(classes) - len(rows)
        parts = [f"{more} more classes"] * bool(more) + [f"{unused} with no labels"] * bool(unused)
        show_line(f"Not shown here: {' and '.join(parts)}. check.json has every class.")


def show_notes(notes: Sequence[Note]) -> None:
    for note in sorted(notes, key=lambda note: -list(_STYLES).index(note.severity)):
        title = f"{note.severity.capitalize()}: {note.subject} ({note.count:,}). {note.outcome}"
        show_line(title, _STYLES[note.severity])
        for item in note.items[:_MOST_ITEMS]:
            show_line(f"    {item}", "dim")
        if note.count > _MOST_ITEMS:
            show_line(f"    and {note.count - _MOST_ITEMS:,} more, in check.json", "dim")

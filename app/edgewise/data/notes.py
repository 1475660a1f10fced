"""What was found wrong with a data set, so that nothing is repaired or skipped silently."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from edgewise.errors import InputError

log = logging.getLogger(__name__)

# A fault stops training. A warning may cost accuracy. A repair has only one sensible reading.
Severity = Literal["fault", "warning", "repair"]


@dataclass
class Note:
    severity: Severity
    source: str  # the file
    subject: str  # what the items are
    outcome: str  # what was done about them, or the remedy
    items: list[str] = field(default_factory=list)
    count: int = 0  # a cached note keeps only its first items

    def __str__(self) -> str:
        listed = f"{self.count:,}: {', '.join(self.items[:3])}{', ...' if self.count > 3 else ''}"
        return f"{self.source}: {self.subject} ({listed}). {self.outcome}"


class Notes:
    """Collects the items of each kind of finding into one note."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._notes: dict[tuple[str, str], Note] = {}

    def __iter__(self) -> Iterator[Note]:
        return iter(self._notes.values())

    def add(self, severity: Severity, subject: str, outcome: str, items: Iterable[str]) -> None:
        if items := list(items):
            note = Note(severity, self.source, subject, outcome)
            note = self._notes.setdefault((subject, outcome), note)
            note.items += items
            note.count += len(items)

    def corrupt_image(self, item: str) -> None:
        self.add("fault", "images that cannot be decoded", "Replace or remove them.", [item])


def announce(notes: Iterable[Note]) -> None:
    """Raise the first fault, or else log a line for each note."""
    notes = list(notes)
    for note in notes:
        if note.severity == "fault":
            raise InputError(f"{note} task=check lists every fault.")
    for note in notes:
        log.log(logging.WARNING if note.severity == "warning" else logging.INFO, "%s", note)

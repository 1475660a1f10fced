"""Progress bars in a terminal, and plain lines anywhere else."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from edgewise.reporting.console import console

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


class Heartbeat:
    """Logs now and then, so that a wait is never silent. A terminal has its bar instead."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def beat(self, line: str) -> None:
        if time.monotonic() - self._last >= _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            log.log(logging.DEBUG if console.is_terminal else logging.INFO, "%s", line)


@contextmanager
def counting(activity: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each count of items done."""
    columns = TextColumn(activity), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    heartbeat = Heartbeat()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=total)

        def advance(count: int) -> None:
            bar.advance(task, count)
            heartbeat.beat(f"{activity}: {bar.tasks[0].completed:,.0f} of {total:,}")

        yield advance


class StatusLog:
    """Logs a status now and then, and with `changes` whenever it is new."""

    def __init__(self, what: str, changes: bool = True) -> None:
        self._what, self._status, self._changes = what, "", changes
        self._start = self._told = time.monotonic()

    def __call__(self, status: str) -> None:
        now = time.monotonic()
        if (
            self._changes and status != self._status
        ) or now - self._told >= 2 * _SECONDS_BETWEEN_LINES:
            self._status, self._told = status, now
            log.info("%s: %s (%d:%02d)", self._what, status, *divmod(now - self._start, 60))

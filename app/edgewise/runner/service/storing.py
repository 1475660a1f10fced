"""The thread that writes to the database, so that a slow or full disk never delays the counting."""

import sqlite3
import threading
import time
from contextlib import suppress
from typing import Any, Callable, Dict, List, Tuple

from .database import DAY_SECONDS, Batch, Database, Event, RegionPeriod
from .problems import Problems
from .site import Keep

_MAX_WAITING_EVENTS = 100_000  # about 100 MB of memory
_SAVE_SECONDS = 10  # the most watched time that a power cut can take from the record
_RETRY_SECONDS = 1
_PRUNE_SECONDS = 60
_JOURNAL_SHARE = 0.1  # of the database's megabytes, left free for its journal and for new events


class Storing:
    """Stores events as soon as they come. While the disk is full, they wait in memory.

    Args:
        keep: The limits of age and size. The database may use all of `keep.megabytes`.
        on_stored: Called after new events have been stored.

    Attributes:
        lost: How many events were given up, because neither the disk nor the memory had room.
    """

    def __init__(
        self,
        database: Database,
        keep: Keep,
        problems: Problems,
        on_stored: Callable[[], None],
    ) -> None:
        self._database = database
        self._keep = keep
        self._max_bytes = keep.megabytes * 1e6 * (1 - _JOURNAL_SHARE)
        self._problems = problems
        self._on_stored = on_stored
        self._lock = threading.Lock()
        self._batch = Batch([], {}, {})
        self._woken = threading.Event()
        self._closing = threading.Event()
        self.lost = 0
        self._thread = threading.Thread(target=self._run, name="storing", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        """How many events are not stored yet."""
        return len(self._batch.events)

    def add(self, events: List[Tuple[float, Event]], cameras: Dict[str, Any]) -> None:
        """Queue events with their Unix times, and the running counts that include those events."""
        with self._lock:
            room = max(0, _MAX_WAITING_EVENTS - len(self._batch.events))
            self._batch.events.extend(events[:room])
            self._batch.cameras.update(cameras)
            self.lost += len(events[room:])
        if events:
            self._woken.set()

    def add_watched(self, key: RegionPeriod, seconds: float) -> None:
        with self._lock:
            self._batch.watched[key] = self._batch.watched.get(key, 0) + seconds

    def close(self) -> None:
        """Stop the thread, and make a last attempt to store everything."""
        self._closing.set()
        self._woken.set()
        self._thread.join()
        self.store_once()

    def store_once(self) -> bool:
        """Store what is waiting, and return whether that worked."""
        with self._lock:
            pending = self._batch
            batch = Batch(list(pending.events), dict(pending.watched), dict(pending.cameras))
        try:
            self._database.add(batch)
        except sqlite3.Error as error:
            self._problems.report(
                "database",
                f"The database cannot be written ({error}), so events wait in memory. Make room "
                "on its disk before this process stops.",
            )
            return False
        with self._lock:
            del pending.events[: len(batch.events)]
            for key, seconds in batch.watched.items():
                pending.watched[key] -= seconds
                if not pending.watched[key]:
                    del pending.watched[key]
        self._problems.clear("database")
        if batch.events:
            self._on_stored()
        return True

    def _run(self) -> None:
        prune_at = 0.0
        while True:
            self._woken.clear()
            if self._closing.is_set():
                return
            if time.monotonic() >= prune_at:
                prune_at = time.monotonic() + _PRUNE_SECONDS
                with suppress(sqlite3.Error):  # storing then fails too, and reports it
                    self._prune()
            if self.store_once():
                self._woken.wait(_SAVE_SECONDS)
            else:
                self._closing.wait(_RETRY_SECONDS)

    def _prune(self) -> None:
        ages = (self._keep.days, self._keep.total_days)
        events_before, totals_before = (time.time() - days * DAY_SECONDS for days in ages)
        dropped = self._database.prune(events_before, totals_before, self._max_bytes)
        if dropped:
            with self._lock:
                self.lost += dropped
            self._problems.say(
                f"{dropped:,} undelivered events were deleted to stay within keep.megabytes. They "
                "are still in the totals. Repair the delivery, or raise that limit."
            )

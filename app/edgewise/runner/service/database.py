"""The site's SQLite database: its events, their totals, and how far each sink has delivered.

The table `totals` holds counts, and `watched` holds the seconds for which a camera was ok. Each of
their rows is for 15 minutes and for one row of `series`, which names a camera, region and class.

The SQL suits SQLite 3.22, which JetPack 4 has. The journal is a rollback journal that stays on
disk. Unlike a write-ahead log, it lets any user read the totals, and it opens on a full disk.
"""

import json
import sqlite3
import threading
from collections import Counter as Tally
from pathlib import Path
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Tuple

from .. import RunnerError
from ..formats import DATABASE_VERSION

DATABASE_FILE = "site.db"
PERIOD_SECONDS = 900  # every time zone's hours and days are made of whole periods
DAY_SECONDS = 86_400

Event = Dict[str, Any]
RegionPeriod = Tuple[int, str, str, str]  # a period, a camera, "line" or "zone", and its name

_BUSY_SECONDS = 10
_ROWS_AT_ONCE = 2000  # deleted in one transaction, so that the journal stays small
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE events (number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, camera TEXT, json TEXT);
CREATE TABLE series (
    id INTEGER PRIMARY KEY, camera TEXT, kind TEXT, name TEXT, direction TEXT, class TEXT,
    UNIQUE (camera, kind, name, direction, class)
);
CREATE TABLE totals (period INTEGER, series INTEGER, amount INTEGER, PRIMARY KEY (period, series))
    WITHOUT ROWID;
CREATE TABLE watched (period INTEGER, series INTEGER, amount REAL, PRIMARY KEY (period, series))
    WITHOUT ROWID;
CREATE TABLE cameras (camera TEXT PRIMARY KEY, json TEXT);
CREATE TABLE sinks (sink TEXT PRIMARY KEY, delivered INTEGER);
PRAGMA user_version = {DATABASE_VERSION};
COMMIT;
"""


class Batch(NamedTuple):
    """The events and figures that are stored together in one transaction."""

    events: List[Tuple[float, Event]]  # each with its Unix time
    watched: Dict[RegionPeriod, float]  # the seconds for which each region was really watched
    cameras: Dict[str, Any]  # each camera's running counts, which include these events


def period_of(seconds: float) -> int:
    """Return the Unix time at which the period around a Unix time starts."""
    return int(seconds // PERIOD_SECONDS) * PERIOD_SECONDS


class Database:
    """One connection that any thread may use. A write raises sqlite3.Error if the disk is full.

    Args:
        path: The file, which is created unless `read_only`. None keeps the database in memory.
    """

    def __init__(self, path: Optional[Path], read_only: bool = False) -> None:
        self._lock = threading.RLock()
        self._delivered: Dict[str, int] = {}  # the number of each active sink's last event
        address = path.absolute().as_uri() if path else "file::memory:"
        try:
            # "rw" lets a reader undo a write that was cut off, and still opens a read-only file.
            self._connection = sqlite3.connect(
                f"{address}?mode={'rw' if read_only else 'rwc'}",
                _BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            ((version,),) = self.query("PRAGMA user_version")
            self.is_new = not version
            if not read_only:
                self.query("PRAGMA journal_mode = PERSIST")
                self.query("PRAGMA journal_size_limit = 100000")
                self.query("PRAGMA synchronous = FULL")
            if not version and not read_only:
                self._connection.executescript(_SCHEMA)
            elif version != DATABASE_VERSION:
                raise RunnerError(
                    f"{path} has format {version}, and this bundle reads format "
                    f"{DATABASE_VERSION}. Use the scripts of the newest bundle."
                )
        except sqlite3.Error as error:
            raise RunnerError(
                f"Cannot open {path}: {error}. Check its owner and the free space. If the file is "
                "damaged, move it aside to start a new one."
            ) from None

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def query(self, sql: str, *values: Any) -> List[Any]:
        with self._lock:
            return self._connection.execute(sql, values).fetchall()

    def add(self, batch: Batch) -> None:
        """Store events, and add them to the totals, all at once or not at all."""
        totals: Tally[Tuple[Any, ...]] = Tally()
        for seconds, event in batch.events:
            where = (period_of(seconds), event["camera"])
            if event["event"] == "crossed":
                totals[(*where, "line", event["line"], event["direction"], event["category"])] += 1
            elif event["event"] == "entered":
                totals[(*where, "zone", event["zone"], "entered", event["category"])] += 1
        rows = [(seconds, event["camera"], json.dumps(event)) for seconds, event in batch.events]
        cameras = [(name, json.dumps(counts)) for name, counts in batch.cameras.items()]
        watched = {(*key, "", ""): seconds for key, seconds in batch.watched.items()}
        run = self._connection.executemany
        with self._lock:
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                run("INSERT INTO events (time, camera, json) VALUES (?, ?, ?)", rows)
                run("INSERT OR REPLACE INTO cameras VALUES (?, ?)", cameras)
                run("INSERT OR REPLACE INTO sinks VALUES (?, ?)", list(self._delivered.items()))
                self._increase("totals", totals)
                self._increase("watched", watched)
                self._connection.commit()
            except BaseException:
                self._connection.rollback()
                raise

    def cameras(self) -> Dict[str, Any]:
        """Return what `Batch.cameras` last held for each camera."""
        return {name: json.loads(text) for name, text in self.query("SELECT * FROM cameras")}

    def add_sink(self, sink: str) -> None:
        """Keep events for a sink from now on. A sink that was known before carries on."""
        known = self.query("SELECT delivered FROM sinks WHERE sink = ?", sink)
        self._delivered[sink] = (known or self.query("SELECT max(number) FROM events"))[0][0] or 0

    def undelivered(self, sink: str, limit: int) -> List[Tuple[int, str]]:
        """Return the number and the JSON of a sink's next events, oldest first."""
        sql = "SELECT number, json FROM events WHERE number > ? ORDER BY number LIMIT ?"
        return self.query(sql, self._delivered[sink], limit)

    def mark_delivered(self, sink: str, number: int) -> None:
        """Record a delivery. The next `add` stores that, so a crash only repeats a few events."""
        self._delivered[sink] = number

    def backlog(self) -> Dict[str, Dict[str, int]]:
        """Return the number of undelivered events, by sink and camera."""
        sql = "SELECT camera, count(*) FROM events WHERE number > ? GROUP BY camera"
        return {sink: dict(self.query(sql, last)) for sink, last in list(self._delivered.items())}

    def prune(self, events_before: float, totals_before: float, max_bytes: float) -> int:
        """Delete what is too old, and then the oldest of the rest until the file is small enough.

        An undelivered event is only deleted for lack of room.

        Returns:
            The number of undelivered events that were deleted.
        """
        delivered = min(self._delivered.values(), default=1 << 62)
        oldest = "SELECT * FROM events WHERE number <= ? ORDER BY number LIMIT ?"
        too_old = (
            f"DELETE FROM events WHERE number IN (SELECT number FROM ({oldest}) WHERE time < ?)"
        )
        while self._delete(too_old, delivered, _ROWS_AT_ONCE, events_before):
            pass
        for table in ("totals", "watched"):
            self._delete(f"DELETE FROM {table} WHERE period < ?", totals_before)

        dropped = 0
        first = f"DELETE FROM events WHERE number IN (SELECT number FROM ({oldest}))"
        first_day = "SELECT min(period) + ? FROM watched"
        while self._bytes_used() > max_bytes:
            if self._delete(first, delivered, _ROWS_AT_ONCE // 10):
                continue
            count = self._delete(first, 1 << 62, _ROWS_AT_ONCE // 10)
            dropped += count
            if not count:
                ((before,),) = self.query(first_day, DAY_SECONDS)
                self._delete("DELETE FROM totals WHERE period < ?", before)
                if not self._delete("DELETE FROM watched WHERE period < ?", before):
                    break
        with self._lock:
            self._connection.executescript("PRAGMA incremental_vacuum;")
        return dropped

    def _bytes_used(self) -> int:
        pages, free, size = (
            self.query(f"PRAGMA {name}")[0][0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size

    def _delete(self, sql: str, *values: Any) -> int:
        with self._lock:
            return self._connection.execute(sql, values).rowcount

    def _increase(self, table: str, amounts: Mapping[Any, float]) -> None:
        """Add to a table's amounts. Each key is a period, and then the five names of a series."""
        run = self._connection.executemany
        series = "SELECT id FROM series WHERE (camera, kind, name, direction, class) = (?,?,?,?,?)"
        run("INSERT OR IGNORE INTO series VALUES (NULL,?,?,?,?,?)", {key[1:] for key in amounts})
        run(f"INSERT OR IGNORE INTO {table} VALUES (?, ({series}), 0)", amounts)
        run(
            f"UPDATE {table} SET amount = amount + ? WHERE period = ? AND series = ({series})",
            [(amount, *key) for key, amount in amounts.items()],
        )

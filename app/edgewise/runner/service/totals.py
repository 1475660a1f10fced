"""A site's totals by hour or day in the device's time zone, with how much of each was watched."""

import time
from collections import defaultdict
from datetime import date, datetime, timezone
from itertools import groupby
from typing import Dict, Iterator, List, Mapping, NamedTuple, Optional, Sequence, Set, Tuple

from .database import PERIOD_SECONDS, Database, period_of

Region = Tuple[str, str, str]  # a camera, "line" or "zone", and a name

_SUMS = "SELECT series, sum(amount) FROM {} WHERE period BETWEEN ? AND ? GROUP BY series"


class Row(NamedTuple):
    """One line of counts.py's output."""

    start: str  # a date, or a time with its offset from UTC
    camera: str
    kind: str
    name: str
    direction: str
    category: str  # "" if nothing was counted
    total: Optional[int]  # None if none of the period was watched, and nothing was counted
    watched: float  # the share of the period, so far, in which the camera was ok


def midnight(day: date) -> float:
    """Return the Unix time at which a day starts in the device's time zone."""
    return time.mktime(day.timetuple())


def totals(
    database: Database,
    by: str,
    regions: Sequence[Region],
    since: Optional[float] = None,
    until: Optional[float] = None,
) -> Iterator[Row]:
    """Yield rows for every "hour" or "day", from `since` or the first record, to `until` or now.

    The site's present `regions` always have rows, and any other has rows where it has records.
    """
    now = time.time()
    directions = _directions(database)
    current = set(regions)
    series = _series(database, directions, current)
    if since is None:
        firsts = [
            database.query(f"SELECT min(period) FROM {each}") for each in ("watched", "totals")
        ]
        since = min((first for ((first,),) in firsts if first is not None), default=now)
        since = midnight(date.fromtimestamp(since)) if by == "day" else _start_of_hour(since)
    periods = range(period_of(since), int(min(now + 1, until or now + 1)), PERIOD_SECONDS)
    for start, group in groupby(periods, lambda period: _label(period, by)):
        own = list(group)
        elapsed = max(1, min(now, own[-1] + PERIOD_SECONDS) - own[0])
        counts, seconds = (
            dict(database.query(_SUMS.format(table), own[0], own[-1]))
            for table in ("totals", "watched")
        )
        for (camera, kind, name), (watched_id, by_direction) in series.items():
            is_recorded = watched_id in seconds or any(
                number in counts for classes in by_direction.values() for _, number in classes
            )
            if not is_recorded and (camera, kind, name) not in current:
                continue
            share = min(1.0, seconds.get(watched_id, 0) / elapsed)
            nothing = [("", 0 if is_recorded else None)]
            for direction, classes in by_direction.items():
                found = [(category, counts[n]) for category, n in classes if n in counts]
                for category, count in found or nothing:
                    yield Row(start, camera, kind, name, direction, category, count, share)


def _series(
    database: Database, directions: Mapping[Region, Sequence[str]], current: Set[Region]
) -> Dict[Region, Tuple[Optional[int], Dict[str, List[Tuple[str, int]]]]]:
    """Return each region's id in `watched`, and by direction its classes with their ids."""
    watched_ids = {}
    classes: Dict[Region, Dict[str, List[Tuple[str, int]]]] = defaultdict(lambda: defaultdict(list))
    for row in database.query("SELECT * FROM series ORDER BY class"):
        number, region, direction, category = row[0], row[1:4], row[4], row[5]
        if direction:
            classes[region][direction].append((category, number))
        else:
            watched_ids[region] = number
    series = {}
    for region in sorted({*current, *watched_ids, *classes}):
        own = sorted({*directions.get(region, ()), *classes[region]}) or [""]
        series[region] = (watched_ids.get(region), {each: classes[region][each] for each in own})
    return series


def _directions(database: Database) -> Dict[Region, Sequence[str]]:
    """Return the directions of each region that the cameras had when they were last watched."""
    directions: Dict[Region, Sequence[str]] = {}
    for camera, saved in database.cameras().items():
        counts = saved["counts"]
        directions.update(
            {(camera, "line", name): list(ways) for name, ways in counts["lines"].items()}
        )
        directions.update({(camera, "zone", name): ["entered"] for name in counts["zones"]})
    return directions


def _local(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc).astimezone()


def _start_of_hour(seconds: float) -> float:
    return _local(seconds).replace(minute=0, second=0, microsecond=0).timestamp()


def _label(period: int, by: str) -> str:
    """Name a period's hour or day. The offset tells apart the hour that repeats in autumn."""
    if by == "day":
        return date.fromtimestamp(period).isoformat()
    return _local(period).replace(minute=0).isoformat(timespec="minutes")

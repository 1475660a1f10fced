"""Gathering, while a video is watched, what a person needs in order to check its counts by eye.

Memory is bounded however long the video is: the limits below say how much the report shows.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgewise.reporting.charts import MAX_LINES, Chart, line_chart
from edgewise.reporting.drawing import encode_jpeg
from edgewise.reporting.terminal import Table
from edgewise.runner.imaging import fit_inside, size_of
from edgewise.runner.imaging.drawing import Canvas
from edgewise.runner.tracking import Counter
from edgewise.runner.tracking.regions import WAIT_SECONDS, Event, Line
from edgewise.runner.tracking.trail import Box, Point, anchor_point
from edgewise.runner.video import Watcher
from edgewise.runner.video.painter import describe_tally, draw_regions
from edgewise.runner.video.steps import Seen, Step
from edgewise.runner.video.watched import Watched

MAX_SOURCES = 12  # only this many sources have pictures, and any others have only their counts
MAX_THUMBNAILS = 200  # in the whole report
MAX_PATHS = 200  # for each source
_MAX_POINTS = 300  # in a path or a chart's line, which is thinned when it has more
_OVERVIEW_SIZE = (960, 720)
_THUMBNAIL_SIDE = 160
_CONTEXT = 1.7  # a thumbnail's side, in its box's longer side
_JPEG_QUALITY = 80
_WHITE = (255, 255, 255)


class _Series:
    """A growing list of points, which drops every second point whenever it gets too long."""

    def __init__(self) -> None:
        self._kept: list[Point] = []
        self._added = 0
        self._step = 1

    def add(self, point: Point) -> None:
        self._last = point
        if not self._added % self._step:
            self._kept.append(point)
        self._added += 1
        if len(self._kept) > _MAX_POINTS:
            self._kept, self._step = self._kept[::2], 2 * self._step

    def points(self) -> np.ndarray:
        return np.array([*self._kept, self._last])


class _Closest(NamedTuple):
    """The moment at which a track was nearest to a line."""

    distance: float
    seconds: float
    thumbnail: np.ndarray


class Crossing(NamedTuple):
    """A counted crossing, as the report shows it."""

    seconds: float
    group: str  # the line and the direction
    caption: str
    jpeg: bytes


@dataclass
class _Gathered:
    """What is kept of one source."""

    overview: np.ndarray | None = None
    most_objects: int = -1  # in the overview's frame
    paths: dict[int, tuple[int, _Series]] = field(default_factory=dict)  # label and path, by track
    series: dict[str, _Series] = field(default_factory=lambda: defaultdict(_Series))
    closest: dict[tuple[int, str], _Closest] = field(default_factory=dict)  # by track and line
    last_seen: dict[tuple[int, str], float] = field(default_factory=dict)  # seconds, by the same
    crossings: list[Crossing] = field(default_factory=list)


class CountingEvidence:
    """Give `observe` every step of a watcher, and then pass `content` to the report."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._gathered = [_Gathered() for _ in watcher.sources[:MAX_SOURCES]]
        self._thumbnails = 0

    def observe(self, step: Step) -> None:
        """Take what the report needs from a step, whose frame must not be drawn on yet."""
        if step.source >= MAX_SOURCES:
            return
        kept, counter = self._gathered[step.source], self._watcher.watched[step.source].counter
        if isinstance(step, Seen):
            if len(step.detections) > kept.most_objects:
                kept.most_objects = len(step.detections)
                size = size_of(step.frame)
                size = min(size, fit_inside(size, _OVERVIEW_SIZE))
                kept.overview = cv2.resize(step.frame, size, interpolation=cv2.INTER_AREA)
            if step.detections.track_ids is not None:
                self._follow_tracks(kept, counter, step)
            for name, value in _running_counts(counter, step):
                kept.series[name].add((step.seconds, value))
        elif counter.regions and kept.series:
            seconds = next(iter(kept.series.values())).points()[-1, 0]
            for name, value in _running_counts(counter, None):
                kept.series[name].add((seconds, value))
        for event in step.events:
            if event["event"] == "crossed":
                self._add_crossing(kept, event)

    def content(self) -> dict[str, Any]:
        """Return the values that templates/tasks.jinja shows for `infer`."""
        sections = [
            self._section(watched, kept)
            for watched, kept in zip(self._watcher.watched, self._gathered, strict=False)
            if kept.overview is not None
        ]
        return {
            "counts": _counts_table(self._watcher),
            "sections": sections,
            "sources_left_out": len(self._watcher.sources) - len(self._gathered),
            "max_paths": MAX_PATHS,
            "label_notes": self._watcher.warnings,
        }

    def _follow_tracks(self, kept: _Gathered, counter: Counter, seen: Seen) -> None:
        found, size = seen.detections, size_of(seen.frame)
        assert found.track_ids is not None
        scale = counter.scale_from(size)
        rows = zip(
            found.track_ids.tolist(), found.labels.tolist(), found.boxes.tolist(), strict=True
        )
        for track_id, label, box in rows:
            x, y = anchor_point(box, counter.anchor)
            if track_id in kept.paths or len(kept.paths) < MAX_PATHS:
                path = kept.paths[track_id][1] if track_id in kept.paths else _Series()
                path.add((x / size[0], y / size[1]))
                kept.paths[track_id] = (label, path)
            for line in counter.lines if self._thumbnails < MAX_THUMBNAILS else ():
                key, distance = (track_id, line.name), abs(line.locate(scale * (x, y))[0])
                kept.last_seen[key] = seen.seconds
                closest = kept.closest.get(key)
                # Far from the line, a new picture is only taken when the distance has halved.
                if not closest or distance < closest.distance / (1 + (distance > max(box[2:]))):
                    picture = _thumbnail(seen.frame, box, label, line, counter)
                    kept.closest[key] = _Closest(distance, seen.seconds, picture)
        forget_before = seen.seconds - WAIT_SECONDS - self._watcher.max_lost_seconds
        for key in [key for key, seconds in kept.last_seen.items() if seconds < forget_before]:
            del kept.last_seen[key]
            kept.closest.pop(key, None)

    def _add_crossing(self, kept: _Gathered, event: Event) -> None:
        closest = kept.closest.pop((event["track_id"], event["line"]), None)
        if closest and self._thumbnails < MAX_THUMBNAILS:
            self._thumbnails += 1
            caption = f"{_clock(closest.seconds)} {event['category']} #{event['track_id']}"
            if event.get("speed") is not None:
                caption += f", {event['speed']:.1f} m/s"
            group = f"{event['line']}, {event['direction']}"
            kept.crossings.append(
                Crossing(closest.seconds, group, caption, _jpeg(closest.thumbnail))
            )

    def _section(self, watched: Watched, kept: _Gathered) -> dict[str, Any]:
        assert kept.overview is not None
        canvas = Canvas(kept.overview, "bgr")
        for label, path in kept.paths.values():
            points = (path.points() * size_of(kept.overview)).round().astype(np.int32)
            cv2.polylines(kept.overview, [points], False, canvas.colour(label), 2, cv2.LINE_AA)
            cv2.circle(kept.overview, points[-1].tolist(), 5, canvas.colour(label), -1, cv2.LINE_AA)
        draw_regions(canvas, watched.counter)
        groups: dict[str, list[Crossing]] = defaultdict(list)
        for crossing in sorted(kept.crossings, key=lambda each: (each.group, each.seconds)):
            groups[crossing.group].append(crossing)
        tallies = [each for line in watched.counter.lines for each in line.crossings.values()]
        return {
            "name": watched.source.name,
            "overview": _jpeg(kept.overview),
            "has_paths": bool(kept.paths),
            "charts": list(_charts(kept.series, watched.counter)),
            "crossings": groups,
            "crossings_left_out": sum(each.total() for each in tallies) - len(kept.crossings),
        }


def _running_counts(counter: Counter, seen: Seen | None) -> Iterator[tuple[str, int]]:
    """Yield each line's totals. With a frame, also yield the objects in each zone and in view."""
    for line in counter.lines:
        for direction, tally in line.crossings.items():
            yield f"{line.name}, {direction}", tally.total()
    if seen:
        for zone in counter.zones:
            yield f"in {zone.name}", len(zone.visits)
        yield "in view", len(seen.detections)


def _charts(series: dict[str, _Series], counter: Counter) -> Iterator[Chart]:
    totals = dict(_running_counts(counter, None))
    for title, is_total in (("Crossings so far", True), ("Objects", False)):
        names = [name for name in series if (name in totals) == is_total][:MAX_LINES]
        if names:
            lines = {name: tuple(series[name].points().T) for name in names}
            yield line_chart(title, "seconds", lines, counts=True)


def _counts_table(watcher: Watcher) -> Table:
    rows = []
    for counts in watcher.counts()["sources"] if watcher.is_tracking else ():
        own = {"all tracks": counts["tracks"]}
        for name, crossings in counts["lines"].items():
            own |= {f"{name}, {way}": by_class for way, by_class in crossings.items()}
        for name, zone in counts["zones"].items():
            own[f"{name}, visits"] = {key: each["visits"] for key, each in zone["dwell"].items()}
        rows += [[counts["source"], what, describe_tally(tally)] for what, tally in own.items()]
    return Table(["source", "what", "count"], rows, text_columns=3)


def _thumbnail(frame: np.ndarray, box: Box, label: int, line: Line, counter: Counter) -> np.ndarray:
    """Return a square BGR crop around a box, with the box, its anchor point and the line drawn."""
    zoom = _THUMBNAIL_SIDE / (_CONTEXT * max(*box[2:], 1))
    shift = _THUMBNAIL_SIDE / 2 - zoom * np.array(anchor_point(box, "centre"))
    matrix = np.column_stack([zoom * np.eye(2), shift])
    picture = cv2.warpAffine(frame, matrix, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    ends = line.points / counter.scale_from(size_of(frame))
    points = [*ends, box[:2], np.add(box[:2], box[2:]), anchor_point(box, counter.anchor)]
    start, end, corner, opposite, anchor = (zoom * np.array(points) + shift).astype(int).tolist()
    colour = Canvas(picture, "bgr").colour(label)
    cv2.line(picture, start, end, _WHITE, 1, cv2.LINE_AA)
    cv2.rectangle(picture, corner, opposite, colour, 1)
    cv2.circle(picture, anchor, 3, colour, cv2.FILLED, cv2.LINE_AA)
    return picture


def _jpeg(bgr: np.ndarray) -> bytes:
    return encode_jpeg(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), _JPEG_QUALITY)


def _clock(seconds: float) -> str:
    """Return a time as a player shows it, such as 1:05.2."""
    minutes, tenths = divmod(math.floor(10 * seconds + 0.5), 600)
    start = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{start}:{tenths / 10:04.1f}"

"""Lines that count the tracks crossing them, and zones that time the tracks inside them.

A track's anchor point has to move clear of a line or of a zone's edge before the track can count
there again, so a box that jitters is counted once.
"""

import math
from collections import Counter as Tally
from collections import defaultdict
from typing import Any, Dict, Iterator, List, Mapping, Optional, Set, Tuple

import cv2
import numpy as np

from .. import RunnerError
from ..imaging import Size
from ..postprocess.boxes import pairwise_iou, xywh_to_xyxy
from .coordinates import are_fractions, as_points
from .trail import Box, Point, Trail, anchor_point, other_anchor

Event = Dict[str, Any]  # docs/video.md lists the fields

WAIT_SECONDS = 10.0  # how long a line waits for an object that was lost on it
_CLEARANCE = 0.3  # how far a point must be from a line or a zone, in the box's shorter side
_SAME_PLACE_IOU = 0.3
_UNITS = "in the frame's pixels or as fractions of the frame"


def _clearance(trail: Trail) -> float:
    return _CLEARANCE * min(trail.box[2:])


class Region:
    """What a line and a zone share.

    Attributes:
        points: Its (n, 2) corners. Fractions of the frame become pixels in `place`.
        has_counted: Whether any track has crossed the line or entered the zone.
        evidence: Why nothing has been counted, as the number of tracks with each of these facts.
            "met": its box touched the region. "below": its box went through the region while its
            anchor point was lower in the picture. "other": the other anchor would have counted it.
    """

    kind = ""

    def __init__(self, name: str, coordinates: Any, remedy: str) -> None:
        self.name = name
        self.subject = f"The {self.kind} {name}"
        self.points = as_points(coordinates, 2, self.subject, remedy)
        self.is_in_fractions = are_fractions(self.points, self.subject)
        self.has_counted = False
        self.evidence: Tally[str] = Tally()
        self._facts: Dict[int, Set[str]] = {}  # of each live track, as far as `evidence` has them

    def place(self, size: Size) -> None:
        """Fit the region to frames of this size. Call this only once."""
        if self.is_in_fractions:
            self.points = self.points * size
        self._measure()

    def meets(self, box: Box) -> bool:
        """Return whether any part of the region lies within a box."""
        rectangle = tuple(round(value) for value in box)
        corners = [tuple(point) for point in self.points.round().astype(int).tolist()]
        sides = zip(corners, corners[1:] + corners[:1])
        return any(cv2.clipLine(rectangle, start, end)[0] for start, end in sides)

    def note_uncounted(self, trail: Trail) -> None:
        """Record a box's place, in case it has to be explained why the region counts nothing."""
        facts = self._facts.setdefault(trail.track_id, set())
        other = trail.inside(anchor_point(trail.box, other_anchor(trail.anchor)))
        new = set(self._passage(trail, other)) - facts
        if "met" not in facts and self.meets(trail.box):
            new.add("met")
        if new:
            facts |= new
            self.evidence.update(new)

    def forget(self, track_id: int) -> None:
        """Drop what `note_uncounted` keeps about a track that has ended."""
        self._facts.pop(track_id, None)

    def _is_below(self, trail: Trail) -> bool:
        return bool(trail.inner[1] > self.points[:, 1].max())

    def _measure(self) -> None:
        raise NotImplementedError

    def _passage(self, trail: Trail, other: Point) -> Iterator[str]:
        """Yield "below" and "other" if they now hold for a track whose other anchor is `other`."""
        raise NotImplementedError


class _Position:
    """Where one track is relative to one line, in pixels from the line's start."""

    def __init__(self, across: float, along: float) -> None:
        self.across = self.first_across = across  # the signed distance from the line
        self.along = along
        self.side = across > 0  # the side that the track is counted as being on
        self.was_clear = False  # whether the track has ever been clear of the line
        self.passed_within = False  # whether it last changed sides between the line's two ends

    @property
    def is_past(self) -> bool:
        """Whether the track has passed the line without being counted yet."""
        return self.passed_within and self.side != (self.across > 0)


class Line(Region):
    """A line segment from (x1, y1) to (x2, y2) that counts the tracks crossing it.

    Attributes:
        crossings: The counts by direction and class. The directions are "up" and "down" if the
            line is closer to horizontal, and otherwise "left" and "right".
    """

    kind = "line"

    def __init__(self, name: str, coordinates: Any) -> None:
        remedy = f"Give x1,y1,x2,y2 of two different points, {_UNITS}."
        super().__init__(name, coordinates, remedy)
        if len(self.points) != 2 or (self.points[0] == self.points[1]).all():
            raise RunnerError(f"{self.subject} is {list(coordinates)!r:.80}. {remedy}")
        self._positions: Dict[int, _Position] = {}
        self._other_positions: Dict[int, _Position] = {}  # of each track's other anchor point
        self._tallies: Dict[str, Tally[str]] = defaultdict(Tally)  # for all four directions
        self._waiting: List[Tuple[Trail, _Position]] = []  # the tracks that were lost on the line
        self._measure()

    def restore(self, crossings: Mapping[str, Mapping[str, int]]) -> None:
        """Add the crossings of an earlier run."""
        for direction, by_class in crossings.items():
            self._tallies[direction].update(by_class)

    def locate(self, point: Point) -> Tuple[float, float]:
        """Return a point's signed distance from the line, and its distance along the line."""
        x, y = point[0] - self._start[0], point[1] - self._start[1]
        return x * self.normal[0] + y * self.normal[1], x * self._unit[0] + y * self._unit[1]

    def begin(self, trail: Trail) -> _Position:
        """Record where a track starts. It may carry on from a track that was lost in that place."""
        across, along = self.locate(trail.point)[0], self.locate(trail.inner)[1]
        position = self._take_over(trail) or _Position(across, along)
        position.was_clear = position.was_clear or abs(across) > _clearance(trail)
        self._positions[trail.track_id] = position
        return position

    def update(self, trail: Trail) -> Optional[Event]:
        """Record a track's place, and return a `crossed` event once it is well past the line."""
        position = self._positions.get(trail.track_id) or self.begin(trail)
        self._move(position, self.locate(trail.point)[0], self.locate(trail.inner)[1])
        if abs(position.across) <= _clearance(trail):
            return None
        position.was_clear = True
        return self._settle(position, trail)

    def came_from(self, trail: Trail, outside: Point, first: Point) -> Optional[Event]:
        """Continue a track's path backwards, from its `first` point to one outside the frame."""
        position = self._positions[trail.track_id]
        approach = _Position(*self.locate(outside))
        self._move(approach, position.first_across, self.locate(first)[1])
        if not approach.is_past or position.side != (position.first_across > 0):
            return None
        position.side = approach.side
        position.passed_within = position.was_clear = True
        return self.update(trail)

    def end(self, trail: Trail, outside: Optional[Point]) -> Optional[Event]:
        """End a track, which left the frame for the point `outside` if that is given.

        A track that ends just past the line is counted. If it stood still, that is put off until
        `release`, as it may only be hidden. A new track in the same place carries on from it.
        """
        position = self._positions.pop(trail.track_id)
        self._other_positions.pop(trail.track_id, None)
        last = anchor_point(trail.box, trail.anchor)  # the smoothed point lags behind this one
        self._move(position, self.locate(last)[0], position.along)
        if outside:
            self._move(position, *self.locate(outside))
        elif abs(position.across) <= _clearance(trail):
            self._waiting.append((trail, position))
            if trail.is_still():
                return None
        return self._settle(position, trail) if position.was_clear else None

    def release(self, seconds: float) -> List[Tuple[Trail, Event]]:
        """Stop waiting for the tracks that were lost long before `seconds`, and count them."""
        released = []
        while self._waiting and self._waiting[0][0].seconds + WAIT_SECONDS < seconds:
            trail, position = self._waiting.pop(0)
            event = self._settle(position, trail) if position.was_clear else None
            if event:
                released.append((trail, event))
        return released

    def _measure(self) -> None:
        self._start, end = self.points.tolist()
        x, y = end[0] - self._start[0], end[1] - self._start[1]
        self._length = math.hypot(x, y)
        self._unit = (x / self._length, y / self._length)
        is_horizontal = abs(x) >= abs(y)
        sign = math.copysign(1 / self._length, x if is_horizontal else -y)
        self.normal = (-sign * y, sign * x)  # always points down or right
        self.directions = ("up", "down") if is_horizontal else ("left", "right")
        self.crossings = {each: self._tallies[each] for each in self.directions}

    def _passage(self, trail: Trail, other: Point) -> Iterator[str]:
        across, along = self.locate(other)
        position = self._other_positions.setdefault(trail.track_id, _Position(across, along))
        self._move(position, across, along)
        if abs(across) <= _clearance(trail):
            return
        if position.was_clear and position.side != (across > 0):
            if position.passed_within:
                yield "other"
            # A box can go through an upright line although its centre passes beyond an end.
            is_upright = self.directions[0] == "left"
            has_met = "met" in self._facts[trail.track_id]
            went_through = position.passed_within or (is_upright and has_met)
            if went_through and self._is_below(trail):
                yield "below"
        position.side, position.was_clear = across > 0, True

    def _take_over(self, trail: Trail) -> Optional[_Position]:
        """Return the position of a waiting track that was lost where this new one starts."""
        if not self._waiting:
            return None
        boxes = xywh_to_xyxy(np.array([trail.box, *(lost.box for lost, _ in self._waiting)]))
        overlaps = pairwise_iou(boxes[:1], boxes[1:])[0]
        if overlaps.max() < _SAME_PLACE_IOU:
            return None
        return self._waiting.pop(int(overlaps.argmax()))[1]

    def _move(self, position: _Position, across: float, along: float) -> None:
        if (across > 0) != (position.across > 0):
            share = position.across / (position.across - across)
            where = position.along + share * (along - position.along)
            position.passed_within = 0 <= where <= self._length
        position.across, position.along = across, along

    def _settle(self, position: _Position, trail: Trail) -> Optional[Event]:
        """Take the track to be on the side where it now is, and count it if it crossed to there."""
        has_crossed = position.is_past
        position.side, position.passed_within = position.across > 0, False
        if not has_crossed:
            return None
        direction = self.directions[position.side]
        self.crossings[direction][trail.category] += 1
        self.has_counted = True
        return {"event": "crossed", "line": self.name, "direction": direction}


class Zone(Region):
    """A polygon, or the rectangle between two corners, that times the tracks inside it.

    Attributes:
        visits: For each track that is inside, the seconds at which it entered and at which it was
            last seen inside. A hidden track stays inside until it ends.
    """

    kind = "zone"

    def __init__(self, name: str, coordinates: Any) -> None:
        remedy = f"Give x,y of two opposite corners, or of three or more, {_UNITS}."
        super().__init__(name, coordinates, remedy)
        if len(self.points) == 2:
            (left, top), (right, bottom) = self.points
            self.points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        self._measure()
        if not cv2.contourArea(cv2.convexHull(self._contour)):
            raise RunnerError(f"{self.subject} has no area. {remedy}")
        self.visits: Dict[int, Tuple[float, float]] = {}
        self.peak_occupancy = 0
        # For each class: the number of finished visits, their total seconds, and the longest.
        self._dwell: Dict[str, Tuple[int, float, float]] = {}

    def meets(self, box: Box) -> bool:
        return self._contains(anchor_point(box, "centre")) or super().meets(box)

    def update(self, trail: Trail) -> Optional[Event]:
        """Record a track's new place. Return an event if the track has entered or left the zone."""
        point = trail.inside(anchor_point(trail.box, trail.anchor))
        depth = cv2.pointPolygonTest(self._contour, point, True)
        visit = self.visits.get(trail.track_id)
        if depth >= 0:
            self.visits[trail.track_id] = (visit[0] if visit else trail.seconds, trail.seconds)
            self.has_counted = True
            return None if visit else self._event("entered")
        return self.end(trail) if -depth > _clearance(trail) else None

    def end(self, trail: Trail, outside: Optional[Point] = None) -> Optional[Event]:
        """End a track's visit and return a `left` event, or return None if it was not inside."""
        if trail.track_id not in self.visits:
            return None
        entered, last_seen = self.visits.pop(trail.track_id)
        seconds = last_seen - entered
        count, total, longest = self._dwell.get(trail.category, (0, 0.0, 0.0))
        self._dwell[trail.category] = (count + 1, total + seconds, max(longest, seconds))
        return dict(self._event("left"), dwell_seconds=round(seconds, 3))

    def restore(self, counts: Mapping[str, Any]) -> None:
        """Start from the finished visits and the peak of an earlier run."""
        self.peak_occupancy = counts["peak_occupancy"]
        for category, each in counts["dwell"].items():
            total = each["visits"] * each["mean_seconds"]
            self._dwell[category] = (each["visits"], total, each["max_seconds"])

    def dwell(self) -> Dict[str, Dict[str, float]]:
        """Return each class's number of finished visits, and their mean and longest seconds."""
        return {
            category: {
                "visits": count,
                "mean_seconds": round(total / count, 3),
                "max_seconds": round(longest, 3),
            }
            for category, (count, total, longest) in self._dwell.items()
        }

    def _measure(self) -> None:
        self._contour = self.points.astype(np.float32)

    def _contains(self, point: Point) -> bool:
        return cv2.pointPolygonTest(self._contour, point, False) >= 0

    def _passage(self, trail: Trail, other: Point) -> Iterator[str]:
        if self._contains(other):
            yield "other"
        facts, (_, top, _, height) = self._facts[trail.track_id], trail.box
        is_open = "met" in facts and "below" not in facts
        if is_open and self._is_below(trail) and self.meets((other[0], top, 1, height)):
            yield "below"  # the box's upright axis meets the zone

    def _event(self, kind: str) -> Event:
        return {"event": kind, "zone": self.name, "occupancy": len(self.visits)}

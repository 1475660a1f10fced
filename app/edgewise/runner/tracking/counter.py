"""Counting the tracks of one video by class: in total, across lines and inside zones."""

import math
from collections import Counter as Tally
from typing import Any, Dict, Iterable, Iterator, List, Mapping, Optional, Sequence, Union

import numpy as np

from .. import InputError, RunnerError
from ..defaults import DEFAULT_ANCHOR
from ..imaging import Size
from ..postprocess.detections import Detections
from .ground import Ground
from .regions import Event, Line, Zone
from .tracker import Beginnings
from .trail import ANCHORS, Box, Trail, other_anchor

Regions = Mapping[str, Sequence[Any]]  # the coordinates of each line or zone, by name

_LONGEST_STEP_SECONDS = 0.3  # an unseen object is assumed to keep moving for at most this long
_ANCHOR_WORDS = {"bottom": "bottom centre", "centre": "centre"}


class Counter:
    """Counts the tracks of one video. Its memory does not grow with the video's length.

    Coordinates are in the pixels of the first frame, or are fractions of the frame if they all lie
    between 0 and 1. They follow the frame if its size changes.

    Args:
        names: The class name of each label.
        lines: Each line's [x1, y1, x2, y2], by name.
        zones: Each zone's [x, y, x, y, ...] by name: two opposite corners, or a polygon.
        anchor: The point of a box that counts: "bottom" for its bottom centre, or "centre".
        ground: Four or more [x, y, X, Y] points, from the frame to metres on the ground. With
            them, a `crossed` event has a `speed` in metres a second.

    Attributes:
        size: The first frame's width and height, in whose pixels the regions' points are.

    Example:
        >>> counter = Counter(["car"], lines={"gate": [0.5, 0, 0.5, 1]})
        >>> counter.counts()["lines"]
        {'gate': {'left': {}, 'right': {}}}
    """

    def __init__(
        self,
        names: Sequence[str],
        lines: Optional[Regions] = None,
        zones: Optional[Regions] = None,
        anchor: str = DEFAULT_ANCHOR,
        ground: Optional[Sequence[Any]] = None,
    ) -> None:
        if anchor not in ANCHORS:
            raise RunnerError(f"anchor={anchor} is unknown. Give {' or '.join(ANCHORS)}.")
        self._names = names
        self.anchor = anchor
        self.lines = [Line(name, points) for name, points in (lines or {}).items()]
        self.zones = [Zone(name, points) for name, points in (zones or {}).items()]
        self.regions: List[Union[Line, Zone]] = [*self.lines, *self.zones]
        self.ground = None if ground is None else Ground(ground)
        if self.ground and not self.lines:
            raise RunnerError(
                "The ground only gives the speed at a line. Add a line to measure at."
            )
        self.size: Optional[Size] = None
        self._trails: Dict[int, Trail] = {}  # of each live track, by track id
        self._ended: Tally[str] = Tally()  # the number of ended tracks of each class
        self._final_occupancy: Dict[str, Dict[str, int]] = {}  # by zone, once the video has ended
        self._first_seconds: Optional[float] = None
        self._seconds = 0.0
        self._interval = 0.0  # the seconds between the last two frames, at most the longest step

    def place(self, size: Size) -> None:
        """Fit the regions to the first frame. Raise InputError if one lies outside the frame."""
        self.size = width, height = size
        if self.ground:
            self.ground.place(size)
        for region in self.regions:
            region.place(size)
            is_on_edge = (region.points.min(0) >= size).any() or (region.points.max(0) <= 0).any()
            if is_on_edge or not region.meets((0, 0, width + 1, height + 1)):
                raise InputError(
                    f"{region.subject} lies outside the {width} x {height} frame, so it could "
                    "count nothing. Give points inside the frame, best as fractions of it."
                )

    def update(
        self,
        tracked: Detections,
        seconds: float,
        ended: Iterable[int] = (),
        frame_size: Optional[Size] = None,
        began: Optional[Beginnings] = None,
    ) -> List[Event]:
        """Count one frame's tracks, and return the crossings, entries and exits that happened.

        Args:
            tracked: The result of `Tracker.update`.
            seconds: The frame's time.
            ended: The ids of the tracks that ended in this frame, from `Tracker.ended`.
            frame_size: The frame's width and height. It is needed for fractions, and for a line
                near the frame's edge.
            began: `Tracker.began`. With it, a track's path starts at its very first detection.
        """
        assert tracked.track_ids is not None, "these detections are not from a Tracker"
        if frame_size and not self.size:
            self.place(frame_size)
        scale: Any = 1
        if frame_size and frame_size != self.size:
            scale = np.tile(self.scale_from(frame_size), 2)
        if not self.size and any(each.is_in_fractions for each in self.placed):
            raise RunnerError("Fractions of the frame need its size. Give update a frame_size.")
        if self._first_seconds is None:
            self._first_seconds = self._seconds = seconds
        self._interval = min(seconds - self._seconds, _LONGEST_STEP_SECONDS)
        self._seconds = seconds

        events = [event for track_id in ended for event in self._end(track_id)]
        events += self._release(seconds)
        boxes = (tracked.boxes * scale).tolist()
        for track_id, label, box in zip(tracked.track_ids.tolist(), tracked.labels.tolist(), boxes):
            trail = self._trails.get(track_id)
            if trail is None:
                age, first = (began or {}).get(track_id, (0, box))
                trail = self._begin(track_id, np.multiply(first, scale).tolist(), age)
            trail.category = self._names[label]
            if self.regions:
                trail.add(box, seconds)
                events += self._follow(trail)
        for zone in self.zones:
            zone.peak_occupancy = max(zone.peak_occupancy, len(zone.visits))
        return events

    def finish(self) -> List[Event]:
        """End every track and return the events. `counts` keeps each zone's last occupancy."""
        self._final_occupancy = {zone.name: self._occupancy(zone) for zone in self.zones}
        return self.interrupt()

    def restore(self, counts: Mapping[str, Any]) -> None:
        """Go on from the `counts` of an earlier run, for the lines and zones of the same names."""
        self._ended.update(counts["tracks"])
        for line in self.lines:
            line.restore(counts["lines"].get(line.name, {}))
        for zone in self.zones:
            if zone.name in counts["zones"]:
                zone.restore(counts["zones"][zone.name])

    def interrupt(self) -> List[Event]:
        """End every track, as when a camera fails, and return the events. Counting may go on."""
        events = [event for track_id in list(self._trails) for event in self._end(track_id)]
        self._first_seconds = None
        return events + self._release(math.inf)

    def counts(self) -> Dict[str, Any]:
        """Return the `tracks`, `lines` and `zones` entries of counts.json."""
        lines = {
            line.name: {direction: dict(tally) for direction, tally in line.crossings.items()}
            for line in self.lines
        }
        zones = {
            zone.name: {
                "occupancy": self._occupancy(zone),
                "peak_occupancy": zone.peak_occupancy,
                "dwell": zone.dwell(),
            }
            for zone in self.zones
        }
        tracks = dict(self._ended + Tally(trail.category for trail in self._trails.values()))
        return {"tracks": tracks, "lines": lines, "zones": zones}

    def advice(self, least_objects: int = 1) -> Dict[str, str]:
        """Explain each region that has counted nothing, though enough boxes have passed over it."""
        other = other_anchor(self.anchor)
        advice = {}
        for region in self.regions:
            met, below, by_other = (region.evidence[fact] for fact in ("met", "below", "other"))
            if region.has_counted or met < least_objects:
                continue
            verb = "cross" if region.kind == "line" else "enter"
            remedy = f"Move or enlarge the {region.kind}, so that those points {verb} it."
            if self.anchor == "bottom" and 2 * below >= met:
                remedy = (
                    f"For {below:,} of the boxes, that point passed below the {region.kind}. Move "
                    f"or extend the {region.kind} downwards, so that it lies on the floor where "
                    "the feet or wheels pass."
                )
            if by_other:
                remedy += (
                    f" Or count by the {_ANCHOR_WORDS[other]}, with task.anchor={other} or "
                    f"--anchor {other}, which would have counted {by_other:,}."
                )
            advice[region.subject] = (
                f"{region.subject} counted nothing, although {met:,} of the tracked "
                f"boxes passed over it. A box counts by its {_ANCHOR_WORDS[self.anchor]}, and no "
                f"such point was seen to {verb} the {region.kind}. {remedy}"
            )
        return advice

    @property
    def placed(self) -> List[Union[Line, Zone, Ground]]:
        """Everything that has coordinates in the frame."""
        return [*self.regions, *([self.ground] if self.ground else [])]

    def scale_from(self, frame_size: Size) -> np.ndarray:
        """Return the (2,) factors from a frame's pixels to those of the regions' points."""
        return np.divide(self.size or frame_size, frame_size)

    def _begin(self, track_id: int, first: Box, age: float) -> Trail:
        """Start the trail of a track whose `first` box was detected `age` seconds ago."""
        assert self._first_seconds is not None
        began = self._seconds - age
        may_enter = began > self._first_seconds + 1e-6  # or else it was there from the start
        trail = self._trails[track_id] = Trail(track_id, self.anchor, self.size, may_enter)
        if age and self.lines:
            trail.add(first, began)
            for line in self.lines:
                line.begin(trail)
        return trail

    def _follow(self, trail: Trail) -> Iterator[Event]:
        changes = [region.update(trail) for region in self.regions]
        entry = trail.entry(self._interval) if self.lines else None
        if entry:
            changes += [line.came_from(trail, *entry) for line in self.lines]
        for region in self.regions:
            if not region.has_counted:
                region.note_uncounted(trail)
        return (self._event(trail, change) for change in changes if change)

    def _occupancy(self, zone: Zone) -> Dict[str, int]:
        inside = Tally(self._trails[track_id].category for track_id in zone.visits)
        return dict(Tally(self._final_occupancy.get(zone.name)) + inside)

    def _end(self, track_id: int) -> List[Event]:
        trail = self._trails.pop(track_id, None)
        if trail is None:
            return []
        self._ended[trail.category] += 1
        is_lost = bool(self.lines) and trail.seconds < self._seconds
        outside = trail.exit(self._interval) if is_lost else None
        changes = []
        for region in self.regions:
            region.forget(track_id)
            changes.append(region.end(trail, outside))
        return [self._event(trail, change) for change in changes if change]

    def _release(self, seconds: float) -> List[Event]:
        return [self._event(*each) for line in self.lines for each in line.release(seconds)]

    def _event(self, trail: Trail, change: Event) -> Event:
        """Add the time and the track's details to an event that a line or a zone reported."""
        event = {"event": change["event"], "seconds": round(self._seconds, 3)}
        event.update(track_id=trail.track_id, category=trail.category, **change)
        if self.ground and change["event"] == "crossed":
            footprints = dict(trail.footprints())
            event["speed"] = self.ground.speed(list(footprints), list(footprints.values()))
        return event

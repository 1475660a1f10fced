"""One tracked object's recent boxes, and what they tell about how it moves.

A box stops at the frame's edge, and the object is lost before all of it has left. Its anchor point
therefore never reaches a line near that edge. A `Trail` recognises an object that came in or went
out through an edge, so that its path can be continued to there.
"""

import math
from collections import deque
from typing import Deque, Dict, Iterator, Optional, Sequence, Tuple

from ..imaging import Size

Box = Sequence[float]  # xywh, in pixels
Point = Tuple[float, float]

ANCHORS = {"bottom": 1.0, "centre": 0.5}  # how far down its box each kind of anchor point is

_KEPT_SECONDS = 1.0
_MOTION_SECONDS = 0.35  # the time over which a velocity is measured
_STILL_SPEED = 0.4  # in the box's shorter side a second
_SMOOTHING_SECONDS = 0.08
_EDGE_MARGIN = 0.01  # a box within this share of the frame from an edge may be clipped by it
_MAX_VISIBLE = 0.75  # an object of which less than this share is in the frame is passing its edge
_ENTRY_SECONDS = 0.5  # a new track is checked for this long, and then while it touches an edge
_EDGES = ((0, False), (0, True), (1, False), (1, True))  # an axis, and whether it is its far end


def other_anchor(anchor: str) -> str:
    """Return the name of the kind of anchor point that `anchor` is not."""
    return next(each for each in ANCHORS if each != anchor)


def anchor_point(box: Box, anchor: str) -> Point:
    """Return the point by which a box is counted."""
    return box[0] + box[2] / 2, box[1] + box[3] * ANCHORS[anchor]


class Trail:
    """The last second of one track, in frames of `size`, which is None if that is unknown.

    Attributes:
        point: The anchor point, smoothed over a few frames.
        inner: That point, moved just inside the frame's edges. A line or zone that was drawn
            nearly to an edge then still meets an object whose box is clipped there.
    """

    def __init__(self, track_id: int, anchor: str, size: Optional[Size], may_enter: bool) -> None:
        self.track_id = track_id
        self.anchor = anchor
        self.category = ""
        self._size = size
        self._may_enter = may_enter and size is not None
        self._recent: Deque[Tuple[float, Box]] = deque()
        self._whole: Dict[Tuple[int, bool], Box] = {}  # the least clipped box at each edge

    def add(self, box: Box, seconds: float) -> None:
        """Record the track's box in a new frame."""
        x, y = anchor_point(box, self.anchor)
        if self._recent:
            kept = math.exp(min(0, self.seconds - seconds) / _SMOOTHING_SECONDS)
            x, y = x + kept * (self.point[0] - x), y + kept * (self.point[1] - y)
        else:
            self._first = (seconds, box)
        self.box = box
        self.seconds: float = seconds
        self.point: Point = (x, y)
        self.inner = self.inside(self.point)
        self._recent.append((seconds, box))
        while len(self._recent) > 2 and self._recent[0][0] < seconds - _KEPT_SECONDS:
            self._recent.popleft()
        for edge in _EDGES if self._size else ():
            whole, side = self._whole.get(edge), 2 + edge[0]
            if whole is None or box[side] > whole[side] or not self._touches(box, edge):
                self._whole[edge] = box

    def is_still(self) -> bool:
        """Return whether the object was standing when it was last seen."""
        (seconds, box), shorter = self._earlier(), min(self.box[2:])
        (x, y), (old_x, old_y) = (anchor_point(each, "centre") for each in (self.box, box))
        return math.hypot(x - old_x, y - old_y) < _STILL_SPEED * shorter * (self.seconds - seconds)

    def footprints(self) -> Iterator[Tuple[float, Point]]:
        """Yield the time and the bottom centre of each recent box whose bottom is not clipped."""
        for seconds, box in self._recent:
            edges = [edge for edge in _EDGES if edge != (1, False)] if self._size else []
            if not any(self._touches(box, edge) for edge in edges):
                yield seconds, anchor_point(box, "bottom")

    def entry(self, interval: float) -> Optional[Tuple[Point, Point]]:
        """Return where the object came from outside the frame, and where it was first seen.

        The result is None until the object has clearly come in through an edge, and again after
        that has been reported. `interval` is the seconds between two frames.
        """
        if not self._may_enter:
            return None
        began, first = self._first
        for edge in _EDGES:
            if self._passes(edge, first, self.box, -interval):
                self._may_enter = False
                start = self.inside(anchor_point(first, self.anchor))
                return self._beyond(edge, start), start
        if self.seconds > began + _ENTRY_SECONDS:
            self._may_enter = any(self._touches(self.box, edge) for edge in _EDGES)
        return None

    def exit(self, interval: float) -> Optional[Point]:
        """Return the point outside the frame to which an object that is now lost went, if any."""
        for edge, whole in self._whole.items():
            if self._passes(edge, self.box, whole, interval):
                return self._beyond(edge, self.inner)
        return None

    def _passes(self, edge: Tuple[int, bool], box: Box, whole: Box, ahead: float) -> bool:
        """Return whether an object of the size `whole` is well through an edge, `ahead` seconds
        after it was at `box`."""
        axis = edge[0]
        seconds, earlier = self._earlier()
        moved = self._reach(self.box, edge) - self._reach(earlier, edge)
        reach = self._reach(box, edge) + min(0, ahead * moved / (self.seconds - seconds or 1))
        # An object that is further away is smaller along both axes, and a clipped one along one.
        extent = whole[2 + axis] * min(1, box[3 - axis] / whole[3 - axis])
        return reach < _MAX_VISIBLE * extent

    def _earlier(self) -> Tuple[float, Box]:
        """Return the latest sighting that is old enough to measure motion, or else the oldest."""
        old_enough = [each for each in self._recent if each[0] <= self.seconds - _MOTION_SECONDS]
        return old_enough[-1] if old_enough else self._recent[0]

    def _reach(self, box: Box, edge: Tuple[int, bool]) -> float:
        """Return the distance from an edge of the frame to the side of the box furthest from it."""
        assert self._size
        axis, is_far = edge
        return self._size[axis] - box[axis] if is_far else box[axis] + box[2 + axis]

    def _touches(self, box: Box, edge: Tuple[int, bool]) -> bool:
        assert self._size
        axis = edge[0]
        return self._reach(box, edge) - box[2 + axis] <= _EDGE_MARGIN * self._size[axis]

    def _beyond(self, edge: Tuple[int, bool], point: Point) -> Point:
        assert self._size
        axis, is_far = edge
        outside = self._size[axis] + 1 if is_far else -1
        return (point[0], outside) if axis else (outside, point[1])

    def inside(self, point: Point) -> Point:
        """Move a point just inside the frame's edges, as for `inner`."""
        if not self._size:
            return point
        width, height = self._size
        x = min(max(point[0], _EDGE_MARGIN * width), (1 - _EDGE_MARGIN) * width)
        return x, min(max(point[1], _EDGE_MARGIN * height), (1 - _EDGE_MARGIN) * height)

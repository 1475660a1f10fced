"""Multi-object tracking by detection.

The tracker uses ByteTrack's second pass for low-confidence detections (Zhang et al., 2022), and
OC-SORT's recovery from a track's last observation (Cao et al., 2023). All times are in seconds.
"""

import math
from typing import Dict, List, Optional, Sequence, Tuple, Union

import numpy as np

from .. import RunnerError
from ..defaults import MAX_LOST_SECONDS
from ..postprocess.boxes import box_areas, pairwise_iou
from ..postprocess.detections import CLASS, Detections
from ..postprocess.limits import FAINT_SCORE, by_label
from .assignment import assign
from .kalman import BoxFilters

Beginnings = Dict[int, Tuple[float, Sequence[float]]]  # see `Tracker.began`

_DEFAULT_THRESHOLD = 0.5  # for detections that come from no model
_MIN_IOU = 0.2
_MIN_FAINT_IOU = 0.4
_MIN_RECOVERY_IOU = 0.5  # with less, a newcomer takes the id of an object that just left that spot
_MAX_DISTANCE, _MAX_LOST_DISTANCE = 3.0, 2.0  # standard deviations
# Two boxes that overlap little are only one object if their heights are alike.
_CLEAR_IOU = 0.5
_MIN_HEIGHT_RATIO, _MIN_LOST_HEIGHT_RATIO = 0.7, 0.85
_MAX_SIZE_RATIO = 2.0  # between the areas of two boxes that are matched by distance
_OTHER_CLASS_GAIN = 0.7  # scales the gain of a detection whose class differs from the track's
_DUPLICATE_IOU = 0.7  # boxes of two classes that overlap this much show the same object
_POSSIBLE_DUPLICATE_IOU = 0.4  # a new box that overlaps another class's this much may be one too
_PROBATION_SECONDS = 0.5  # such a box only gets an id after this long without being a duplicate
_FADING_SECONDS = 3.0  # an unseen track's gain falls by a factor of e in this time
_RECENT_SECONDS = 0.2  # a track is not yet lost after a gap this long
_NEAR_FRAMES = 3  # a track may be matched by distance, or wait for its id, over this many frames
_CONFIRM_SECONDS = 0.03  # a new object gets an id after being seen this long, or in the first frame


class _Track:
    """One tracked object. Its label is the class with the greatest sum of confidences so far."""

    def __init__(self, box: np.ndarray, label: int, score: float, seconds: float) -> None:
        self.id = 0  # 0 until the track is confirmed
        self.label = label
        self.first = (seconds, box)
        self.jumped_at = -math.inf  # when it was last matched by distance, which confirms nothing
        self.confirm_at = seconds + _CONFIRM_SECONDS
        self.apart_at = seconds  # when it was last seen without duplicating an older track
        self._votes: Dict[int, float] = {}
        self.observe(box, label, score, seconds)

    def jump(self, seconds: float) -> None:
        """Record a match by distance. After two in a row, the first was to some other object."""
        if self.jumped_at == self.last_seen:
            self.first = (self.last_seen, self.last_box)
        self.jumped_at = seconds

    def observe(self, box: np.ndarray, label: int, score: float, seconds: float) -> None:
        self.last_box = box
        self.last_seen = seconds
        self._votes[label] = self._votes.get(label, 0) + score
        if self._votes[label] > self._votes[self.label]:
            self.label = label


class Tracker:
    """Follows the objects in one video. Give it detections down to a confidence of 0.1.

    Args:
        fps: How many times `update` is called for each second of the video.
        threshold: The confidence needed to start a track: one number, or one for each class. The
            default is the detections' own `thresholds`, or 0.5 if they have none.
        max_lost_seconds: How long a hidden object keeps its track id.

    Attributes:
        ended: The ids of the tracks that ended in the last `update`.
        began: For each track that got its id in the last `update`, how many seconds earlier it was
            first detected, and that first box as xywh.
    """

    def __init__(
        self,
        fps: float = 30,
        threshold: Union[float, Sequence[float], np.ndarray, None] = None,
        max_lost_seconds: float = MAX_LOST_SECONDS,
    ) -> None:
        if not 0 < fps < math.inf:
            raise RunnerError(f"fps={fps} is not allowed. It must be above 0.")
        self._interval = 1 / fps
        self._thresholds = threshold
        self._max_lost_seconds = max(max_lost_seconds, 1.5 * self._interval)
        self._tracks: List[_Track] = []
        self._filters = BoxFilters()  # one row for each track
        self._seconds: Optional[float] = None
        self._last_id = 0
        self.ended: List[int] = []
        self.began: Beginnings = {}

    def update(self, detections: Detections, seconds: Optional[float] = None) -> Detections:
        """Match the next frame's detections to the tracks, and start and end tracks as needed.

        Args:
            detections: The frame's detections. Call this even for a frame that has none.
            seconds: The frame's time. The default is 1 / fps after the previous frame.

        Returns:
            The detections that belong to a track, with (n,) `track_ids` that count from 1. Each
            detection takes the class with the highest total confidence over its track so far.
        """
        if detections.kind == CLASS:
            raise RunnerError("A classifier finds no boxes to track. Use a detector.")
        is_first_frame = self._seconds is None
        if self._seconds is None:
            before = now = seconds or 0.0
        else:
            before = self._seconds
            now = before + self._interval if seconds is None else max(seconds, before)
        self._seconds = now
        elapsed = now - before
        is_after_pause = elapsed > self._max_lost_seconds
        if is_after_pause:
            elapsed = self._resume(before, now)
        # A track seen in the previous frame always counts as recent, however slow the model is.
        recent_since = now - max(_RECENT_SECONDS, elapsed) - 1e-6
        near_since = min(recent_since, now - _NEAR_FRAMES * elapsed - 1e-6)
        self._drop_tracks(now, near_since)
        self.began = {}
        self._filters.predict(elapsed)

        boxes = detections.xyxy.astype(float)
        usable = np.isfinite(boxes).all(1) & (detections.boxes[:, 2:] > 0).all(1)
        choices = (self._thresholds, detections.thresholds, _DEFAULT_THRESHOLD)
        thresholds = next(each for each in choices if each is not None)
        confident = usable & (detections.scores >= by_label(thresholds, detections.labels))
        faint = usable & ~confident & (detections.scores >= FAINT_SCORE)  # may continue a track

        if is_after_pause:  # a box in another place is then another object
            near_since = math.inf
        track_of = self._match(detections, boxes, confident, faint, now, recent_since, near_since)
        matched = np.flatnonzero(track_of >= 0)
        self._filters.correct(track_of[matched], boxes[matched])
        unseen = np.ones(len(self._tracks), bool)
        unseen[track_of[matched]] = False
        self._filters.hold_sizes(unseen)
        labels = detections.labels.tolist()
        scores = detections.scores.tolist()
        for row in matched.tolist():
            self._tracks[track_of[row]].observe(boxes[row], labels[row], scores[row], now)

        for row in np.flatnonzero(confident & (track_of < 0)).tolist():
            others = boxes[(track_of >= 0) & (detections.labels != labels[row])]
            overlap = pairwise_iou(boxes[row : row + 1], others).max() if len(others) else 0
            if overlap < _DUPLICATE_IOU:
                track = _Track(boxes[row], labels[row], scores[row], now)
                if overlap >= _POSSIBLE_DUPLICATE_IOU:
                    track.confirm_at = now + _PROBATION_SECONDS
                elif is_first_frame:
                    track.confirm_at = now
                track_of[row] = len(self._tracks)
                self._tracks.append(track)
                self._filters.add(boxes[row : row + 1])
        self._drop_duplicates(boxes, detections.labels, track_of, now)

        for row in np.flatnonzero(confident & (track_of >= 0)).tolist():
            track = self._tracks[track_of[row]]
            if not track.id and now >= track.confirm_at - 1e-6 and track.jumped_at < now:
                self._last_id += 1
                track.id = self._last_id
                began, (left, top, right, bottom) = track.first
                self.began[track.id] = (now - began, [left, top, right - left, bottom - top])
        return self._with_ids(detections, track_of)

    @property
    def is_idle(self) -> bool:
        """Whether there is no track at all, not even a hidden one or one that has no id yet."""
        return not self._tracks

    def forget(self) -> None:
        """Drop every track without reporting it in `ended`. Later tracks still get new ids."""
        self._tracks, self._filters, self._seconds = [], BoxFilters(), None

    def rescale(self, x_factor: float, y_factor: float) -> None:
        """Move every track to frames that are this many times as wide and as high as before."""
        factors = np.array([x_factor, y_factor] * 2)
        self._filters.rescale(factors)
        for track in self._tracks:
            track.last_box = track.last_box * factors
            track.first = (track.first[0], track.first[1] * factors)

    def _resume(self, before: float, now: float) -> float:
        """Treat a long pause between two frames as one short step, and return that step's seconds.

        Many cameras save no frames while nothing moves. An object that is in the same place after
        such a pause keeps its id, and its earlier motion is forgotten.
        """
        step = min(self._interval, _RECENT_SECONDS)
        for track in self._tracks:
            if track.last_seen == before:
                track.last_seen = track.apart_at = now - step
        self._filters.stop()
        return step

    def _drop_duplicates(
        self, boxes: np.ndarray, labels: np.ndarray, track_of: np.ndarray, now: float
    ) -> None:
        """End the younger of two tracks that follow one object, which NMS kept under two classes.

        A track that has no id ends at once. Another is given time, as two real objects may pass.
        """
        rows = np.flatnonzero(track_of >= 0)
        is_duplicate = np.zeros(len(rows), bool)
        if len(set(labels[rows].tolist())) > 1:
            is_older = track_of[rows] < track_of[rows, None]
            is_same = pairwise_iou(boxes[rows], boxes[rows]) >= _DUPLICATE_IOU
            is_duplicate = (is_same & is_older & (labels[rows] != labels[rows, None])).any(1)
        for row, duplicates in zip(rows.tolist(), is_duplicate.tolist()):
            track = self._tracks[track_of[row]]
            if not duplicates:
                track.apart_at = now
            elif not track.id or now - track.apart_at > _PROBATION_SECONDS:
                track.last_seen = -math.inf  # the next update drops it
                track_of[row] = -1

    def _drop_tracks(self, now: float, near_since: float) -> None:
        lost_since = now - self._max_lost_seconds - 1e-6
        alive = [
            track.last_seen >= (lost_since if track.id else max(lost_since, near_since))
            for track in self._tracks
        ]
        self.ended = [track.id for track, kept in zip(self._tracks, alive) if track.id and not kept]
        if not all(alive):
            self._tracks = [track for track, kept in zip(self._tracks, alive) if kept]
            self._filters.keep(np.array(alive))

    def _match(
        self,
        detections: Detections,
        boxes: np.ndarray,
        confident: np.ndarray,
        faint: np.ndarray,
        now: float,
        recent_since: float,
        near_since: float,
    ) -> np.ndarray:
        """Return the index of each detection's track, or -1 for a detection that matches none."""
        track_of = np.full(len(boxes), -1)
        if not self._tracks or not len(boxes):
            return track_of
        confirmed = np.array([track.id > 0 for track in self._tracks])
        last_seen = np.array([track.last_seen for track in self._tracks])
        recent = last_seen >= recent_since
        labels = np.array([track.label for track in self._tracks])
        same_class = labels[:, None] == detections.labels
        predicted = self._filters.boxes
        iou = pairwise_iou(predicted, boxes)
        weighted = iou * detections.scores * np.where(same_class, 1, _OTHER_CLASS_GAIN)
        heights = (predicted[:, 3:] - predicted[:, 1:2], detections.boxes[:, 3])
        height_ratio = np.minimum(*heights) / np.maximum(*heights)
        weighted *= (height_ratio > _MIN_HEIGHT_RATIO) | (iou >= _CLEAR_IOU)
        weighted *= np.exp((last_seen[:, None] - now) / _FADING_SECONDS)

        def by_prediction(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            least = np.where(confident, _MIN_IOU, _MIN_FAINT_IOU)
            return (weighted * (iou >= least))[rows][:, columns]

        def by_last_observation(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            last_boxes = np.array([self._tracks[row].last_box for row in rows])
            overlap = pairwise_iou(last_boxes, boxes[columns])
            return overlap * (overlap >= _MIN_RECOVERY_IOU) * same_class[rows][:, columns]

        def by_distance(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            is_lost = (confirmed & ~recent)[rows, None]
            ratios = box_areas(predicted[rows])[:, None] / box_areas(boxes[columns])
            alike = (ratios < _MAX_SIZE_RATIO) & (ratios > 1 / _MAX_SIZE_RATIO)
            least = np.where(is_lost, _MIN_LOST_HEIGHT_RATIO, _MIN_HEIGHT_RATIO)
            alike &= same_class[rows][:, columns]
            alike &= height_ratio[rows][:, columns] > least
            most = np.where(is_lost, _MAX_LOST_DISTANCE, _MAX_DISTANCE)
            return (most - self._filters.distances(rows, boxes[columns])) * alike

        # Each pass pairs up the tracks and detections that the earlier passes left unmatched.
        passes = [
            (confirmed, confident, by_prediction),
            (confirmed & recent, faint, by_prediction),
            (confirmed, confident, by_last_observation),  # for an object that stopped while hidden
            (~confirmed, confident, by_prediction),
            (last_seen >= near_since, confident, by_distance),  # for one that moves far in a frame
        ]
        unmatched = np.ones(len(self._tracks), bool)
        for tracks, candidates, gains in passes:
            (rows,) = (tracks & unmatched).nonzero()
            (columns,) = (candidates & (track_of < 0)).nonzero()
            if len(rows) and len(columns):
                paired_rows, paired_columns = assign(gains(rows, columns))
                track_of[columns[paired_columns]] = rows[paired_rows]
                unmatched[rows[paired_rows]] = False
                for row in rows[paired_rows].tolist() if gains is by_distance else ():
                    self._tracks[row].jump(now)
        return track_of

    def _with_ids(self, detections: Detections, track_of: np.ndarray) -> Detections:
        rows = [row for row, at in enumerate(track_of.tolist()) if at >= 0 and self._tracks[at].id]
        tracks = [self._tracks[track_of[row]] for row in rows]
        tracked = detections.take(np.array(rows, np.int64))
        tracked.labels[:] = [track.label for track in tracks]
        tracked.track_ids = np.array([track.id for track in tracks], np.int64)
        tracked.thresholds = 0  # a faint detection counts too, if it continues a track
        return tracked

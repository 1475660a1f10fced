"""Judging whether a camera's pictures can be counted on: ok, down, frozen, dark or moved."""

import time
import zlib
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Optional

import cv2
import numpy as np

DOWN_SECONDS = 5  # without a frame
_START_SECONDS = 15  # that a camera has for its first frame before it is said to be down
_DARK_SECONDS, _MOVED_SECONDS = 5, 10  # for which a fault must last
_SAMPLE_SECONDS = 0.5
_SAMPLE_SIZE = (160, 96)
_VISIBLE_CHANGE = 10  # grey levels
_REMEMBERED_FRAMES = 2000  # more than lie between two key frames
# A picture is dark if this share of it is below a grey level. The rest may be a clock or a caption.
_DARK_SHARE, _DARK_LEVEL, _LIT_LEVEL = 0.98, 20, 28
_CELL = 16  # the side in pixels of the squares of a sample that are compared
_CELLS_SHAPE = (_SAMPLE_SIZE[0] * _SAMPLE_SIZE[1] // _CELL**2, _CELL**2)  # squares, and pixels
_MIN_DETAIL = 0.015  # the deviation of a square's edges, as a share of the brightness around them
_MIN_CELLS = 12  # with detail that stays still, of 60; with fewer, the view cannot be judged
_MIN_CORRELATION = 0.5
_MOVED_SHARE, _SAME_SHARE = 0.15, 0.5  # the share of those squares that match the known view
_LEARNING_RATE = 0.01  # of the known view in each sample, so that it follows the daylight
_SAVE_SECONDS = 300

EXPLANATIONS = {
    "down": "It gives no frames.",
    "frozen": "It repeats one picture. Restart the camera.",
    "dark": "Its picture is black. Check the lens and the lighting.",
    "moved": "Its view has changed, so its lines may be misplaced. Turn it back, or redraw them.",
}


class Health:
    """The state of one live camera. All times are seconds on one clock.

    Args:
        view_file: Where the known view is kept, so that a restart does not accept a moved camera.
            Deleting the file accepts the present view.

    Attributes:
        state: "starting" until there is a frame or the time for one has passed, and then a state.
    """

    def __init__(self, now: float, frozen_seconds: float, view_file: Optional[Path] = None) -> None:
        self.state = "starting"
        self._started_at = now
        self._frozen_seconds = frozen_seconds
        self._view = _KnownView(view_file)
        self._checksums: OrderedDict[int, None] = OrderedDict()
        self._seen_at: Optional[float] = None
        self._sampled_at = -np.inf
        # When the camera last gave a new picture, a lit one, and one that was not a changed view.
        self._new_at = self._lit_at = self._unmoved_at = now
        self._new_since = now  # when the present run of new pictures began
        self._frozen_sample: Optional[np.ndarray] = None
        self._is_moved = False

    def add(self, frame: np.ndarray, now: float, has_objects: bool) -> None:
        """Examine a BGR frame. One in which the model found objects is never dark."""
        if self.state in ("starting", "down"):
            self._new_at = self._lit_at = self._unmoved_at = now
            self._frozen_sample = None
        self._seen_at = now
        # A sensor's noise makes each picture new, at least at each key frame of a quiet scene.
        # A frozen picture that is encoded again decodes to the same few frames, over and over.
        step = max(1, len(frame) // 90)
        checksum = zlib.crc32(frame[::step, ::step, 1].tobytes())
        if checksum not in self._checksums:
            if now - self._new_at >= self._frozen_seconds / 2:
                self._new_since = now
            self._new_at = now
            self._checksums[checksum] = None
            if len(self._checksums) > _REMEMBERED_FRAMES:
                self._checksums.popitem(last=False)
        if now - self._sampled_at < _SAMPLE_SECONDS:
            return
        self._sampled_at = now
        grey = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
        sample = cv2.resize(grey, _SAMPLE_SIZE, interpolation=cv2.INTER_AREA)
        self._judge_frozen(sample, now)
        level = _LIT_LEVEL if self.state == "dark" else _DARK_LEVEL
        if has_objects or (sample < level).mean() < _DARK_SHARE:
            self._lit_at = now
        is_same = self._view.matches(sample)
        if is_same is not False:
            self._unmoved_at = now
        if is_same or now - self._unmoved_at >= _MOVED_SECONDS:
            self._is_moved = not is_same

    def judge(self, now: float, read_at: Optional[float]) -> str:
        """Update and return `state`. `read_at` is when the source last gave a frame, if ever."""
        if read_at is None or self._seen_at is None:
            self.state = "down" if now - self._started_at > _START_SECONDS else "starting"
        elif now - read_at > DOWN_SECONDS:
            self.state = "down"
        elif self._sampled_at - self._lit_at >= _DARK_SECONDS:
            self.state = "dark"
        elif self._frozen_sample is not None:
            self.state = "frozen"
        else:
            self.state = "moved" if self._is_moved else "ok"
        return self.state

    def _judge_frozen(self, sample: np.ndarray, now: float) -> None:
        """Start or end the frozen state. One new frame does not end it, as encoders add noise."""
        if now - self._new_at >= self._frozen_seconds:
            self._frozen_sample = sample
        elif self._frozen_sample is not None:
            has_changed = cv2.norm(sample, self._frozen_sample, cv2.NORM_INF) >= _VISIBLE_CHANGE
            if has_changed or self._new_at - self._new_since >= self._frozen_seconds / 2:
                self._frozen_sample = None


class _KnownView:
    """The edges of the scene that a camera should see, which change little with the light."""

    def __init__(self, file: Optional[Path]) -> None:
        self._file = file
        self._edges: Optional[np.ndarray] = None
        self._previous: Optional[np.ndarray] = None
        self._saved_at = -np.inf
        self._is_on_disk = False
        with suppress(OSError, ValueError):
            stored = np.frombuffer(file.read_bytes() if file else b"", np.float32)
            self._edges = stored.reshape(_CELLS_SHAPE).copy()
            self._is_on_disk = True

    def matches(self, sample: np.ndarray) -> Optional[bool]:
        """Return whether a grey sample shows the known view, or None if that cannot be told.

        Only the squares whose detail is the same as in the previous sample are compared, which
        leaves out passing objects and the noise of a dim picture.
        """
        edges, previous = _edges_by_cell(sample), self._previous
        self._previous = edges
        if previous is None:
            return None
        is_still = (edges.std(1) > _MIN_DETAIL) & (
            _correlations(edges, previous) > _MIN_CORRELATION
        )
        if is_still.sum() < _MIN_CELLS:
            return None
        if self._edges is None or (self._is_on_disk and self._file and not self._file.exists()):
            self._edges, self._saved_at, self._is_on_disk = edges.copy(), -np.inf, False
        share = (np.abs(_correlations(edges, self._edges)) > _MIN_CORRELATION)[is_still].mean()
        if share < _MOVED_SHARE:
            return False
        self._edges[is_still] += _LEARNING_RATE * (edges - self._edges)[is_still]
        self._save(self._edges)
        return True if share >= _SAME_SHARE else None

    def _save(self, edges: np.ndarray) -> None:
        if self._file and time.monotonic() >= self._saved_at + _SAVE_SECONDS:
            self._saved_at = time.monotonic()
            with suppress(OSError):  # the database reports a full disk
                self._file.parent.mkdir(exist_ok=True)
                staging = self._file.with_suffix(".partial")
                staging.write_bytes(edges.tobytes())
                staging.replace(self._file)
                self._is_on_disk = True


def _edges_by_cell(sample: np.ndarray) -> np.ndarray:
    """Return float32 (squares, pixels): the sample's detail, relative to the light around it."""
    fine, coarse = (cv2.GaussianBlur(sample.astype(np.float32), (0, 0), each) for each in (1, 3))
    edges = (fine - coarse) / (coarse + 10)
    squares = edges.reshape(len(edges) // _CELL, _CELL, -1, _CELL).swapaxes(1, 2)
    return squares.reshape(_CELLS_SHAPE)


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = (each - each.mean(1, keepdims=True) for each in (first, second))
    return (first * second).mean(1) / (first.std(1) * second.std(1) + 1e-9)

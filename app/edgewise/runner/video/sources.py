"""Reading frames from video files, folders of frames, cameras, streams and GStreamer pipelines."""

import hashlib
import math
import os
import re
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Union

import cv2
import numpy as np

from .. import RunnerError
from ..imaging.headers import MAX_PIXELS
from ..manifest import file_hash
from ..redaction import redact
from .containers import Index, read_index
from .frame_folder import FrameFolder, list_frames
from .guard import GuardedCapture
from .hardware import TO_OPENCV, csi_pipeline, has_decoder_for, has_gstreamer, rtsp_pipeline
from .silence import SILENT_OPENCV
from .timeline import Loss, Timeline

# An http:// URL that ends in one of these is a download, and any other URL is a live stream.
DOWNLOAD_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg")
TIMEOUT_SECONDS = 10  # how long a stream may be silent; OpenCV before 4.5.4 always waits 30
DEFAULT_FPS = 25.0  # for a source that states no frame rate

_MAX_FPS = 999  # a higher value is the rate of a clock, as in a browser's recording
_MIN_SHARE_READ = 0.9  # of a download's length, which OpenCV only estimates
_MAX_STUCK_READERS = 8
_MAX_FAILURES = 3000  # errors in a row that a file may recover from
_MAX_STREAM_FAILURES, _RETRY_SECONDS = 100, 1.0  # the same for a URL or a camera
# Before 4.5, OpenCV neither turns a video nor gives its timestamps.
_IS_OLD_OPENCV = not hasattr(cv2, "CAP_PROP_ORIENTATION_AUTO")
_CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,3})")
_CAMERA_LINKS = "/dev/v4l/"  # these only exist while their camera is plugged in
_CSI = re.compile(r"csi(?:://)?([0-9]?)(?:\?([0-9]+)x([0-9]+)(?:@([0-9]+))?)?")
_STREAM = re.compile(r"(rtsps?|rtmps?|https?|udp|tcp|srt|rtp)://", re.IGNORECASE)
_PIPELINE = re.compile(r"\w*src\b.*!|.* ! ", re.DOTALL)


class Frame(NamedTuple):
    """One decoded frame of a source."""

    number: int  # from 0, counting the frames that were skipped, dropped or lost
    seconds: float  # since the start of a file, or since a live source's first frame
    pixels: np.ndarray  # BGR uint8 (height, width, 3), upright
    read_at: float  # the value of time.monotonic() when the frame was decoded
    times: Dict[str, float]  # the seconds that each stage has spent on this frame


class Source:
    """A video, a folder of frames, a camera, a stream or a pipeline. Creating one opens nothing.

    Args:
        text: The source as the user wrote it. docs/video.md lists the forms.
        name: The name for results and messages. The default is `text` with any secret masked.
        fetch: For a stored file, returns its local path. It is called when the file is opened, so
            a remote file is not downloaded until its turn comes.
        images: For a stored folder of frames, a function for each frame that returns its file.

    Attributes:
        is_file: Whether the source is a path, as opposed to a camera, a URL or a pipeline.
        is_live: Whether the source has no end and produces frames even when none is being read.
        given_fps: The frame rate that the user gave, for a recording that has no timestamps.
        value_range: The values of black and white in a folder of 16-bit or float frames.
        first_frame: The number of the frame at which `frames` starts, to skip part of a recording.
        fps: The mean frame rate. It is 0 until the source has been opened.
        length: The number of frames that a recording claims to have, or 0 if that is unknown.
        frames_read: The number of frames passed so far, including those skipped or lost.
        reconnections: How many times a live source has been opened again after giving frames.
        read_at: The value of time.monotonic() when a live source last gave a frame.
        problem: Why a live source last had to be opened again.
    """

    def __init__(
        self,
        text: Union[str, int, "os.PathLike[str]"],
        name: str = "",
        fetch: Optional[Callable[[], Path]] = None,
        images: Sequence[Callable[[], bytes]] = (),
    ) -> None:
        text = str(text)
        self.name = name or redact(text)
        self.has_password = redact(text) != text
        self.is_file = False
        self.is_live = True
        self.given_fps: Optional[float] = None
        self.value_range: Optional[Sequence[float]] = None
        self.first_frame = 0
        self.fps = 0.0
        self.length = 0
        self.frames_read = 0
        self.reconnections = 0
        self.read_at: Optional[float] = None
        self.problem = ""
        self._stuck: List[threading.Thread] = []
        self._fetch = fetch
        self._images = images
        self._index = Index()
        self._timeline = Timeline(self._index, DEFAULT_FPS)
        self._seconds = 0.0  # the time of the frame that was grabbed last
        self._first_read_at: Optional[float] = None
        self._target: Any = text  # what OpenCV is asked to open
        self._backend = cv2.CAP_FFMPEG
        self._has_decoder = False  # whether a Jetson's hardware may decode the stream
        camera = _camera_number(text) is not None or text.startswith(_CAMERA_LINKS)
        csi = _CSI.fullmatch(text)
        looks_live = camera or csi or _STREAM.match(text) or _PIPELINE.match(text)
        if fetch or images or not looks_live or os.path.isfile(text) or os.path.isdir(text):
            self.is_file = True
            self.is_live = False
            # The path is absolute so that FFmpeg cannot mistake its start for a protocol.
            self._target = os.path.abspath(os.path.expanduser(text))
        elif camera:
            self._backend = cv2.CAP_ANY
        elif csi:
            self._target = csi_pipeline(*csi.groups())
            self._backend = cv2.CAP_GSTREAMER
        elif _STREAM.match(text):
            is_download = text.partition("?")[0].lower().endswith(DOWNLOAD_SUFFIXES)
            self.is_live = not (is_download and text.lower().startswith("http"))
            self._has_decoder = has_decoder_for(text)
        else:
            self.is_live = "filesrc" not in text and "num-buffers" not in text
            self._target = text if "appsink" in text else f"{text} ! {TO_OPENCV}"
            self._backend = cv2.CAP_GSTREAMER

    @property
    def path(self) -> Optional[Path]:
        """The local file or folder that is read, or None for any other source."""
        return Path(self._target) if self.is_file and not self._fetch else None

    @property
    def losses(self) -> List[Loss]:
        """The runs of frames in a recording that could not be decoded."""
        return self._timeline.losses

    @property
    def has_guessed_times(self) -> bool:
        """Whether the frames of a recording were timed by a frame rate that nobody gave."""
        is_guessed = self._timeline.is_guessed and self._timeline.frames > 1
        return is_guessed and self.is_file and not self.given_fps

    @property
    def uses_gstreamer(self) -> bool:
        """Whether the source may be read through GStreamer."""
        return self._backend == cv2.CAP_GSTREAMER or self._has_decoder

    @property
    def needs_restart(self) -> bool:
        """Whether readers that hang have used up what only a new process can get back.

        One such reader keeps a local camera busy. Those of a stream only hold memory.
        """
        stuck = sum(thread.is_alive() for thread in self._stuck)
        return stuck >= (_MAX_STUCK_READERS if "://" in str(self._target) else 1)

    def check(self) -> None:
        """Raise RunnerError if the source is a missing file, or needs GStreamer and lacks it."""
        if self.path and not self._images:
            if os.path.isdir(self.path):
                self._images = [path.read_bytes for path in list_frames(self.path)]
            if not self._images and not os.path.isfile(self.path):
                raise RunnerError(
                    f"{self.name} is not a file, or a folder of frames. Give a video, a camera's "
                    "number, a stream's URL, csi://0 or a GStreamer pipeline."
                )
        if self._backend == cv2.CAP_GSTREAMER and not has_gstreamer():
            raise RunnerError(
                f"{self.name} needs GStreamer, which this OpenCV lacks. Uninstall pip's OpenCV, "
                "and use the one from JetPack or the system."
            )

    def fingerprint(self) -> str:
        """Return a digest that identifies a checked recording, or "" if the source is a camera.

        A file or a folder is identified by its content, so all of it is read. A download or a
        pipeline is identified by its text, without any user name and password.
        """
        if self.is_live or (not self.is_file and "num-buffers" in self._target):
            return ""
        try:
            if self.path and not self._images:
                return file_hash(self.path)
            digest = hashlib.sha256()
            for read in self._images:
                digest.update(read())
        except OSError as error:
            raise RunnerError(f"Cannot read {self.name}: {error.strerror}.") from None
        if not self.is_file:
            digest.update(os.fsencode(re.sub(r"//[^/]*@", "//", self._target)))
        return digest.hexdigest()

    @contextmanager
    def open(self) -> Iterator[None]:
        """Open the source for a `with` block in which to call `frames`, or raise RunnerError."""
        with ExitStack() as stack:
            if self.has_password:
                stack.enter_context(SILENT_OPENCV)
            if self._images:
                self._capture: Any = FrameFolder(self._images, self.value_range)
                self.fps = self.given_fps or DEFAULT_FPS
                self.length = len(self._images)
            elif not self._open_in_hardware(stack):
                self._open_video(stack, self._target, self._backend)
            self._timeline = Timeline(self._index, self.fps)
            if not self.is_live:
                self.frames_read = 0
            elif self.frames_read:
                self.reconnections += 1
            yield

    def frames(self, stride: int, stopping: Callable[[], bool] = lambda: False) -> Iterator[Frame]:
        """Yield every `stride`-th frame of the open source, until it ends or `stopping` is true.

        Raises RunnerError at the end of a recording that is cut off or badly damaged.
        """
        frame = self.frame_from(max(self.frames_read, self.first_frame), stopping)
        while frame:
            yield frame
            frame = self.frame_from(frame.number + stride, stopping)

    def frame_from(
        self, number: int, stopping: Callable[[], bool] = lambda: False
    ) -> Optional[Frame]:
        """Return the next frame whose number is at least `number`, or None as `frames` ends."""
        began = time.monotonic()
        while not stopping() and self._grab():
            if self.frames_read <= number:
                continue
            was_read, pixels = self._capture.retrieve()
            if was_read:
                return self._frame(_upright(_as_bgr(pixels), self._index.turn), began)
        if not self.is_live and not stopping():
            self._check_end()
        return None

    def _open_in_hardware(self, stack: ExitStack) -> bool:
        """Open a stream with a Jetson's decoder, and return whether that gave a frame.

        FFmpeg connects first to learn the codec, and raises RunnerError if the camera is down. So
        GStreamer never waits on such a camera, and an outage is not blamed on the decoder.
        """
        if not self._has_decoder:
            return False
        with ExitStack() as probe:
            self._open_video(probe, self._target, self._backend)
            pipeline = rtsp_pipeline(self._target, self._capture.get(cv2.CAP_PROP_FOURCC))
        if pipeline:
            with suppress(RunnerError), ExitStack() as attempt:
                self._open_video(attempt, pipeline, cv2.CAP_GSTREAMER)
                if self._capture.grab():
                    stack.enter_context(attempt.pop_all())
                    return True
        print(f"{self.name} is decoded in software: nvv4l2decoder cannot take it.", file=sys.stderr)
        return False

    def _open_video(self, stack: ExitStack, target: Any, backend: int) -> None:
        if self._fetch:
            target = str(self._fetch().absolute())
        if backend == cv2.CAP_ANY:  # a link may lead to another number after a replug
            target = _camera_number(target)
            if target is None:
                raise RunnerError(f"Cannot open {self.name}, as it is not plugged in.")
        timeouts: Any = []
        is_remote = backend == cv2.CAP_FFMPEG and not self.is_file
        if is_remote and hasattr(cv2, "CAP_PROP_READ_TIMEOUT_MSEC"):
            limit = 1000 * TIMEOUT_SECONDS
            timeouts = [
                [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, limit, cv2.CAP_PROP_READ_TIMEOUT_MSEC, limit]
            ]
        opener: Any = partial(cv2.VideoCapture, target, backend, *timeouts)
        if self.is_live:
            capture = self._capture = GuardedCapture(self.name)
            stack.callback(self._note_stuck_reader, capture.thread)
            stack.callback(capture.release)
            capture.open(opener)
        else:
            capture = self._capture = opener()
            stack.callback(capture.release)
        pixels = capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if not capture.isOpened() or pixels > MAX_PIXELS:
            raise RunnerError(
                f"Cannot decode the video {self.name}. Replace it, or convert it to MP4."
                if self.is_file
                else f"Cannot open {self.name}. Check its address, user name and password."
            )
        if self.is_file:
            self._index = read_index(target)
        if backend == cv2.CAP_FFMPEG and not _IS_OLD_OPENCV:
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0 if self._index.turn else 1)

        listed = self._index.seconds
        if len(listed) and listed[-1]:
            self.fps, self.length = (len(listed) - 1) / float(listed[-1]), len(listed)
            return
        fps, length = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        is_stated = 0 < fps <= _MAX_FPS
        self.length = int(length) if is_stated and 0 < length < math.inf else 0
        self.fps = fps if is_stated else DEFAULT_FPS
        if self.given_fps and not self.is_live:
            self.fps = self.given_fps

    def _note_stuck_reader(self, thread: threading.Thread) -> None:
        self._stuck = [each for each in (*self._stuck, thread) if each.is_alive()]

    def _grab(self) -> bool:
        """Decode the next frame, going on past damaged ones. Return False at the source's end."""
        limit = _MAX_FAILURES if self.is_file else _MAX_STREAM_FAILURES
        if _IS_OLD_OPENCV and not self._images:  # it skips damage by itself, and fails slowly
            limit = 1
        deadline = math.inf if self.is_file else time.monotonic() + _RETRY_SECONDS
        while not self._capture.grab():
            self._timeline.add_failure()
            limit -= 1
            if not limit or time.monotonic() > deadline:
                return False
        if self.is_live:
            self.frames_read += 1
            self.read_at = time.monotonic()
            return True
        has_timestamps = self._backend == cv2.CAP_FFMPEG and not (_IS_OLD_OPENCV or self._images)
        milliseconds = self._capture.get(cv2.CAP_PROP_POS_MSEC) if has_timestamps else 0
        self._seconds = self._timeline.add_frame(round(milliseconds / 1000, 6))
        self.frames_read = self._timeline.frames
        return True

    def _check_end(self) -> None:
        """Raise RunnerError unless the recording that has just ended was whole, or nearly so."""
        problem = self._timeline.finish(self.length if self._images else 0)
        if problem:
            raise RunnerError(
                f"{self.name} {problem}, so its results are incomplete. Get a whole copy of it."
            )
        is_download = not self.is_file and self._backend == cv2.CAP_FFMPEG
        if is_download and self._seconds * self.fps + 1 < _MIN_SHARE_READ * self.length:
            raise RunnerError(
                f"{self.name} ended after {self._seconds:.1f} of {self.length / self.fps:.1f} s. "
                "Download the file and give its path, so that it can be checked."
            )

    def _frame(self, pixels: np.ndarray, began: float) -> Frame:
        number, now = self.frames_read - 1, time.monotonic()
        if not self.is_live:
            return Frame(number, self._seconds, pixels, now, {"read": now - began})
        if self._first_read_at is None:
            self._first_read_at = now
        # A live source has no read time, because decoding cannot be told apart from waiting.
        return Frame(number, now - self._first_read_at, pixels, now, {})


def _camera_number(text: str) -> Optional[int]:
    """Return the number of a local camera, given as 0, /dev/video0 or a link to that."""
    found = _CAMERA.fullmatch(os.path.realpath(text) if text.startswith("/dev/") else text)
    return int(found.group(1)) if found else None


def _upright(pixels: np.ndarray, turn: Optional[Sequence[int]]) -> np.ndarray:
    """Turn and mirror a frame as a player would, by `Index.turn`."""
    a, b, c, d = turn or (1, 0, 0, 1)
    if not a:
        pixels = cv2.transpose(pixels)
    if a + c < 0:
        pixels = cv2.flip(pixels, 1)
    return cv2.flip(pixels, 0) if b + d < 0 else pixels


def _as_bgr(pixels: np.ndarray) -> np.ndarray:
    """Convert the grey or BGRA frames that a GStreamer pipeline may produce."""
    if pixels.ndim == 2:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    return cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR) if pixels.shape[2] == 4 else pixels

"""A video's frames as images, and drawn frames as a video."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edgewise.errors import InputError
from edgewise.runner.headers import MAX_PIXELS
from edgewise.structures import EncodedImage

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg")


class Video:
    def __init__(self, path: Path) -> None:
        self.path, self._capture = path, cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or 25
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)  # as its header says
        pixels = self._capture.get(cv2.CAP_PROP_FRAME_WIDTH) * self._capture.get(
            cv2.CAP_PROP_FRAME_HEIGHT
        )
        if not self._capture.isOpened() or pixels > MAX_PIXELS:
            raise InputError(
                f"Cannot decode the video {path.name}. Replace it, or convert it to MP4."
            )

    def frames(self) -> Iterator[EncodedImage]:
        """As JPEG, which is what any Predictor takes and an endpoint has room for."""
        try:
            for number in itertools.count():
                whole, pixels = self._capture.read()
                if not whole:
                    break
                data = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 97])[1].tobytes()
                yield EncodedImage(f"frame {number} of {self.path.name}", data)
        finally:
            self._capture.release()
        if number < max(0.9 * self.length, 1):  # a header's count is only an estimate
            raise InputError(
                f"{self.path.name} breaks off after {number} of {self.length} frames. Replace it."
            )


class VideoWriter:
    """The file only gets its name when it is closed."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path, self._rate, self._staging = path, rate, path.with_name(f".partial-{path.name}")
        self._writer: cv2.VideoWriter | None = None

    def add(self, picture: np.ndarray) -> None:
        if self._writer is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(
                str(self._staging.absolute()), codec, self._rate, picture.shape[1::-1]
            )
        self._writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        if self._writer:
            self._writer.release()
            self._staging.replace(self._path)

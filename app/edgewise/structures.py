"""The values that pass between data, models and predictors. None of them needs torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from edgewise.errors import InputError
from edgewise.masks import Masks, MosaicMasks
from edgewise.runner import RunnerError
from edgewise.runner.detections import Detections
from edgewise.runner.headers import read_header
from edgewise.runner.images import Size, resized_size

Id = int | str
PAD_VALUE = 114
DEFAULT_IMAGE_SIZE = 320
DEFAULT_THRESHOLD = 0.3
DEFAULT_SIGMA = 0.05
PERSON_SIGMAS = (0.026, *(
    sigma for sigma in (0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089) for _ in "lr"
))  # fmt: skip


@dataclass(frozen=True)
class Skeleton:
    """A class's keypoints. Positions count from 0."""

    names: tuple[str, ...]
    edges: tuple[tuple[int, int], ...]
    mirror: tuple[int, ...]  # which keypoint each one becomes in a mirror image
    sigmas: tuple[float, ...]  # COCO's tolerances

    @classmethod
    def numbered(cls, count: int) -> "Skeleton":
        """For keypoints that a file gives no names."""
        sigmas = PERSON_SIGMAS if count == len(PERSON_SIGMAS) else (DEFAULT_SIGMA,) * count
        return cls(tuple(map(str, range(count))), (), tuple(range(count)), sigmas)


@dataclass(frozen=True)
class Category:
    """A class under the user's own id. A label is a position in a list of these."""

    id: Id
    name: str
    skeleton: Skeleton | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ResizePolicy:
    """How an image becomes a model's input.

    `letterbox` keeps its shape, fits it in the canvas's top left, and pads. `stretch` fills the
    canvas. `shortest_side` scales that side to `shortest`, within the canvas, and does not pad.
    """

    width: int
    height: int
    resize: Literal["letterbox", "stretch", "shortest_side"] = "letterbox"
    shortest: int = 0

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def dynamic(self) -> bool:
        return self.resize == "shortest_side"

    def fit(self, size: Size) -> Size:
        return resized_size(size, vars(self))

    def canvas(self, size: Size) -> Size:
        """The input's size for one image."""
        return self.fit(size) if self.dynamic else self.size

    def describe(self) -> dict[str, Any]:
        """The policy as a bundle's manifest gives it."""
        return {**vars(self), "pad_value": PAD_VALUE, "channels": "RGB"}


@dataclass(frozen=True)
class Targets:
    """One training image's objects, on the canvas."""

    boxes: np.ndarray  # float32 (n, 4): left, top, right, bottom
    labels: np.ndarray  # int64 (n,)
    masks: Masks | MosaicMasks | None = None  # where the data has any
    bitmaps: np.ndarray | None = None  # uint8 (n, height, width): the masks, if they were asked for
    keypoints: np.ndarray | None = None  # float32 (n, k, 3): x, y, visibility; zeros where unseen


class EncodedImage(NamedTuple):
    name: str  # for messages
    data: bytes

    def size(self) -> Size:
        """Upright width and height, from the header."""
        try:
            return read_header(self.data).size
        except RunnerError as error:
            raise ImageError.undecodable(self.name, error) from None


class ImageError(InputError):
    """One image cannot be used."""

    @classmethod
    def undecodable(cls, name: str, cause: RunnerError) -> "ImageError":
        return cls(f"Cannot decode {name}: {cause}. Replace the file or remove it.")


class Predictor(Protocol):
    """A checkpoint, a bundle or an endpoint."""

    @property
    def categories(self) -> Sequence[Category]:
        """What the labels of its detections stand for."""

    @property
    def kinds(self) -> Sequence[str]:
        """What it predicts: `class`; or `bbox`, and perhaps `segm` and `keypoints`."""

    def predict(self, images: Sequence[EncodedImage]) -> list[Detections]:
        """Detections for each image, in its original, upright pixels."""

"""Augmentation as a plan: a pure function of (seed, epoch, index) that any loader can apply.

To add an augmentation:

1. Add its key to `AugmentConfig` in config/schema/root.py. `Augmentation` inherits the key. If the
   key is on by default, repeat it there with the value that turns it off.
2. Name its random numbers in `_Draws`, and use them in `Augmentation.plan`. An extra column changes
   all draws, and so the weights that a seed gives. To avoid that, draw from a separate stream.
3. If it only changes `size`, `offset`, `flip` or `colour`, every loader already applies it. A new
   field of `Plan` must be applied by `apply_plan` and by the loaders that use torch or DALI.
4. If it moves pixels, move the labels too, in `Plan.placement` and targets.py. A mirror image also
   swaps left and right keypoints, and two mirrors cancel out.

It is easier to add an augmentation that rotates or mixes finished samples, as mosaic does. Plan it
in `sampler.BatchPlan`, and apply it in the batch augmentation that all the loaders share.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from edgewise.config.schema.root import AugmentConfig
from edgewise.runner.imaging import Decoded, Size, resize, size_of
from edgewise.structures import PAD_VALUE, ResizePolicy
from edgewise.structures.masks import Placement

_LUMA = np.array([0.299, 0.587, 0.114])  # the weights of red, green and blue in grey
_MID_GREY = 128  # the value that a change of contrast leaves unchanged
_TINT_DAMPING = 5  # a tint is this many times weaker than the other colour jitters
_DRAWS_STREAM = 1  # keeps these numbers independent of the sampler's shuffle
# A key that the config leaves null starts at the first value and may grow to the second.
_AUTOMATIC = {"scale": (0.3, 0.7), "mosaic": (0.0, 0.5)}
EARLY_RAMP_EPOCHS = (0, 1)  # the `ramp_epochs` of a model that overfits early

Region = tuple[slice, slice]  # rows and columns
_NOWHERE: Region = (slice(0, 0), slice(0, 0))
_MOSTLY_UNSEEN = 8  # if under one pixel in this many is visible, only the visible part is resized
_HORIZONTALLY = 1  # for cv2.flip


@dataclass(frozen=True)
class Plan:
    """One image's transform: resize it to `size`, flip and recolour it, and put it at `offset`.

    Sizes are (width, height) in pixels. The offset is the (x, y) of the image's top left corner
    on the canvas, which is the model's input.
    """

    index: int  # of the image in its data set
    original: Size
    size: Size
    offset: tuple[int, int] = (0, 0)
    flip: bool = False  # horizontally
    colour: tuple[float, ...] | None = None  # a 3 x 4 matrix by rows, for (r, g, b, 1)
    detail: Size | None = None  # the smallest size that the image may be decoded at; None is full

    @property
    def placement(self) -> Placement:
        """The scale and shift from original to canvas coordinates, with 0 at a pixel's edge."""
        scale_x = self.size[0] / self.original[0]
        scale_y = self.size[1] / self.original[1]
        left, top = self.offset
        if self.flip:
            return -scale_x, scale_y, left + self.size[0], top
        return scale_x, scale_y, left, top

    def move(self, points: np.ndarray) -> np.ndarray:
        """Map (..., 2) points, as x and y, from original pixels to the canvas."""
        scale_x, scale_y, shift_x, shift_y = self.placement
        return points * np.array([scale_x, scale_y]) + np.array([shift_x, shift_y])

    def to_canvas(self, corners: np.ndarray) -> np.ndarray:
        """Map (n, 4) xyxy boxes from original pixels to the canvas, without clipping."""
        boxes = self.move(corners.reshape(-1, 2)).reshape(-1, 4)
        return boxes[:, [2, 1, 0, 3]] if self.flip else boxes  # a flip swaps left and right

    def to_original(self, corners: np.ndarray) -> np.ndarray:
        """Map (n, 4) xyxy boxes from the canvas back to original pixels."""
        scale_x, scale_y, *shift = self.placement
        boxes = ((corners.reshape(-1, 2) - shift) / (scale_x, scale_y)).reshape(-1, 4)
        return boxes[:, [2, 1, 0, 3]] if self.flip else boxes


class Turn(NamedTuple):
    """An optional vertical flip, followed by a rotation about the centre of the canvas."""

    degrees: float = 0.0  # clockwise
    upside_down: bool = False  # a mirror image, top to bottom

    def matrix(self, canvas: Size) -> np.ndarray:
        """Return the (2, 3) affine matrix for canvas coordinates, with 0 at a pixel's edge."""
        cosine = math.cos(math.radians(self.degrees))
        sine = math.sin(math.radians(self.degrees))
        flip = np.diag([1, -1 if self.upside_down else 1])
        linear = np.array([[cosine, -sine], [sine, cosine]]) @ flip
        centre = np.array(canvas) / 2
        return np.column_stack([linear, centre - linear @ centre])


class _Draws(NamedTuple):
    """One image's random numbers for augmentation: a row of `epoch_draws`, each from -1 to 1."""

    zoom: float
    position_x: float
    shift_x: float
    position_y: float
    shift_y: float
    flip: float
    brightness: float
    contrast: float
    saturation: float
    tint_red: float
    tint_green: float
    tint_blue: float
    mosaic: float
    mosaic_x: float
    mosaic_y: float


def epoch_draws(seed: int, epoch: int, images: int) -> np.ndarray:
    """Draw an epoch's random numbers, from -1 to 1, with a row for each image.

    An image's row does not depend on how many images there are.
    """
    random = np.random.default_rng([seed, epoch, _DRAWS_STREAM])
    return random.uniform(-1, 1, (images, len(_Draws._fields)))


@dataclass
class Augmentation(AugmentConfig):
    """The augmentation settings for training samples, as `make_loader` takes them.

    The fields are the config's `augment` keys, but here everything is off by default. A flip swaps
    the labels of classes that mirror each other, such as left and right lanes, as in training.

    Example:
        >>> Augmentation(flip=0.5).scale  # half of the images are flipped, and nothing else changes
        0.0
    """

    scale: float = 0.0
    shift: float = 0.0
    flip: float = 0.0
    colour: float = 0.0
    mosaic: float = 0.0
    mosaic_until: float = 1.0
    # `scale` and `mosaic` grow to these values, if they are given, between the `ramp_epochs`.
    late_scale: float | None = None
    late_mosaic: float | None = None
    ramp_epochs: tuple[int, int] = (30, 60)

    def __post_init__(self) -> None:
        for name, (early, _) in _AUTOMATIC.items():
            if getattr(self, name) is None:
                setattr(self, name, early)

    @classmethod
    def of(cls, config: AugmentConfig, ramps_up: bool = False) -> "Augmentation":
        """Build from the config. With `ramps_up`, a null `scale` or `mosaic` grows over time."""
        settings = asdict(config)
        for name, (_, late) in _AUTOMATIC.items():
            if settings[name] is None and ramps_up:
                settings[f"late_{name}"] = late
        return cls(**settings)

    def in_epoch(self, epoch: int) -> "Augmentation":
        """Return the augmentation for one epoch, with `scale` and `mosaic` ramped up.

        Strong augmentation slows learning, and only helps once a model starts to memorise images.
        """
        first, last = self.ramp_epochs
        share = min(max((epoch - first) / (last - first), 0), 1)
        ramped = self
        if self.late_scale is not None:
            ramped = replace(ramped, scale=self.scale + share * (self.late_scale - self.scale))
        if self.late_mosaic is not None:
            ramped = replace(ramped, mosaic=self.mosaic + share * (self.late_mosaic - self.mosaic))
        return ramped

    def plan(self, index: int, draws: list[float], original: Size, policy: ResizePolicy) -> Plan:
        """Plan the transform of an image of size `original`, from its row of `epoch_draws`."""
        drawn = _Draws(*draws)
        zoom = math.exp(drawn.zoom * math.log1p(self.scale))
        fitted_width, fitted_height = policy.scaled(original)
        width = max(1, round(fitted_width * zoom))
        height = max(1, round(fitted_height * zoom))
        left = self._offset(width, fitted_width, drawn.position_x, drawn.shift_x)
        top = self._offset(height, fitted_height, drawn.position_y, drawn.shift_y)
        flip = (drawn.flip + 1) / 2 < self.flip
        colour = self._colour_matrix(drawn)
        detail = self.detail(original, policy)
        return Plan(index, original, (width, height), (left, top), flip, colour, detail)

    def mosaic_cut(self, draws: list[float], canvas: Size) -> tuple[int, int] | None:
        """Choose the (x, y) where a mosaic's quarters meet, in the canvas's middle half.

        `draws` is the row of the batch's first image. None means that the batch is not a mosaic.
        """
        drawn = _Draws(*draws)
        if (drawn.mosaic + 1) / 2 >= self.mosaic:
            return None
        width, height = canvas
        return round(width * (2 + drawn.mosaic_x) / 4), round(height * (2 + drawn.mosaic_y) / 4)

    def detail(self, original: Size, policy: ResizePolicy) -> Size:
        """Return an image's size at the greatest zoom. Decoding at that size serves every epoch."""
        width, height = policy.scaled(original)
        zoom = 1 + max(self.scale, self.late_scale or 0)
        return round(width * zoom), round(height * zoom)

    def _offset(self, side: int, room: int, position_draw: float, shift_draw: float) -> int:
        """Choose an image's offset on one axis: in the room that the zoom leaves, plus a shift."""
        return round((room - side) * (position_draw + 1) / 2 + shift_draw * self.shift * room)

    def _colour_matrix(self, drawn: _Draws) -> tuple[float, ...] | None:
        if not self.colour:
            return None
        brightness = 1 + self.colour * drawn.brightness
        contrast = 1 + self.colour * drawn.contrast
        saturation = 1 + self.colour * drawn.saturation
        tint_draws = (drawn.tint_red, drawn.tint_green, drawn.tint_blue)
        tint = [1 + self.colour * draw for draw in tint_draws]
        gains = brightness * (1 + (np.array(tint)[:, None] - 1) / _TINT_DAMPING)
        mixing = saturation * np.eye(3) + (1 - saturation) * _LUMA
        matrix = np.hstack([contrast * mixing, np.full((3, 1), _MID_GREY * (1 - contrast))])
        return tuple((gains * matrix).ravel().tolist())


def visible_part(plan: Plan, canvas: Size) -> tuple[Region, Region]:
    """Return the resized, unflipped image's region that lands on the canvas, and where it lands."""
    width, height = plan.size
    x, y = plan.offset
    left, right = max(x, 0), min(x + width, canvas[0])
    top, bottom = max(y, 0), min(y + height, canvas[1])
    if right <= left or bottom <= top:
        return _NOWHERE, _NOWHERE
    # A flip puts the image's first columns at the right.
    source_left = x + width - right if plan.flip else left - x
    source = np.s_[top - y : bottom - y, source_left : source_left + right - left]
    return source, np.s_[top:bottom, left:right]


def apply_plan(image: Decoded, plan: Plan, canvas: np.ndarray) -> None:
    """Resize, crop, flip and colour-jitter an image on to a canvas, and pad around it.

    The canvas is uint8 RGB (height, width, 3), and every pixel of it is overwritten. The work is
    done by OpenCV, which releases the GIL.
    """
    source, (rows, columns) = visible_part(plan, size_of(canvas))
    canvas[: rows.start] = PAD_VALUE
    canvas[rows.stop :] = PAD_VALUE
    canvas[rows, : columns.start] = PAD_VALUE
    canvas[rows, columns.stop :] = PAD_VALUE
    window = canvas[rows, columns]
    if window.size == 0:
        return
    # Each step writes straight into the window, which saves a copy.
    if window.size * _MOSTLY_UNSEEN < 3 * plan.size[0] * plan.size[1]:
        visible = _resize_part(image, plan.size, source)
    else:
        visible = resize(image, plan.size)[source]
    if plan.flip:
        visible = cv2.flip(visible, _HORIZONTALLY, dst=window)
    if plan.colour:
        cv2.transform(visible, np.array(plan.colour, np.float32).reshape(3, 4), dst=window)
    elif not plan.flip:
        window[:] = visible


def _resize_part(image: Decoded, size: Size, part: Region) -> np.ndarray:
    """Return `resize(image, size)[part]` without computing the rest of the image."""
    rows, columns = part
    steps = np.divide(image.size, size) / image.reduction
    starts = (np.array([columns.start, rows.start]) + 0.5) * steps - 0.5
    return cv2.warpAffine(
        image.pixels,
        np.column_stack([np.diag(steps), starts]),
        (columns.stop - columns.start, rows.stop - rows.start),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )

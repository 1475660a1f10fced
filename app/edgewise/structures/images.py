"""Turning any form of image into an `EncodedImage` or an `ArrayImage`, and decoding those.

A file stays encoded until a predictor needs it, because a JPEG decodes faster at a reduced size.
"""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import (
    IO,
    TYPE_CHECKING,
    Any,
    Literal,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypeGuard,
    Union,
)

import numpy as np

from edgewise.errors import InputError, first_line
from edgewise.runner import RunnerError
from edgewise.runner.imaging import (
    CHANNEL_ORDERS,
    Decoded,
    Size,
    ValueRange,
    apply_range,
    decode,
    from_rgb,
    size_of,
    to_rgb,
)
from edgewise.runner.imaging.headers import UPRIGHT, read_header
from edgewise.storage import normalise, storage_for

if TYPE_CHECKING:
    import PIL.Image

Channels = Literal["bgr", "rgb"]  # the order of an array's colours

_OVERSHOOT = 0.2  # bicubic resizing takes a float image this far outside 0 to 1
_FORMS = "Give a path, an open file or its bytes, a PIL image, a uint8 array or a torch tensor."


class ImageError(InputError):
    """An error that concerns only one image, so that a task may skip that image and go on."""


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn a RunnerError inside the block into an ImageError that names the image."""
    try:
        yield
    except RunnerError as error:
        raise ImageError(f"Cannot decode {name}: {error}. Replace the file or remove it.") from None


@dataclass(frozen=True)
class EncodedImage:
    """An image file's bytes: JPEG, PNG, WebP, TIFF, BMP, AVIF or HEIC. Unpacks as (name, data)."""

    name: str  # for messages
    data: bytes = field(repr=False)
    value_range: ValueRange | None = None  # the 16-bit or float values of black and white

    def __iter__(self) -> Iterator[str | bytes]:
        return iter((self.name, self.data))

    def in_range(self, value_range: ValueRange | None) -> "EncodedImage":
        """Return this image with new pixel values for black and white. None keeps the old ones."""
        return self if value_range is None else replace(self, value_range=value_range)

    def size(self) -> Size:
        """Read the upright width and height from the file's header."""
        with decoding(self.name):
            return read_header(self.data).size


class ArrayImage(NamedTuple):
    """An image that is already decoded, such as a video frame. Make one with `as_image`."""

    name: str  # for messages
    rgb: np.ndarray  # uint8 (height, width, 3), upright; it may be the caller's, so never write

    def size(self) -> Size:
        """Return the width and height."""
        return size_of(self.rgb)


class Tensor(Protocol):
    """A torch tensor, described here so that this module need not import torch."""

    def is_floating_point(self) -> bool: ...


LoadedImage: TypeAlias = EncodedImage | ArrayImage
ImageInput: TypeAlias = Union[
    LoadedImage,
    str,
    os.PathLike[str],
    bytes,
    IO[bytes],
    np.ndarray,
    "PIL.Image.Image",
    Tensor,
]


def as_image(
    value: ImageInput,
    channels: Channels = "bgr",
    name: str = "the image",
    value_range: ValueRange | None = None,
) -> LoadedImage:
    """Convert any form of image to a `LoadedImage`. The caller's own image is never changed.

    Args:
        value: A path or an s3:// URL, an open file or its bytes, a PIL image, or a uint8 array:
            (height, width, 3), grey as (height, width), or (height, width, 4) with alpha, which is
            dropped. Files and PIL images are turned upright by their EXIF orientation. A torch
            tensor is as torchvision has it: RGB (3, height, width), as uint8 or from 0 to 1.
        channels: The order of an array's colours: "bgr", as OpenCV gives it, or "rgb".
        name: What messages call an image that has no name of its own.
        value_range: The values of black and white. With it, an array may be 16-bit or float.

    Raises:
        InputError: The value has none of these forms, or its file cannot be read.
    """
    if channels not in CHANNEL_ORDERS:
        raise InputError(f'channels={channels!r} is unknown. Give "bgr" or "rgb".')
    if isinstance(value, ArrayImage):
        return value
    if isinstance(value, EncodedImage):
        return value.in_range(value_range)
    if isinstance(value, str | os.PathLike):
        return read_image(value).in_range(value_range)
    if isinstance(value, bytes | bytearray | memoryview):
        return EncodedImage(name, bytes(value), value_range)
    if isinstance(value, np.ndarray):
        return _from_array(apply_range(value, value_range), channels, name)
    if _is_pil_image(value):
        if value_range and value.mode.startswith(("I", "F")):
            return _from_array(apply_range(np.asarray(value), value_range), "rgb", name)
        return _from_pil(value, name)
    if _is_tensor(value):
        return _from_tensor(value, name, value_range)
    if hasattr(value, "read"):
        return _from_file(value, name).in_range(value_range)
    if value is None:
        raise ImageError(
            f"Cannot use {name}: it is None, as from a failed cv2.imread. Check its source."
        )
    raise ImageError(f"Cannot use {name}: its type is {type(value).__name__}. {_FORMS}")


def as_images(
    values: Iterable[ImageInput], channels: Channels = "bgr", value_range: ValueRange | None = None
) -> list[LoadedImage]:
    """Apply `as_image` to each image of a list, or of a uint8 (n, height, width, 3) array."""
    if _is_one_image(values):
        raise InputError("Give a list of images, even for one: predict([image]).")
    if not isinstance(values, Iterable):
        raise InputError(f"Give a list of images, not {type(values).__name__}.")
    return [
        as_image(value, channels, f"images[{index}]", value_range)
        for index, value in enumerate(values)
    ]


def read_image(path: str | os.PathLike[str]) -> EncodedImage:
    """Read an image file without decoding it.

    Args:
        path: A local path or an s3:// URL.

    Returns:
        An image that `predict` and `draw` accept. It holds the file's `name` and `data`.

    Example:
        >>> read_image("photo.jpg").size()
        (640, 360)
    """
    key = normalise(os.fspath(path))
    return EncodedImage(key, storage_for(key).read(key))


def decode_image(image: LoadedImage, wanted: Size | None = None) -> Decoded:
    """Decode to upright RGB pixels, shrunk by up to 8 times but not below the size `wanted`."""
    if isinstance(image, ArrayImage):
        return from_rgb(image.rgb, wanted)
    with decoding(image.name):
        return decode(image.data, wanted, image.value_range)


def is_plain_jpeg(image: EncodedImage) -> bool:
    """Return whether this is a complete, upright, non-CMYK JPEG, which all decoders read alike."""
    header = read_header(image.data)
    return header.components in (1, 3) and header.orientation == UPRIGHT and not header.lacks_end


def _is_one_image(value: object) -> bool:
    """Return whether `value` is one image, which may be iterable and so look like a list."""
    if isinstance(value, np.ndarray) or _is_tensor(value):
        return value.ndim in (2, 3)
    single = (EncodedImage, ArrayImage, str, os.PathLike, bytes, bytearray, memoryview)
    return isinstance(value, single) or _is_pil_image(value) or hasattr(value, "read")


def _is_pil_image(value: object) -> TypeGuard["PIL.Image.Image"]:
    module = sys.modules.get("PIL.Image")  # a caller who has a PIL image has already imported it
    return module is not None and isinstance(value, module.Image)


def _is_tensor(value: object) -> TypeGuard[Any]:
    module = sys.modules.get("torch")
    return module is not None and isinstance(value, module.Tensor)


def _from_tensor(tensor: Any, name: str, value_range: ValueRange | None) -> ArrayImage:
    if tensor.ndim not in (2, 3) or (tensor.ndim == 3 and len(tensor) not in (1, 3, 4)):
        raise ImageError(
            f"Cannot use {name}: its shape is {tuple(tensor.shape)}, and a tensor must be RGB "
            "(3, height, width). If its channels come last, give tensor.numpy() and set channels."
        )
    is_float = tensor.is_floating_point()
    pixels = (tensor.float() if is_float else tensor).numpy(force=True)
    if is_float and not value_range:
        if not ((pixels > -_OVERSHOOT) & (pixels < 1 + _OVERSHOOT)).all():
            raise ImageError(
                f"Cannot use {name}: its values are not all between 0 and 1. Give the image "
                "before it is normalised, or as uint8."
            )
        value_range = (0, 1)
    pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 else pixels
    return _from_array(apply_range(pixels, value_range), "rgb", name)


def _from_file(file: Any, name: str) -> EncodedImage:
    """Read an open file from its start, as PIL does, so that a second call gives the same image."""
    if isinstance(file, io.TextIOBase):
        raise ImageError(f'Cannot use {name}: it is open as text. Open it with "rb".')
    try:
        if getattr(file, "seekable", bool)():
            file.seek(0)
        return EncodedImage(name, bytes(file.read()))
    except (OSError, ValueError) as error:
        raise ImageError(f"Cannot read {name}: {first_line(error)}. Open it again.") from None


def _from_array(pixels: np.ndarray, channels: Channels, name: str) -> ArrayImage:
    try:
        return ArrayImage(name, to_rgb(pixels, channels))
    except RunnerError as error:
        raise ImageError(f"Cannot use {name}: {error}.") from None


def _from_pil(image: "PIL.Image.Image", name: str) -> ArrayImage:
    from PIL import ImageOps

    if image.mode in ("I", "F"):  # 32 bits per pixel, so the value of white is unknown
        raise ImageError(
            f'Cannot use {name}: its mode is {image.mode}. Scale it to 0-255, then convert("L").'
        )
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # PIL would clip the values instead of scaling them
            pixels = (np.asarray(upright) >> 8).astype(np.uint8)
        elif upright.mode == "P":  # PIL warns if a palette's transparency goes straight to RGB
            pixels = np.asarray(upright.convert("RGBA"))
        else:
            pixels = np.asarray(upright.convert("RGB"))
    except (OSError, ValueError) as error:  # PIL decodes lazily, and the file may be bad or closed
        raise ImageError(f"Cannot decode {name}: {first_line(error)}. Check its file.") from None
    return _from_array(pixels, "rgb", name)

"""A plan applied to pixels, with OpenCV, which releases the GIL."""

import cv2
import numpy as np

from edgewise.data.plans import Plan
from edgewise.runner import RunnerError
from edgewise.runner.images import Decoded, Size, decode, resize
from edgewise.structures import PAD_VALUE, EncodedImage, ImageError


def decode_image(image: EncodedImage, wanted: Size | None = None) -> Decoded:
    try:
        return decode(image.data, wanted)
    except RunnerError as error:
        raise ImageError.undecodable(image.name, error) from None


def paint(image: Decoded, plan: Plan, canvas: np.ndarray) -> None:
    """Overwrite every pixel of `canvas`, a uint8 (height, width, 3) array."""
    (width, height), (x, y) = plan.size, plan.offset
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + width, canvas.shape[1]), min(y + height, canvas.shape[0])
    if right <= left or bottom <= top:
        canvas.fill(PAD_VALUE)
        return
    for margin in (
        canvas[:top],
        canvas[bottom:],
        canvas[top:bottom, :left],
        canvas[top:bottom, right:],
    ):
        margin.fill(PAD_VALUE)

    first = x + width - right if plan.flip else left - x
    visible = resize(image, plan.size)[top - y : bottom - y, first : first + right - left]
    window = canvas[top:bottom, left:right]
    if plan.flip:
        visible = cv2.flip(visible, 1, dst=window)
    if plan.colour:
        cv2.transform(visible, np.array(plan.colour, np.float32).reshape(3, 4), dst=window)
    elif not plan.flip:
        window[:] = visible

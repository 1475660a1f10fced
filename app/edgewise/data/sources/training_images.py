"""The list of a model's training images, which its checkpoint stores.

Each image has a short digest, which identifies its file, and a sketch, which finds its copies.
The model is then never scored on those images, wherever and in whatever form they turn up.
"""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.data.image_facts import (
    SHORT_DIGEST_BYTES,
    SKETCH_LENGTH,
    image_sketches,
    short_digests,
)
from edgewise.migrations import TRAINING_SKETCHES as SKETCHES_FORMAT

# The keys in a checkpoint's provenance.
TRAINING_IMAGES, TRAINING_SKETCHES = "training_images", "training_sketches"

_STORED_TYPE = "<f2"
_MOST_SKETCHES = 500_000  # more would not fit in the header of a safetensors file

# Each training image's sketch, by the digest of its file. An unknown sketch is None.
SketchesByDigest = dict[bytes, np.ndarray | None]


def describe_training_images(dataset: Dataset, inherited: SketchesByDigest) -> dict[str, Any]:
    """Return the provenance's keys for a training split and the images of the model's ancestors.

    The digests of the images that have a sketch come first.
    """
    images = inherited | dict(zip(short_digests(dataset), image_sketches(dataset), strict=True))
    known = sorted(digest for digest, sketch in images.items() if sketch is not None)
    digests = [*known, *sorted(images.keys() - known)]
    rows = np.array([images[digest] for digest in known[:_MOST_SKETCHES]], _STORED_TYPE)
    values = base64.b64encode(rows.tobytes()).decode()
    return {
        TRAINING_IMAGES: base64.b64encode(b"".join(digests)).decode(),
        TRAINING_SKETCHES: {"format": SKETCHES_FORMAT.version, "values": values},
    }


def read_training_images(provenance: Mapping[str, Any]) -> SketchesByDigest:
    """Return the list in a model's provenance. A part that is missing or damaged is empty."""
    images: SketchesByDigest = {}
    with suppress(KeyError, TypeError, ValueError):
        joined = base64.b64decode(provenance[TRAINING_IMAGES])
        starts = range(0, len(joined), SHORT_DIGEST_BYTES)
        digests = [joined[start : start + SHORT_DIGEST_BYTES] for start in starts]
        images = dict.fromkeys(digests)
        stored = provenance[TRAINING_SKETCHES]
        if stored["format"] == SKETCHES_FORMAT.version:
            values = np.frombuffer(base64.b64decode(stored["values"]), _STORED_TYPE)
            rows = values.reshape(-1, SKETCH_LENGTH).astype(np.float32)
            images |= zip(digests, rows, strict=False)
    return images

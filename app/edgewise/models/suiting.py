"""Refusing a model that the labels cannot teach."""

from collections.abc import Sequence

from edgewise.data.records import Records
from edgewise.errors import MisfitError

_WORDS = {"bbox": "boxes", "segm": "masks", "keypoints": "keypoints", "class": "one class an image"}
_OPTIONS = {
    "bbox": "dense, faster_rcnn, retinanet, hub",
    "segm": "dense_mask, mask_rcnn",
    "keypoints": "dense_keypoint, keypoint_rcnn",
    "class": "classifier",
}


def require_labels(records: Records, kinds: Sequence[str]) -> None:
    if lacking := [kind for kind in kinds if kind not in records.kinds]:
        options = ", ".join(_OPTIONS[kind] for kind in records.kinds)
        raise MisfitError(
            f"This model learns {_WORDS[lacking[-1]]}, and the data is labelled with "
            f"{' and '.join(_WORDS[kind] for kind in records.kinds)}. "
            f"Options of model that fit: {options}."
        )

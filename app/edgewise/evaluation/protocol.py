"""The rules for scoring predictions: COCO's, Pascal VOC's, or the recall of proposals."""

from dataclasses import dataclass

import numpy as np

from edgewise.config.schema.tasks import EvalTask
from edgewise.data.records import Records
from edgewise.errors import InputError

PROPOSAL_LIMITS = (100, 300, 1000)  # recall is reported at these numbers of proposals per image
_COCO_DETECTIONS = 100
_COCO_POSES = 20
_CROWDED = 0.75  # an image is crowded if its objects alone fill more than this share of a limit
_DETECTIONS_PER_OBJECT = 4  # a raised limit allows this many in the most crowded image


@dataclass(frozen=True)
class Protocol:
    """The rules for scoring predictions.

    Attributes:
        name: `coco` is mAP over IoU 0.5 to 0.95. `voc` and `voc07` are Pascal VOC's AP at IoU 0.5.
            `proposals` is the recall of boxes, whatever their class.
        max_detections: Score at most this many boxes or masks in an image, highest scores first.
            None is 100, or more if an image has over 75 labelled objects.
        max_poses: Score at most this many sets of keypoints in an image. None is 20, or more if an
            image has over 15 labelled sets.

    Example:
        >>> Protocol("voc", max_detections=300).metric("bbox")
        'voc_mAP'
    """

    name: str = EvalTask.protocol
    max_detections: int | None = None
    max_poses: int | None = None

    @property
    def ignores_classes(self) -> bool:
        """Whether a detection may match an object of any class."""
        return self.name == "proposals"

    @property
    def is_voc(self) -> bool:
        """Whether boxes are matched by Pascal VOC's rules."""
        return self.name.startswith("voc")

    def limit(self, kind: str = "bbox") -> int:
        """Return the most detections of one kind (bbox, segm or keypoints) scored per image."""
        if self.ignores_classes:
            return PROPOSAL_LIMITS[-1]
        if kind == "keypoints":
            return self.max_poses or _COCO_POSES
        return self.max_detections or _COCO_DETECTIONS

    def for_labels(self, records: Records) -> "Protocol":
        """Return this protocol with the limits that were not given chosen to suit the labels.

        The limits never depend on the model, so all models are scored alike on the same labels.
        """
        objects = records.objects
        images = objects.images[~objects.crowd]
        with_poses = objects.images[~objects.crowd & (objects.keypoints.lengths > 0)]
        return Protocol(
            self.name,
            self.max_detections or _limit_for(images, _COCO_DETECTIONS),
            self.max_poses or _limit_for(with_poses, _COCO_POSES),
        )

    def view(self, records: Records) -> Records:
        """Return the records to score against. The `proposals` protocol merges all classes."""
        if records.classifies and self.name != "coco":
            raise InputError(
                f"The protocol {self.name} scores boxes, but these labels are for classification. "
                "Remove the task.protocol or train.protocol setting."
            )
        return records.without_classes() if self.ignores_classes else records

    def kinds(self, records: Records, predicted: tuple[str, ...]) -> list[str]:
        """Return the `predicted` outputs (such as bbox) that can be scored. Raise if none can."""
        shared = [kind for kind in predicted if kind in records.kinds]
        if shared and self.name == "coco":
            return shared
        if shared and "class" not in predicted:
            return ["bbox"]  # the other protocols score only boxes
        raise InputError(
            f"Predictions of {' and '.join(predicted)} cannot be scored against labels of "
            f"{' and '.join(records.kinds)}. Use a data set with the same kind of label."
        )

    def metric(self, kind: str) -> str:
        """Return the name of the main metric for a kind of prediction, such as `bbox_mAP`."""
        if kind == "class":
            return "top1"
        if self.ignores_classes:
            return f"AR@{self.limit()}"
        return f"{self.name if self.is_voc else kind}_mAP"


def _limit_for(images: np.ndarray, usual: int) -> int:
    """Return how many detections to score in an image, given the image of each labelled object."""
    most = int(np.bincount(images, minlength=1).max())
    return _DETECTIONS_PER_OBJECT * most if most > _CROWDED * usual else usual

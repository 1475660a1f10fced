"""The rules that predictions are scored by."""

import logging
from dataclasses import dataclass

import numpy as np

from edgewise.data.records import Records
from edgewise.errors import InputError

log = logging.getLogger(__name__)

PROPOSAL_LIMITS = (100, 300, 1000)


@dataclass(frozen=True)
class Protocol:
    name: str = "coco"  # coco, voc, voc07 or proposals
    max_detections: int = 100
    max_poses: int = 20  # the same for keypoints, which COCO sets lower

    @property
    def ignores_classes(self) -> bool:
        return self.name == "proposals"

    def limit(self, kind: str = "bbox") -> int:
        """Of detections an image."""
        if self.ignores_classes:
            return PROPOSAL_LIMITS[-1]
        return self.max_poses if kind == "keypoints" else self.max_detections

    def view(self, records: Records) -> Records:
        """The labels as it sees them. It warns where an image has more than can be found."""
        if records.classifies and self.name != "coco":
            raise InputError(
                f"The protocol {self.name} scores boxes, and these labels are classes. "
                "Leave it out."
            )
        objects = records.objects
        for kind, rows in (("bbox", ~objects.crowd), ("keypoints", objects.keypoints.lengths > 0)):
            counts = np.bincount(objects.images[rows], minlength=1)
            if crowded := int((counts > self.limit(kind)).sum()):
                log.warning(
                    "%d images have more objects than the %d that are scored for %s, up to %d. "
                    "With task=eval, set task.max_detections=%d or more.",
                    crowded, self.limit(kind), kind, counts.max(), counts.max(),
                )  # fmt: skip
                break
        return records.without_classes() if self.ignores_classes else records

    def kinds(self, records: Records, predicted: tuple[str, ...]) -> list[str]:
        """Those of the predicted kinds that it can score against these labels."""
        known = [kind for kind in predicted if kind in records.kinds]
        if (
            kinds := known
            if self.name == "coco"
            else ["bbox"] * ("class" not in predicted and bool(known))
        ):
            return kinds
        raise InputError(
            f"The predictions are of {' and '.join(predicted)}, and the labels of "
            f"{' and '.join(records.kinds)}. Name data that fits them."
        )

    def metric(self, kind: str) -> str:
        """The name of the main figure for a kind."""
        if kind == "class":
            return "top1"
        return (
            f"AR@{self.limit()}"
            if self.ignores_classes
            else f"{kind if self.name == 'coco' else self.name}_mAP"
        )

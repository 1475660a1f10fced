"""From a graph's outputs to boxes in the original image."""

from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from .images import Size


class Detections(NamedTuple):
    """One image's objects, best first. A classifier's are its classes, with no boxes."""

    boxes: np.ndarray  # float64 (n, 4): x, y, width, height in original pixels; or (n, 0)
    scores: np.ndarray  # float64 (n,)
    labels: np.ndarray  # int64 (n,): positions in the model's list of classes
    masks: Optional[List[Dict[str, Any]]] = None  # COCO's compressed RLE
    keypoints: Optional[np.ndarray] = None  # float64 (n, k, 3): x, y, and the chance it is seen

    def take(self, rows: np.ndarray) -> "Detections":
        return Detections(
            self.boxes[rows],
            self.scores[rows],
            self.labels[rows],
            None if self.masks is None else [self.masks[row] for row in rows],
            None if self.keypoints is None else self.keypoints[rows],
        )

    def above(self, threshold: float) -> "Detections":
        """An image always has a class, so a classifier keeps its best."""
        keep = self.scores >= threshold
        keep[:1] |= not self.boxes.shape[1]
        return self.take(np.flatnonzero(keep))

    def as_rows(self, classes: Sequence[Dict[str, Any]], **image: Any) -> List[Dict[str, Any]]:
        """COCO result rows with the user's own category ids; `image` goes into each."""
        rows = []
        for at, (label, score) in enumerate(zip(self.labels.tolist(), self.scores.tolist())):
            kind = classes[label]
            row = dict(image, category_id=kind["id"], category=kind["name"], score=score)
            if self.boxes.shape[1]:
                row["bbox"] = self.boxes[at].tolist()
            else:
                row.update(index=label, name=kind["name"], probability=score)
            if self.masks is not None:
                row["segmentation"] = self.masks[at]
            if self.keypoints is not None:
                count = len(kind["skeleton"]["names"]) if kind.get("skeleton") else None
                row["keypoints"] = self.keypoints[at, :count].ravel().tolist()
            rows.append(row)
        return rows


def decode_dense(
    outputs: Dict[str, np.ndarray], original: Size, resized: Size, settings: Dict[str, Any]
) -> Detections:
    """Decode one image's `scores` (anchors, classes) and `boxes` (anchors, 4 corners)."""
    scores = outputs["scores"].ravel()
    candidates = np.flatnonzero(scores >= settings["min_score"])
    most = 20 * settings["max_detections"]
    if len(candidates) > most:
        candidates = np.sort(candidates[np.argpartition(-scores[candidates], most)[:most]])
    candidates = candidates[np.argsort(-scores[candidates], kind="mergesort")]
    anchors, labels = np.divmod(candidates, outputs["scores"].shape[1])

    limits = np.tile(original, 2)
    corners = np.clip(outputs["boxes"][anchors] * (limits / np.tile(resized, 2)), 0, limits)
    keep = _suppress(corners, labels, settings["nms_iou"], settings["max_detections"])
    boxes = np.concatenate([corners[keep, :2], corners[keep, 2:] - corners[keep, :2]], axis=1)
    # Rounded here, so that a saved results file scores exactly as the live predictions did.
    kept_scores = scores[candidates[keep]].astype(np.float64)
    return Detections(boxes.round(3), kept_scores.round(6), labels[keep].astype(np.int64))


def overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """IoU of one box with many, all as corners."""
    width = np.minimum(box[2], others[:, 2]) - np.maximum(box[0], others[:, 0])
    height = np.minimum(box[3], others[:, 3]) - np.maximum(box[1], others[:, 1])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    areas = (others[:, 2] - others[:, 0]) * (others[:, 3] - others[:, 1])
    return shared / np.maximum((box[2] - box[0]) * (box[3] - box[1]) + areas - shared, 1e-9)


def _suppress(corners: np.ndarray, labels: np.ndarray, iou: float, most: int) -> np.ndarray:
    """Greedy non-maximum suppression within each class, of boxes sorted best first."""
    alive = (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
    kept: List[int] = []
    while len(kept) < most and alive.any():
        best = int(alive.argmax())
        kept.append(best)
        alive &= (labels != labels[best]) | (overlaps(corners[best], corners) <= iou)
        alive[best] = False
    return np.array(kept, np.int64)


DECODERS = {"dense": decode_dense}

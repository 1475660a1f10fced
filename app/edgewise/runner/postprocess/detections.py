"""The detections that a model finds in one image, and the ways of choosing among them."""

import html
from typing import (
    TYPE_CHECKING,
    Any,
    Dict,
    Iterator,
    List,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    Tuple,
    Union,
)

import numpy as np

from ..notebook import html_table
from ..thresholds import labels_named, labels_switched_on, parse_threshold
from .boxes import nms, xywh_to_xyxy
from .limits import FAINT_SCORE, by_label
from .masks import Rle, decode_rle

if TYPE_CHECKING:
    from typing import Final  # Python 3.6 lacks it

# The kinds of label and of prediction. The last three have the names that COCO's evaluation uses.
CLASS: "Final" = "class"
BBOX: "Final" = "bbox"
SEGM: "Final" = "segm"
KEYPOINTS: "Final" = "keypoints"

Row = Dict[str, Any]  # one detection, as in a COCO results file
Threshold = Union[None, float, Mapping[str, float]]

FAINTEST_SHARE = 0.5  # a detection below this share of its threshold is certainly not an object
MIN_UNCERTAINTY = 0.5  # a detection counts as uncertain from this value of `uncertainties`
_AGNOSTIC_IOU = 0.6
_ROWS_SHOWN = 10  # in a notebook


class Detection(NamedTuple):
    """One detected object, or one of a classifier's classes. A field that is unknown is None.

    Attributes:
        box: (4,): left, top, width and height in the original image's pixels. The property `xyxy`
            gives the corners instead.
        score: The confidence, from 0 to 1.
        label: The class's position in the model's list of classes.
        name: The class's name.
        mask: The mask, in COCO's compressed run-length encoding (RLE).
        keypoints: (k, 3): x, y and the probability that the keypoint is visible.
        track_id: The id that a tracker gave the object.
    """

    box: Optional[np.ndarray]
    score: float
    label: int
    name: Optional[str]
    mask: Optional[Rle]
    keypoints: Optional[np.ndarray]
    track_id: Optional[int]

    @property
    def xyxy(self) -> Optional[np.ndarray]:
        """The box as (4,) left, top, right, bottom in pixels."""
        return None if self.box is None else xywh_to_xyxy(self.box)


class Detections:
    """One image's n detections, highest score first. A classifier gives its top five classes.

    `len(detections)` is n, so `if detections:` tests whether there are any. Iterating, or indexing
    with a number, gives a `Detection`. A slice, a bool mask or a list of indices gives Detections.
    An attribute that does not apply is None.

    Attributes:
        boxes: float64 (n, 4), xywh: left, top, width, height in the original image's pixels. A
            classifier's result has an empty (n, 0) array.
        scores: float64 (n,), confidences from 0 to 1.
        labels: int64 (n,), positions in the model's list of classes.
        masks: n masks of the original image's size, in COCO's compressed run-length encoding.
        keypoints: float64 (n, k, 3): x and y in original pixels, and the probability that the
            keypoint is visible.
        categories: The model's classes, each with an `id` and a `name`. A predictor sets them.
        track_ids: int64 (n,), the id that a tracker gave each object.
        thresholds: The confidence threshold, as one value or one for each class. A predictor sets
            the model's own thresholds without filtering by them. `above` stores its argument.
        value_range: The 16-bit or float pixel values that the model saw as black and white.

    Example:
        >>> found = Detections(np.array([[10.0, 20, 30, 40]]), np.array([0.9]), np.array([0]))
        >>> found.above(0.5).xyxy.tolist()
        [[10.0, 20.0, 40.0, 60.0]]
        >>> [(each.label, each.score) for each in found[found.scores > 0.5]]
        [(0, 0.9)]
    """

    def __init__(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        labels: np.ndarray,
        masks: Optional[List[Rle]] = None,
        keypoints: Optional[np.ndarray] = None,
    ) -> None:
        self.boxes = boxes
        self.scores = scores
        self.labels = labels
        self.masks = masks
        self.keypoints = keypoints
        self.categories: Optional[Sequence[Any]] = None
        self.track_ids: Optional[np.ndarray] = None
        self.thresholds: Union[float, Sequence[float], np.ndarray, None] = None
        self.value_range: Optional[Tuple[float, float]] = None

    @classmethod
    def of_classes(cls, scores: np.ndarray, labels: np.ndarray) -> "Detections":
        """Make a classifier's result from its probabilities (n,) and their labels (n,)."""
        return cls(np.zeros((len(scores), 0)), scores, labels)

    @property
    def kind(self) -> str:
        """The kind of result: "class" for a classifier, and otherwise "bbox", even with masks."""
        return CLASS if self.boxes.shape[1] == 0 else BBOX

    @property
    def xywh(self) -> np.ndarray:
        """Another name for `boxes`: (n, 4) left, top, width, height in pixels."""
        return self.boxes

    @property
    def xyxy(self) -> np.ndarray:
        """The boxes as (n, 4) left, top, right, bottom in pixels; (n, 0) for a classifier."""
        return xywh_to_xyxy(self.boxes)

    def take(self, rows: Union[Sequence[int], np.ndarray]) -> "Detections":
        """Return the detections that `rows` selects: a list of indices, or a bool (n,) mask."""
        rows = np.arange(len(self))[rows if isinstance(rows, np.ndarray) else list(rows)]
        taken = self._replace()
        for name in ("boxes", "scores", "labels", "keypoints", "track_ids"):
            values = getattr(self, name)
            setattr(taken, name, None if values is None else values[rows])
        taken.masks = None if self.masks is None else [self.masks[row] for row in rows]
        return taken

    def best(self, count: int) -> "Detections":
        """Return the `count` detections with the highest scores."""
        return self.take(np.arange(min(count, len(self))))

    def above(self, threshold: Union[float, Sequence[float], np.ndarray]) -> "Detections":
        """Return the detections whose confidence reaches `threshold`: one value, or one per class.

        A classifier's result always keeps its likeliest class.
        """
        keep = self.scores >= by_label(threshold, self.labels)
        if self.kind == CLASS and len(self) > 0:
            keep[0] = True
        return self.take(keep)._replace(thresholds=threshold)

    def decode_masks(self) -> List[np.ndarray]:
        """Return each mask as a bool (height, width) array, or an empty list if there are none."""
        return [decode_rle(mask) for mask in self.masks or ()]

    def named(self, categories: Optional[Sequence[Any]]) -> "Detections":
        """Attach the model's list of classes as `categories`, and return this same object."""
        self.categories = categories
        return self

    def as_rows(self, classes: Sequence[Dict[str, Any]], **image: Any) -> List[Row]:
        """Convert to the rows of a COCO results file, with the user's own category ids.

        Args:
            classes: The `id`, `name` and `skeleton` of each label, as in a manifest.
            image: Fields that go into every row, such as `file_name`.
        """
        rows = []
        for index, (label, score) in enumerate(zip(self.labels.tolist(), self.scores.tolist())):
            category = classes[label]
            row = dict(image, category_id=category["id"], category=category["name"], score=score)
            if self.kind == CLASS:
                row.update(index=label, name=category["name"], probability=score)
            else:
                row["bbox"] = self.boxes[index].tolist()
            if self.track_ids is not None:
                row["track_id"] = int(self.track_ids[index])
            if self.masks is not None:
                row["segmentation"] = self.masks[index]
            if self.keypoints is not None:
                keypoints = self.keypoints[index]
                if category.get("skeleton"):  # the array is as long as the longest skeleton
                    keypoints = keypoints[: len(category["skeleton"]["names"])]
                row["keypoints"] = keypoints.ravel().tolist()
            rows.append(row)
        return rows

    def to_supervision(self, class_names: Optional[Sequence[Any]] = None) -> Any:
        """Convert to a `supervision.Detections`, with any masks as bool (n, height, width).

        A classifier's result becomes a `supervision.Classifications`. supervision's annotators show
        the names in `class_names`, which default to the names in `categories`.
        """
        try:
            import supervision
        except ImportError as error:
            message = f"to_supervision needs supervision ({error}). Run: pip install supervision"
            raise ImportError(message) from None
        shared = {"class_id": self.labels.copy(), "confidence": self.scores.copy()}
        if self.kind == CLASS:
            return supervision.Classifications(**shared)
        data = {}
        if class_names is None:
            class_names = self.categories
        if class_names is not None:
            names = np.array([getattr(entry, "name", entry) for entry in class_names], str)
            data["class_name"] = names[self.labels]
        masks = np.stack(self.decode_masks()) if self.masks else None
        return supervision.Detections(
            xyxy=self.xyxy, mask=masks, tracker_id=self.track_ids, data=data, **shared
        )

    def _replace(self, **changes: Any) -> "Detections":
        """Return a copy with the given attributes changed, and every other one kept."""
        unknown = sorted(changes.keys() - vars(self).keys())
        if unknown:
            raise TypeError(f"Detections has no {unknown[0]}. It has {', '.join(vars(self))}.")
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.take(np.arange(len(self))[index])
        if np.ndim(index) > 0:
            return self.take(index)
        label = int(self.labels[index])
        category = None if self.categories is None else self.categories[label]
        return Detection(
            box=None if self.kind == CLASS else self.boxes[index],
            score=float(self.scores[index]),
            label=label,
            name=getattr(category, "name", category),
            mask=None if self.masks is None else self.masks[index],
            keypoints=None if self.keypoints is None else self.keypoints[index],
            track_id=None if self.track_ids is None else int(self.track_ids[index]),
        )

    def __iter__(self) -> Iterator[Detection]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        parts = [f"n={len(self)}", f"kind={self.kind}"]
        parts += [name for name in ("masks", "keypoints") if getattr(self, name) is not None]
        if len(self) > 0:
            parts.append(f"scores {self.scores.min():.2f} to {self.scores.max():.2f}")
        return f"<Detections {', '.join(parts)}>"

    def _repr_html_(self) -> str:
        """Return the most confident detections as a table, which a notebook shows."""
        rows = []
        for each in self.best(_ROWS_SHOWN):
            row = {"class": each.name or each.label, "confidence": f"{each.score:.2f}"}
            if each.box is not None:
                row.update(zip(("left", "top", "width", "height"), map("{:.0f}".format, each.box)))
            if each.track_id is not None:
                row["track"] = each.track_id
            rows.append(row)
        more = f" The first {_ROWS_SHOWN} are shown." if len(self) > _ROWS_SHOWN else ""
        return f"<p>{html.escape(repr(self) + more)}</p>{html_table(rows)}"


class Selection:
    """A filter by confidence and class. Call it with an image's detections to get those kept.

    Args:
        names: The class name of each label.
        defaults: The model's own threshold for each label.
        threshold: Overrides `defaults`: one value for all classes, or values by class name.
        classes: Keep only the classes with these names.
        agnostic_nms: Keep only the better of two boxes whose IoU is over 0.6, whatever their class.

    Attributes:
        thresholds: (classes,), the threshold that is applied to each label.
    """

    def __init__(
        self,
        names: Sequence[str],
        defaults: Sequence[float],
        threshold: Threshold = None,
        classes: Optional[Sequence[str]] = None,
        agnostic_nms: bool = False,
    ) -> None:
        self.thresholds = np.array(defaults, float)
        if isinstance(threshold, Mapping):
            for name, value in threshold.items():
                self.thresholds[labels_named(str(name), names)] = parse_threshold(value)
        elif threshold is not None:
            self.thresholds[labels_switched_on(defaults)] = threshold
        self._wanted = np.full(len(names), not classes)
        for name in [classes] if isinstance(classes, str) else classes or ():
            self._wanted[labels_named(name, names)] = True
        # A threshold of 1 switches a class off. On every class, it leaves a classifier's best.
        if (self.thresholds < 1).any():
            self._wanted &= self.thresholds < 1
        self._agnostic_nms = agnostic_nms

    def min_scores(self, tracking: bool = False) -> np.ndarray:
        """Return the lowest confidence of each label that a model has to give for this filter.

        It is infinite for a class that is not kept. A tracker also needs fainter detections.
        """
        lowest = np.minimum(self.thresholds, FAINT_SCORE) if tracking else self.thresholds
        return np.where(self._wanted, lowest, np.inf)

    def __call__(self, found: Detections) -> Detections:
        return self.filter(found.above(self.thresholds))

    def filter(self, found: Detections) -> Detections:
        """Apply only `classes` and `agnostic_nms`, for a tracker, which also uses low scores."""
        if not self._wanted.all():
            found = found.take(np.flatnonzero(self._wanted[found.labels]))
        if self._agnostic_nms and found.kind != CLASS:
            one_class = np.zeros(len(found), int)
            found = found.take(nms(found.xyxy, one_class, _AGNOSTIC_IOU))
        return found


def uncertainties(found: Detections, thresholds: np.ndarray) -> np.ndarray:
    """Return how uncertain each detection is, (n,), given each class's threshold (classes,).

    The value is 1 for a confidence at the threshold, where a label would teach the model most. It
    falls to 0 for a confidence of half the threshold, and for a confidence of 1.
    """
    threshold = thresholds[found.labels].clip(0.01, 0.99)
    faintest = FAINTEST_SHARE * threshold
    rising = (found.scores - faintest) / (threshold - faintest)
    falling = (1 - found.scores) / (1 - threshold)
    return np.minimum(rising, falling).clip(0, 1) ** 2

"""The readers of label formats, and the COCO-like rows that every reader returns.

A row's fields are `Any`, because a file may hold anything there. `normalise` checks and converts
the rows of a `Document`, so a reader need not. To add a format:

1. If its records are rows of an image, a class and a box, add a dialect in `tables`. Otherwise,
   in a new module here, subclass `base.SingleFile` (as via.py does) or `base.FilePerImage` (as
   dota.py does), and put each shape in a `shapes.DocumentBuilder`.
2. Add the class to `registry.FORMATS`. `dataset=coco` then finds it, as it does every format.
3. Add a writer of the format to tests/unit/data/formats/writers.py, which is all that its tests
   need. Describe the format in docs/data.md.
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

from msgspec import Raw, Struct, json
from msgspec.structs import replace

NULL = Raw(b"null")  # an absent field
# The usual outcomes in a note about rows that cannot be used.
MEND = "Correct or remove them."
NOT_USED = "They are not used."
MAX_FRACTION = 2  # of an image's side. Boxes may reach outside their image, but not this far.


class ImageRow(Struct, gc=False):
    """One image's entry in a label file, not yet checked."""

    id: Any = None
    file_name: Any = None
    width: Any = None
    height: Any = None
    coco_url: Any = None  # LVIS has no file_name
    filename: Any = None  # as some files spell it

    @property
    def name(self) -> str:
        """The image's path or address as the file gives it, or "" if the file gives none."""
        return str(self.file_name or self.filename or self.coco_url or "")


class AnnotationRow(Struct, gc=False):
    """One object's entry in a label file, or the class of a whole image, not yet checked."""

    id: Any = None
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None  # xywh in pixels, unless `dataset.box_format` says otherwise
    area: Any = None
    iscrowd: Any = None
    difficult: Any = None  # Pascal VOC's flag
    ignore: Any = None  # what converters call `difficult`
    # These stay slices of the file, as decoding them would take most of the time and memory.
    segmentation: Raw = NULL
    keypoints: Raw = NULL
    attributes: Raw = NULL  # where CVAT keeps a box's rotation

    def turn(self, degrees: float) -> None:
        """Mark the box as rotated about its centre."""
        if degrees:
            self.attributes = Raw(json.encode({"rotation": degrees}))


class CategoryRow(Struct, gc=False):
    """One class, with the description of its keypoints if it has any."""

    id: Any = None
    name: Any = None
    supercategory: Any = None
    keypoints: Any = None
    skeleton: Any = None
    flip_pairs: Any = None
    flip_idx: Any = None
    sigmas: Any = None
    keypoint_sigmas: Any = None


class Document(Struct):
    """One split's images, classes and annotations, read from its files but not yet checked."""

    images: list[ImageRow]
    categories: list[CategoryRow] | None = None
    annotations: list[AnnotationRow] | None = None
    annotation: list[AnnotationRow] | None = None  # as some files spell it

    def without_images(self, ids: Iterable[Any]) -> Self:
        """Return a copy without these images and their annotations."""
        gone = set(map(str, ids))
        images = [row for row in self.images if str(row.id) not in gone]
        annotations = [row for row in self.annotations or () if str(row.image_id) not in gone]
        return replace(self, images=images, annotations=annotations)


# Whether a table's columns are known from its format or the user, named by a header, or guessed.
Certainty = Literal["certain", "named", "guessed"]


class BoxFormats(NamedTuple):
    """What a table says about its boxes. The images' sizes later show which layout is right."""

    layouts: tuple[str, ...]  # the expected values of `dataset.box_format`, without _fraction
    in_fractions: bool
    certainty: Certainty
    columns: list[str]  # the names of the boxes' columns, for messages


class TableDocument(Document):
    """A document whose boxes are still the four numbers that a table has."""

    box_formats: BoxFormats | None = None

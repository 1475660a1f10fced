"""Rendering report.html, a self-contained page that has no scripts and makes no network requests.

The text and layout are in templates/, and this module prepares the tables, charts and pictures.
"""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgewise import __version__
from edgewise.data.dataset import Dataset
from edgewise.errors import InputError
from edgewise.evaluation import Evaluation
from edgewise.evaluation.analysis import Diagnosis
from edgewise.evaluation.analysis.audit import Suspect
from edgewise.evaluation.analysis.tide import TIDE_TERMS
from edgewise.evaluation.metrics import headline_metrics
from edgewise.evaluation.metrics.matches import envelope
from edgewise.evaluation.predictions import Predictions
from edgewise.reporting.charts import MAX_LINES, Chart, line_chart
from edgewise.reporting.drawing import (
    beside_labels,
    decode_to_fit,
    draw,
    encode_jpeg,
    hex_colour,
    labels_as_detections,
    tile,
)
from edgewise.reporting.history import names_under, read_history, sum_by_epoch
from edgewise.reporting.terminal import (
    Table,
    class_table,
    format_cell,
    format_number,
    mistakes_table,
)
from edgewise.runner.imaging import size_of
from edgewise.runner.imaging.drawing import MAX_NAME_LENGTH, Canvas, Colour
from edgewise.runner.postprocess.boxes import xywh_to_xyxy
from edgewise.runner.postprocess.masks import encode_rle
from edgewise.structures import Detections, LoadedImage

_MAX_MATRIX_CLASSES = 25
_MAX_MISTAKES = 60  # a larger confusion matrix is replaced by this many mistakes
_MAX_CROPS = 48  # further label errors are listed without pictures
_JPEG_QUALITY = 80
_CLASSIFIER_THRESHOLD = 0.05  # a classifier's answers are drawn from this confidence up
_GREEN, _YELLOW, _RED = (70, 200, 110), (255, 215, 50), (255, 95, 95)
_CROP_CONTEXT = 2.2  # a crop is this many times as wide as the boxes in it
_MIN_CROP = 64  # the smallest crop's side, in the original image's pixels
_TIDE_MEANINGS = {
    "wrong class": "The box fits an object of another class.",
    "badly placed": "The class is right, but the box overlaps its object too little.",
    "wrong class and place": "The box partly overlaps an object of another class.",
    "found twice": "A more confident box has already found the object.",
    "nothing there": "The box lies on no labelled object.",
    "missed": "No box is near the object, however low its confidence.",
}


def render_report(task: str, folder: Path, **content: Any) -> bytes:
    """Return a task's page in UTF-8. `content` holds the values that its templates show."""
    import jinja2  # here, so that a run with report=false starts sooner
    from markupsafe import Markup

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else format_cell(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: Markup(b64encode(data).decode())
    environment.filters["number"] = format_number
    environment.globals.update(Table=Table, version=__version__, headline_metrics=headline_metrics)
    template = environment.get_template("page.jinja")
    return template.render(content, task=task, folder=folder.resolve().name).encode()


def training_charts(folder: Path) -> Iterator[Chart]:
    """Yield charts of the losses and validation scores. They are drawn as the page is rendered."""
    history = read_history(folder)
    losses = names_under(history, "loss/")
    scores = headline_metrics(dict.fromkeys(names_under(history, "val/")))
    for title, prefix, names in (("Losses", "loss/", losses), ("Validation", "val/", scores)):
        if names:
            lines = {name: sum_by_epoch(history, [prefix + name]) for name in names}
            yield line_chart(title, "epoch", lines)


def score_content(evaluation: Evaluation) -> dict[str, Any]:
    """Return the values that templates/scores.jinja shows."""
    metric_groups: dict[str, dict[str, float | None]] = {}  # bbox_mAP_50 goes with bbox_mAP
    for name, value in evaluation.scores.metrics.items():
        group = "_".join(name.split("_")[:2]) if "_" in name else ""
        metric_groups.setdefault(group, {})[name] = value
    costs = evaluation.diagnosis.error_costs.items()
    cost_rows = [(TIDE_TERMS[key], _TIDE_MEANINGS[key], cost) for key, (cost, _) in costs]
    return {
        "records": evaluation.records,
        "metric_groups": metric_groups.values(),
        "classes": class_table(evaluation),
        "thresholds": _thresholds(evaluation),
        "error_costs": sorted(cost_rows, key=lambda row: -row[2]),
        "confusion": _confusion(evaluation),
        "shapes": {kind: _shapes(evaluation, kind) for kind in evaluation.diagnosis.shapes},
        "suspects": _suspects(evaluation),
        "worst_images": list(_worst_images(evaluation)),
    }


def _thresholds(evaluation: Evaluation) -> dict[str, Any]:
    thresholds = evaluation.diagnosis.thresholds
    if not thresholds or not thresholds.curves:
        return {}
    records, diagnosis = evaluation.records, evaluation.diagnosis
    counts = records.class_counts()
    missed = Counter(records.objects.labels[diagnosis.missed].tolist())
    false = Counter(evaluation.predictions.labels[diagnosis.false_positives].tolist())
    rows, lines, colours = [], {}, {}
    for label in sorted(thresholds.curves, key=lambda label: -counts[label]):
        name, curve = records.categories[label].name, thresholds.curves[label]
        value = thresholds.values[label]
        rows.append([name, f"{value:.3f}", *curve.at(value), missed[label], false[label]])
        if len(rows) <= MAX_LINES:
            lines[name] = (curve.recall, envelope(curve.precision))
            colours[name] = hex_colour(label)
    title = "Precision of the commonest classes" if len(rows) > MAX_LINES else "Precision"
    return {"rows": rows, "chart": line_chart(title, "recall", lines, colours, end=1)}


def _confusion(evaluation: Evaluation) -> dict[str, Any]:
    names = [*(category.name for category in evaluation.records.categories), "(background)"]
    confusion = evaluation.diagnosis.confusion
    used = np.flatnonzero(confusion.any(axis=0) | confusion.any(axis=1))
    if len(used) > _MAX_MATRIX_CLASSES:
        return {"mistakes": mistakes_table(names, confusion, _MAX_MISTAKES)}
    counts = confusion[np.ix_(used, used)].tolist()
    return {"names": [names[label] for label in used], "counts": counts}


def _shapes(evaluation: Evaluation, kind: str) -> dict[str, Any]:
    """Return the table of mask or keypoint errors, and pictures of the objects that fit worst."""
    errors, dataset, crops = evaluation.diagnosis.shapes[kind], evaluation.dataset, []
    for row, object_row, fit in errors.worst:
        image = evaluation.records.images.describe(evaluation.predictions.images[row])
        if dataset:
            with suppress(InputError):  # an image that cannot be read has no picture
                crop = _crop_shape(dataset, evaluation.predictions, row, object_row, side=224)
                crops.append((encode_jpeg(crop, _JPEG_QUALITY), image, f"{fit:.2f}"))
    rows = [
        [f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row.values()]
        for row in errors.rows
    ]
    columns = list(errors.rows[0]) if rows else []
    return {"table": Table(columns, rows, 1 if kind == "segm" else 2), "crops": crops}


def _suspects(evaluation: Evaluation) -> dict[str, Any]:
    crops, rows = [], []
    for number, suspect in enumerate(evaluation.diagnosis.suspects):
        image = evaluation.records.images.describe(suspect.image)
        row = [image, suspect.doubt, f"{suspect.score:.2f}"]
        if evaluation.dataset and number < _MAX_CROPS:
            with suppress(InputError):  # an image that cannot be read is listed instead
                crop = _crop_suspect(evaluation.dataset, suspect, side=232)
                crops.append((encode_jpeg(crop, _JPEG_QUALITY), *row))
                continue
        rows.append(row)
    return {"crops": crops, "rows": rows}


def _worst_images(evaluation: Evaluation) -> Iterator[tuple[bytes | None, str]]:
    """Yield a JPEG (None if unreadable) and a caption for each image with the most errors."""
    dataset, predictions, records = evaluation.dataset, evaluation.predictions, evaluation.records
    if not dataset:
        return
    for index, errors in evaluation.diagnosis.worst:
        caption = f"{records.images.describe(index)}: {errors}"
        try:
            if records.classifies:
                found = predictions.of_image(index).above(_CLASSIFIER_THRESHOLD)
                pixels = beside_labels(dataset, index, found, records.categories, side=240)
            else:
                pixels = _mark_errors(dataset, index, predictions, evaluation.diagnosis, side=480)
            yield encode_jpeg(pixels, _JPEG_QUALITY), caption
        except InputError as error:
            yield None, f"{caption}. {error}"


def _mark_errors(
    dataset: Dataset, index: int, predictions: Predictions, diagnosis: Diagnosis, side: int
) -> np.ndarray:
    """Draw an image's labels beside its predictions, marking missed objects and false positives."""
    records = dataset.records
    image = dataset.image(index)
    plain = decode_to_fit(image, side)

    def marked(
        found: Detections, is_error: np.ndarray, word: str, colour: Colour, scores: bool
    ) -> np.ndarray:
        canvas = Canvas(plain.copy(), "rgb")
        classes = [asdict(each) | {"name": f"{word} {each.name}"} for each in records.categories]
        agreed = found.take(np.flatnonzero(~is_error))
        canvas.add_detections(agreed, classes, image.size(), colour=_GREEN, captions=False)
        errors = found.take(np.flatnonzero(is_error))
        canvas.add_detections(errors, classes, image.size(), scores, colour=colour)
        return canvas.picture

    assert diagnosis.thresholds is not None
    is_confident = predictions.confident(diagnosis.thresholds.values)
    rows = np.flatnonzero(is_confident & (predictions.images == index))
    is_missed = np.isin(np.r_[records.rows_of(index)], diagnosis.missed)
    is_false = np.isin(rows, diagnosis.false_positives)
    truth = labels_as_detections(records, index)
    labels = marked(truth, is_missed, "missed", _YELLOW, scores=False)
    predicted = marked(predictions.detections(rows), is_false, "false", _RED, scores=True)
    return tile([("labels", labels), ("predictions", predicted)], columns=2)


def _crop_shape(
    dataset: Dataset, predictions: Predictions, row: int, object_row: int, side: int
) -> np.ndarray:
    """Draw one object's labelled mask or keypoints beside the predicted ones, in two squares."""
    records, index = dataset.records, int(predictions.images[row])
    label = labels_as_detections(records, index).take([object_row - records.rows_of(index).start])
    plain, origin, scale = _square(dataset.image(index), _corners(label.boxes[0]), 1.3, side)
    to_square = np.column_stack([np.eye(2) * scale, (scale - 1) / 2 - scale * origin])
    classes, crops = list(map(asdict, records.categories)), []
    predicted = predictions.detections(np.array([row]))
    for title, found, colour in (("label", label, _GREEN), ("prediction", predicted, _RED)):
        found.boxes = (found.boxes - [*origin, 0, 0]) * scale
        if found.keypoints is not None:
            found.keypoints = (found.keypoints - [*origin, 0]) * [scale, scale, 1]
        for mask in found.decode_masks():
            moved = cv2.warpAffine(mask.astype(np.float32), to_square, (side, side))
            found.masks = [encode_rle(moved.T > 0.5, 0, 0, (side, side))]
        canvas = Canvas(plain.copy(), "rgb")
        canvas.add_detections(found, classes, (side, side), colour=colour, captions=False)
        crops.append((title, canvas.picture))
    return tile(crops, columns=2)


def _square(
    image: LoadedImage, corners: np.ndarray, context: float, side: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Cut out a square of `side` pixels that is `context` times as wide as the (n, 2) `corners`.

    Returns:
        The picture, its top left corner in the image's pixels, and its scale.
    """
    extent = max(context * np.ptp(corners, axis=0).max(), _MIN_CROP)
    extent = min(extent, 1.15 * max(image.size()))
    origin = (corners.min(axis=0) + corners.max(axis=0) - extent) / 2
    scale = side / extent
    pixels = decode_to_fit(image, round(max(image.size()) * min(scale, 1)))
    enlargement = scale * np.divide(image.size(), size_of(pixels))
    matrix = np.column_stack([np.diag(enlargement), (enlargement - 1) / 2 - scale * origin])
    return cv2.warpAffine(pixels, matrix, (side, side), borderValue=(40, 40, 40)), origin, scale


def _crop_suspect(dataset: Dataset, suspect: Suspect, side: int) -> np.ndarray:
    """Draw a square of `side` pixels around a prediction and the label that it contradicts."""
    records = dataset.records
    image = dataset.image(suspect.image)
    if not suspect.box:
        labels = labels_as_detections(records, suspect.image)
        return draw(image, labels, records.categories, scores=False, longest=side)

    boxes = records.objects.boxes
    predicted = _corners(np.array(suspect.box))
    both = predicted
    if suspect.object >= 0:
        both = np.vstack([predicted, _corners(boxes[suspect.object])])
    picture, origin, scale = _square(image, both, _CROP_CONTEXT, side)
    canvas = Canvas(picture, "rgb")

    def outline(corners: np.ndarray, colour: Colour, thickness: int) -> None:
        first, second = (scale * (corners - origin)).clip(-9, side + 9).round().astype(int).tolist()
        cv2.rectangle(canvas.picture, first, second, colour, thickness)

    for box in boxes[records.rows_of(suspect.image)]:
        outline(_corners(box), _GREEN, 1)
    label = "no label"
    if suspect.object >= 0:
        outline(_corners(boxes[suspect.object]), _YELLOW, 2 * canvas.thickness)
        category = records.categories[records.objects.labels[suspect.object]]
        label = f"label: {category.name[:MAX_NAME_LENGTH]}"
    outline(predicted, _RED, canvas.thickness)
    canvas.write(label, (0, 0), _YELLOW, row=1)
    model = f"model: {records.categories[suspect.label].name[:MAX_NAME_LENGTH]} {suspect.score:.2f}"
    canvas.write(model, (0, side), _RED)
    return canvas.picture


def _corners(xywh: np.ndarray) -> np.ndarray:
    return xywh_to_xyxy(xywh).reshape(2, 2)

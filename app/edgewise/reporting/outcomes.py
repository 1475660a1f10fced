"""Saving a run's predictions, scores and gate findings, and writing its report.html."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from edgewise import migrations
from edgewise.atomic import write_bytes
from edgewise.data.records import Records
from edgewise.errors import counted
from edgewise.evaluation import Evaluation
from edgewise.evaluation.analysis.audit import Suspect
from edgewise.evaluation.analysis.tide import TIDE_TERMS
from edgewise.evaluation.gate.baseline import name_thresholds
from edgewise.evaluation.gate.verdict import Change, Comparison
from edgewise.evaluation.metrics import class_confusion
from edgewise.evaluation.predictions import encode_results
from edgewise.reporting.advice import Step
from edgewise.reporting.report import render_report, score_content
from edgewise.reporting.terminal import Table, format_cell
from edgewise.runs.console import printable, show_line
from edgewise.runs.folder import PREDICTIONS_FILE, REPORT_FILE, SUMMARY_FILE, RunFolder
from edgewise.runs.recording import result_saved_first
from edgewise.runs.result import Result

log = logging.getLogger(__name__)

_MIN_ERROR_COST = 0.001  # a type of error that costs less AP50 is left out of the terminal
_MISSED_IN_REPORT = 200
_ROWS_IN_MARKDOWN = 20
_ROWS_IN_TERMINAL = 8
_OUTCOMES = {"ok": "passed", "gate_failed": "failed", "inconclusive": "is inconclusive"}


def save_artifact(result: Result, folder: RunFolder, kind: str, name: str, data: bytes) -> Path:
    """Write a file in the run's folder, list it as the artifact `kind`, and return its path."""
    path = folder.claim(name)
    write_bytes(path, data)
    result.artifacts[kind] = folder.relative(path)
    return path


def save_scores(
    task: str,
    evaluation: Evaluation,
    folder: RunFolder,
    provenance: Mapping[str, Any] | None = None,
) -> Result:
    """Write the predictions, and return a result that a later run can use as its baseline.

    `provenance` is the record of how the model was trained. Model-labelled data is warned of.
    """
    records, predictions = evaluation.records, evaluation.predictions
    counts = records.class_counts().tolist()
    classes = []
    for label, category in enumerate(records.categories):
        scores = {name: values[label] for name, values in evaluation.scores.by_class.items()}
        classes.append(
            {"id": category.id, "name": category.name, "objects": counts[label], **scores}
        )
    result = Result(task, metrics=evaluation.metrics)
    result.details = {
        "images": len(records),
        "data": records.fingerprint(),
        "protocol": asdict(evaluation.protocol),
        "classes": classes,
        "trained_on_images": evaluation.trained_on,
        "left_out_images": evaluation.left_out,
    }
    if evaluation.model_thresholds is not None:
        result.details["thresholds"] = name_thresholds(records, evaluation.model_thresholds)
    if evaluation.dataset is not None:
        count = int(evaluation.dataset.model_labelled(predictions.kinds).sum())
        result.details["model_labelled_scored"] = count
    if count := (provenance or {}).get("model_labelled_images", 0):
        result.details["model_labelled_images"] = count
    for note in _label_notes(result):
        log.warning("%s", note)
    data = evaluation.results_file or encode_results(predictions, records)
    save_artifact(result, folder, "predictions", PREDICTIONS_FILE, data)
    if records.classifies:
        confusion = {
            "format": migrations.CONFUSION_MATRIX.version,
            "classes": [category.name for category in records.categories],
            "matrix": class_confusion(records, predictions).tolist(),
        }
        data = msgspec.json.encode(confusion)
        save_artifact(result, folder, "confusion_matrix", "confusion_matrix.json", data)
    return result


def _label_notes(result: Result) -> list[str]:
    """Return a sentence for each of training and scoring that used model-labelled images."""
    notes = []
    if count := result.details.get("model_labelled_images"):
        notes.append(f"The model was trained on {counted(count, 'model-labelled image')}.")
    if count := result.details.get("model_labelled_scored"):
        notes.append(
            f"{count:,} of the {result.details['images']:,} scored images are model-labelled, so "
            "the score shows agreement with a model, not accuracy. Correct their labels."
        )
    return notes


def write_report(
    result: Result,
    folder: RunFolder,
    evaluation: Evaluation | None = None,
    advice: Iterable[Step | None] = (),
    /,
    **content: Any,
) -> None:
    """Write report.html, after saving `result` so that a failure here only costs the report.

    An `evaluation` adds the scores and the error analysis, which also goes into `result`.
    `advice` has a step for each kind of advice, or None where that kind does not apply.
    `content` is what templates/tasks.jinja needs, and may replace the `status` and `message`.
    """
    with result_saved_first(result, folder):
        values = {"status": result.status, "message": result.message, "metrics": result.metrics}
        if evaluation:
            _record_diagnosis(result, evaluation)
            content |= score_content(evaluation)
            content["label_notes"] = _label_notes(result)
            if left_out := len(evaluation.left_out):
                content["label_notes"].append(
                    f"The score leaves out {counted(left_out, 'image')} that the model was trained "
                    "on, or whose labels are model-labelled."
                )
        if steps := list(filter(None, advice)):
            content["next_steps"] = result.details["next_steps"] = list(map(asdict, steps))
        for step in steps:
            show_line(f"Next step: {step.title}. {step.reason}", "bold")
            show_line(f"  {step.command}")
        page = render_report(result.task, folder.path, **values | content)
        save_artifact(result, folder, "report", REPORT_FILE, page)
        log.info("The report is %s", folder.path / REPORT_FILE)


def _record_diagnosis(result: Result, evaluation: Evaluation) -> None:
    """Add the error analysis to `result`, and print its main points."""
    diagnosis = evaluation.diagnosis
    costs = {key: cost for key, (cost, _) in diagnosis.error_costs.items()}
    if diagnosis.thresholds:
        thresholds = diagnosis.thresholds.values.tolist()
        for row, threshold in zip(result.details["classes"], thresholds, strict=True):
            row["threshold"] = threshold
        result.details["error_costs"] = costs
    if diagnosis.shapes:
        result.details["shape_errors"] = {kind: of.rows for kind, of in diagnosis.shapes.items()}
    suspects = [_suspect_row(evaluation.records, suspect) for suspect in diagnosis.suspects]
    result.details["likely_label_errors"] = suspects

    if notable := [(cost, key) for key, cost in costs.items() if cost >= _MIN_ERROR_COST]:
        costliest = [f"{TIDE_TERMS[key]} {cost:.3f}" for cost, key in sorted(notable)[::-1]]
        show_line(f"Errors that cost most AP50: {', '.join(costliest[:3])}.")
    if suspects:
        show_line(f"The report lists {counted(len(suspects), 'likely label error')}.")


def _suspect_row(records: Records, suspect: Suspect) -> dict[str, Any]:
    label = None
    if suspect.object >= 0:
        category = records.categories[records.objects.labels[suspect.object]]
        label = {"category": category.name, "bbox": records.objects.boxes[suspect.object].tolist()}
    return {
        "file_name": records.images.names.text(suspect.image),
        "image_id": records.image_id(suspect.image),
        "kind": suspect.kind,
        "doubt": suspect.doubt,
        "score": suspect.score,
        "category": records.categories[suspect.label].name,
        "bbox": list(suspect.box) or None,
        "label": label,
    }


def save_baseline_comparison(
    result: Result, comparison: Comparison, records: Records, folder: RunFolder
) -> dict[str, Table]:
    """Print the gate's findings, save them in `result` and summary.md, and return their tables."""
    objects = records.objects
    lost = [loss.change for loss in comparison.lost_classes]
    missed, missed_rows = [], []
    for row in comparison.newly_missed:
        image, box = objects.images[row], objects.boxes[row]
        category = records.categories[objects.labels[row]]
        ids = {"image_id": records.image_id(image), "category_id": category.id}
        missed.append(ids | {"bbox": box.tolist()})
        if len(missed) <= _MISSED_IN_REPORT:
            rounded = str(box.round().astype(int).tolist())
            missed_rows.append([records.images.describe(image), category.name, rounded])
    result.details["baseline"] = {
        "run": comparison.baseline,
        "changes": [asdict(change) for change in comparison.changes],
        "at_thresholds": [asdict(change) for change in comparison.at_thresholds],
        "moved_classes": [asdict(change) for change in comparison.moved_classes],
        "lost_classes": [asdict(change) for change in lost],
        "newly_missed": missed,
    }

    lost_names = {change.name for change in lost}
    moved = [change for change in comparison.moved_classes if change.name not in lost_names]
    moved_title = f"{'Other classes' if lost else 'Classes'} that changed beyond noise"
    tables = {
        "Against the baseline": _change_table("metric", comparison.changes),
        "At each model's confidence thresholds": _change_table("metric", comparison.at_thresholds),
        f"Classes that prevent a pass ({len(lost)})": _change_table("class", lost),
        f"{moved_title} ({len(moved)})": _change_table("class", moved),
        f"Newly missed objects ({len(missed):,})": Table(["image", "class", "box"], missed_rows, 3),
    }
    tables = {title: table for title, table in tables.items() if table.rows}
    summary = [f"## The accuracy gate {_OUTCOMES[comparison.status]}", _as_text(comparison.reason)]
    for title, table in tables.items():
        show_line(title, "bold")
        table.show(_ROWS_IN_TERMINAL)
        summary += [f"### {title}", _as_markdown(table)]
    save_artifact(result, folder, "summary", SUMMARY_FILE, ("\n\n".join(summary) + "\n").encode())
    if comparison.status == "ok":
        log.info("Gate passed: %s", comparison.reason)
    return tables


def _change_table(subject: str, changes: list[Change]) -> Table:
    rows = [
        [each.name, each.before, each.after, each.drop, "{:.4f} to {:.4f}".format(*each.interval)]
        for each in changes
    ]
    return Table([subject, "baseline", "now", "loss", "90% interval"], rows)


def _as_markdown(table: Table) -> str:
    columns, rows, texts = table
    lines = [columns, ["---"] * texts + ["---:"] * (len(columns) - texts)]
    for row in rows[:_ROWS_IN_MARKDOWN]:
        lines.append([*map(_as_code, row[:texts]), *map(format_cell, row[texts:])])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _as_text(text: str) -> str:
    """Escape a sentence for Markdown, so that a class name in it cannot become markup or a link."""
    escaped = re.sub(r"([\\`*_\[\]<>|~&#!$])", r"\\\1", printable(text))
    # An escape does not stop a mention or a bare link, but a zero-width space does.
    return re.sub(r"(@|:(?=//)|(?<=www)\.)", r"\1&#8203;", escaped)


def _as_code(text: str) -> str:
    """Format a name as Markdown code, so that it is never a link, a mention or markup."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return " ".join([fence, printable(text).replace("|", r"\|"), fence])

"""What the tasks that score predictions show and save."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property

import msgspec

from edgewise.atomic import write_bytes
from edgewise.data.dataset import Dataset
from edgewise.data.records import Records
from edgewise.evaluation.diagnosis import Diagnosis, diagnose
from edgewise.evaluation.metrics import Scores, class_confusion
from edgewise.evaluation.predictions import Predictions
from edgewise.evaluation.protocol import Protocol
from edgewise.evaluation.results_file import write_results
from edgewise.reporting import scores as terminal
from edgewise.reporting.html.page import Markup, page
from edgewise.reporting.html.runs import outcome
from edgewise.reporting.html.scores import diagnosis_sections, score_sections, worst_images
from edgewise.results import Result
from edgewise.tasks.job import Job

log = logging.getLogger(__name__)


@dataclass
class Scored:
    records: Records
    predictions: Predictions
    scores: Scores
    protocol: Protocol = field(default_factory=Protocol)
    dataset: Dataset | None = None  # where the images are at hand
    min_precision: float | None = None

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.records, self.predictions, self.protocol, self.min_precision)

    def show(self, what: str) -> None:
        terminal.show_metrics({what: self.scores.metrics})
        terminal.show_classes(self.records, self.scores)
        terminal.show_copy_lines(self.scores.metrics)
        if self.records.classifies:
            terminal.show_confusion(
                [each.name for each in self.records.categories],
                class_confusion(self.records, self.predictions),
            )

    def save(self, job: Job, results_file: bytes | None = None) -> Result:
        """A result that a later run can take as its baseline. `results_file` is saved as it is."""
        records, saved = self.records, job.claim("predictions.json")
        if results_file is None:
            write_results(saved, self.predictions, records)
        else:
            write_bytes(saved, results_file)
        counts = records.class_counts().tolist()
        classes = [
            {
                "id": each.id,
                "name": each.name,
                "objects": counts[at],
                **{name: values[at] for name, values in self.scores.by_class.items()},
            }
            for at, each in enumerate(records.categories)
        ]
        details = {
            "images": len(records),
            "data": records.fingerprint(),
            "protocol": asdict(self.protocol),
            "classes": classes,
        }
        result = Result(
            job.config.task.name,
            "ok",
            dict(self.scores.metrics),
            {"predictions": job.relative(saved)},
            "",
            details,
        )
        if records.classifies:
            names, matrix = (
                [each["name"] for each in classes],
                class_confusion(records, self.predictions).tolist(),
            )
            write_bytes(
                saved := job.claim("confusion_matrix.json"),
                msgspec.json.encode({"format": 1, "classes": names, "matrix": matrix}),
            )
            result.artifacts["confusion_matrix"] = job.relative(saved)
        return result

    def report(self, job: Job, result: Result, first: Iterable[Markup] = ()) -> Result:
        """Write the report, with `first` above the scores, and add what it found to the result."""
        if not job.config.report:
            return result
        diagnosis, records = self.diagnosis, self.records
        terminal.show_diagnosis(diagnosis)
        if diagnosis.thresholds:
            for row, value in zip(
                result.details["classes"], diagnosis.thresholds.values.tolist(), strict=True
            ):
                row["threshold"] = value
            result.details["error_costs"] = {
                kind: cost for kind, (cost, _) in diagnosis.error_costs.items()
            }
        result.details["likely_label_errors"] = [
            {
                "file_name": records.images.names.text(each.image),
                "doubt": each.doubt,
                "score": each.score,
            }
            for each in diagnosis.suspects
        ]
        pictures = worst_images(self.dataset, self.predictions, diagnosis) if self.dataset else ()
        return write_report(
            job,
            result,
            [
                *first,
                *score_sections(records, self.scores),
                *diagnosis_sections(records, diagnosis),
                *pictures,
            ],
        )


def write_report(job: Job, result: Result, sections: Iterable[Markup]) -> Result:
    if job.config.report:
        title = f"Edgewise {result.task}: {job.folder.resolve().name}"
        write_bytes(path := job.claim("report.html"), page(title, *outcome(result), *sections))
        result.artifacts["report"] = job.relative(path)
        log.info("The report is %s", path)
    return result

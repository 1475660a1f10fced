"""What the tasks that score predictions show and save."""

import msgspec

from edgewise.atomic import write_bytes
from edgewise.data.records import Records
from edgewise.evaluation.metrics import Scores, class_confusion
from edgewise.evaluation.predictions import Predictions
from edgewise.reporting.tables import show_classes, show_confusion, show_metrics
from edgewise.results import Result
from edgewise.tasks.job import Job


def present(
    job: Job, what: str, records: Records, predictions: Predictions, scores: Scores
) -> Result:
    """Show the scores, and give a result that holds them."""
    show_metrics({what: scores.metrics})
    show_classes(records, scores)
    counts = records.class_counts().tolist()
    classes = [
        {
            "id": each.id,
            "name": each.name,
            "objects": counts[at],
            **{name: values[at] for name, values in scores.by_class.items()},
        }
        for at, each in enumerate(records.categories)
    ]
    result = Result(
        job.config.task.name,
        metrics=dict(scores.metrics),
        details={"images": len(records), "classes": classes},
    )
    if records.classifies:
        names, matrix = (
            [each.name for each in records.categories],
            class_confusion(records, predictions),
        )
        show_confusion(names, matrix)
        confusion = {"format": 1, "classes": names, "matrix": matrix.tolist()}
        write_bytes(saved := job.claim("confusion_matrix.json"), msgspec.json.encode(confusion))
        result.artifacts["confusion_matrix"] = job.relative(saved)
    return result

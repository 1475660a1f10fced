"""Scores in the terminal."""

from collections.abc import Mapping, Sequence

import numpy as np

from edgewise.data.records import Records
from edgewise.evaluation.diagnosis import Diagnosis
from edgewise.evaluation.metrics import Scores, main_metric
from edgewise.reporting.console import show, show_line
from edgewise.reporting.tables import figure, make_table
from edgewise.results import Metrics

_MOST_CLASSES, _WHOLE_MATRIX = 20, 12
_GROUPS = ("bbox_mAP", "segm_mAP", "keypoints_mAP", "top", "voc", "AR@")


def metric_groups(metrics: Metrics) -> list[list[str]]:
    """The main figures' names, with a list for each kind of prediction."""
    groups = [[name for name in metrics if name.startswith(prefix)] for prefix in _GROUPS]
    return [group for group in groups if group]


def show_metrics(rows: Mapping[str, Metrics]) -> None:
    """A row for each thing that was scored."""
    for names in metric_groups(next(iter(rows.values()))):
        columns = ["", names[0], *(name.partition("_")[2] or name for name in names[1:])]
        figures = ([title, *(figure(row[name]) for name in names)] for title, row in rows.items())
        show(make_table(columns, figures))


def class_rows(records: Records, scores: Scores) -> tuple[list[str], list[list[object]]]:
    """Columns, and a row for each class that has labels, worst first."""
    main, counts = scores.by_class[main_metric(scores.metrics)], records.class_counts().tolist()
    order = sorted(
        (at for at, value in enumerate(main) if value is not None), key=lambda at: main[at] or 0
    )
    rows = [
        [
            records.categories[at].name,
            counts[at],
            *(figure(each[at]) for each in scores.by_class.values()),
        ]
        for at in order
    ]
    return ["class", "images" if records.classifies else "objects", *scores.by_class], rows


def show_classes(records: Records, scores: Scores) -> None:
    columns, rows = class_rows(records, scores)
    if len(rows) > _MOST_CLASSES:
        columns[0] = f"worst {_MOST_CLASSES} of {len(rows)} classes"
    if rows:
        show(make_table(columns, rows[:_MOST_CLASSES]))


def show_confusion(names: Sequence[str], matrix: np.ndarray) -> None:
    """Whole if it fits a terminal, and otherwise its commonest mistakes."""
    if len(names) <= _WHOLE_MATRIX:
        rows = (
            [f"{at}: {names[at]}", *(each or "." for each in row)]
            for at, row in enumerate(matrix.tolist())
        )
        show(make_table(["true \\ predicted", *map(str, range(len(names)))], rows))
        return
    show(
        make_table(
            ["true", "predicted", "images"], commonest_mistakes(names, matrix, _WHOLE_MATRIX), 2
        )
    )


def commonest_mistakes(names: Sequence[str], matrix: np.ndarray, most: int) -> list[list[object]]:
    wrong = [(a, b) for a, b in np.argwhere(matrix).tolist() if a != b]
    return [
        [names[a], names[b], matrix[a, b]]
        for a, b in sorted(wrong, key=lambda at: -matrix[at])[:most]
    ]


def show_copy_lines(metrics: Metrics) -> None:
    """COCO's six figures, to paste into a table."""
    for names in metric_groups(metrics):
        if len(names) == 6:
            figures = " ".join(
                f"{-1 if metrics[name] is None else metrics[name]:.3f}" for name in names
            )
            show_line(f"{names[0]}_copypaste: {figures}")


def show_diagnosis(diagnosis: Diagnosis) -> None:
    costs = sorted(
        ((cost, kind) for kind, (cost, _) in diagnosis.error_costs.items() if cost >= 0.001),
        reverse=True,
    )
    if costs:
        show_line(
            "Errors that cost most AP50: "
            f"{', '.join(f'{kind} {cost:.3f}' for cost, kind in costs[:3])}."
        )
    if diagnosis.suspects:
        show_line(f"The report lists {len(diagnosis.suspects)} likely label errors.")

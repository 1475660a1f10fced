"""Tables of scores."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from edgewise.data.records import Records
from edgewise.evaluation.metrics import Scores, main_metric
from edgewise.reporting.console import printable, show
from edgewise.results import Metrics

_MOST_CLASSES, _WHOLE_MATRIX = 20, 12
_GROUPS = ("bbox_mAP", "segm_mAP", "keypoints_mAP", "top")


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if abs(value) < 10 else f"{value:,.1f}"


def make_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> Table:
    """The first columns are text, and the rest are figures."""
    table = Table(box=box.SIMPLE_HEAD)
    for at, name in enumerate(columns):
        table.add_column(
            Text(printable(name)), justify="left" if at < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    return table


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
    wrong = np.argwhere(matrix * ~np.eye(len(names), dtype=bool)).tolist()
    commonest = sorted(wrong, key=lambda pair: -matrix[*pair])[:_WHOLE_MATRIX]
    show(
        make_table(
            ["true", "predicted", "images"],
            ([names[a], names[b], matrix[a, b]] for a, b in commonest),
            2,
        )
    )

"""Tables of scores."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from edgewise.reporting.console import printable, show
from edgewise.results import Metrics

_MOST_CLASSES = 20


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


def show_metrics(rows: Mapping[str, Metrics]) -> None:
    """COCO's six AP figures, in a row for each thing that was scored."""
    names = [name for name in next(iter(rows.values())) if "_mAP" in name]
    columns = ["", names[0], *(name.partition("_")[2] for name in names[1:])]
    show(
        make_table(
            columns,
            ([title, *(figure(row[name]) for name in names)] for title, row in rows.items()),
        )
    )


def show_classes(names: Sequence[str], counts: Sequence[int], ap: Sequence[float | None]) -> None:
    """The classes that have labels, worst first."""
    scored = sorted(
        (each, name, count)
        for name, count, each in zip(names, counts, ap, strict=True)
        if each is not None
    )
    rows = [(name, count, figure(each)) for each, name, count in scored[:_MOST_CLASSES]]
    title = (
        "class" if len(scored) <= _MOST_CLASSES else f"worst {len(rows)} of {len(scored)} classes"
    )
    if rows:
        show(make_table([title, "objects", "AP"], rows))

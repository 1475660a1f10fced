"""Tables, whose cells are always text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from edgewise.reporting.console import printable


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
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

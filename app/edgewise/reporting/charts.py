"""A bar chart, in the terminal and as an SVG file."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from rich.table import Table
from rich.text import Text

from edgewise.atomic import write_bytes
from edgewise.reporting.console import console, printable, show

Bars = Sequence[tuple[str, float]]

_CELLS = 40
_ROW, _BAR, _LETTER = 30, 440, 9  # pixels


def show_bars(title: str, bars: Bars) -> None:
    longest = max(value for _, value in bars) or 1
    block = "█" if console.encoding.startswith("utf") else "#"
    grid = Table.grid(padding=(0, 1))
    for name, value in bars:
        bar = Text.assemble((block * round(_CELLS * value / longest), "cyan"), f" {value:,.0f}")
        grid.add_row(Text(f"  {printable(name)}"), bar)
    show(Text(f"  {title}", "bold"))
    show(grid)
    show("")


def save_bars(path: Path, title: str, bars: Bars) -> None:
    longest = max(value for _, value in bars) or 1
    left = 24 + _LETTER * max(len(printable(name)) for name, _ in bars)
    parts = [f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>']
    for row, (name, value) in enumerate(bars):
        y, width = 40 + _ROW * row, _BAR * value / longest
        parts += [
            f'<text x="{left - 8}" y="{y + 16}" text-anchor="end">{escape(printable(name))}</text>',
            f'<rect x="{left}" y="{y}" width="{width:.1f}" height="22" fill="#2b7bba"/>',
            f'<text x="{left + width + 6:.1f}" y="{y + 16}">{value:,.0f}</text>',
        ]
    size = f'width="{left + _BAR + 80}" height="{48 + _ROW * len(bars)}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    )
    write_bytes(
        path, "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"]).encode()
    )

"""Line charts as inline SVG, and bars and matrices as table cells."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from edgewise.reporting.html.page import Markup, tag

Series = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]

COLOURS = (
    "#2b6cb0",
    "#dd6b20",
    "#2f855a",
    "#c53030",
    "#805ad5",
    "#8b5e3c",
    "#d53f8c",
    "#00a3b4",
    "#718096",
    "#a0a020",
)
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 440, 270, 44, 14, 12, 42
_MOST_POINTS = 300


def _ticks(largest: float) -> np.ndarray:
    """Round numbers from 0 to just past `largest`."""
    rough = (largest or 1) / 5
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * each for each in (1, 2, 5, 10) if unit * each >= rough * 0.999)
    return np.arange(math.ceil((largest or 1) / step - 1e-9) + 1) * step


def line_chart(
    title: str, across: str, series: Mapping[str, Series], to_one: bool = False
) -> Markup:
    """Both axes start at 0. With `to_one`, both end at 1."""
    xs, ys = (
        _ticks(1 if to_one else max(max(each[axis], default=0) for each in series.values()))
        for axis in (0, 1)
    )

    def place(x: float, y: float) -> tuple[float, float]:
        height = _HEIGHT - _TOP - _BOTTOM
        return round(_LEFT + x / xs[-1] * (_WIDTH - _LEFT - _RIGHT), 1), round(
            _TOP + height * (1 - y / ys[-1]), 1
        )

    parts = [tag("text", across, x=_WIDTH / 2, y=_HEIGHT - 4, text_anchor="middle")]
    parts += [
        tag("text", f"{x:g}", x=place(x, 0)[0], y=_HEIGHT - _BOTTOM + 17, text_anchor="middle")
        for x in xs
    ]
    for y in ys:
        level = place(0, y)[1]
        parts.append(
            tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=level, y2=level, stroke="#e1e6ee")
        )
        parts.append(tag("text", f"{y:g}", x=_LEFT - 6, y=level + 4, text_anchor="end"))
    key = []
    for (name, values), colour in zip(series.items(), COLOURS, strict=False):
        points = [place(x, y) for x, y in zip(*values, strict=True)]
        points = points[: -1 : len(points) // _MOST_POINTS + 1] + points[-1:]
        path = " ".join(f"{x},{y}" for x, y in points)
        parts.append(
            tag(
                "polyline",
                points=path,
                fill="none",
                stroke=colour,
                stroke_width=2,
                stroke_linejoin="round",
            )
        )
        parts += [
            tag("circle", cx=x, cy=y, r=3, fill=colour) for x, y in points if len(points) <= 12
        ]
        key.append(tag("span", tag("i", style=f"background:{colour}"), name))
    chart = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("b", title), chart, tag("figcaption", *key, class_="key"))


def bar(share: float, text: str) -> Markup:
    """For a table's cell."""
    percent = round(100 * min(max(share, 0), 1))
    shading = f"linear-gradient(90deg,#b9d3ee {percent}%,#f1f4f8 {percent}%)"
    return tag("div", text, style=f"background:{shading};min-width:6rem;padding:0 .4rem")


def matrix(names: Sequence[str], counts: np.ndarray) -> Markup:
    """Each cell is shaded by its share of its row: blue where it is right, and red elsewhere."""
    rows = []
    for at, (name, row) in enumerate(zip(names, counts.tolist(), strict=True)):
        cells = []
        for column, count in enumerate(row):
            colour, depth = (
                "43 108 176" if column == at else "197 48 48",
                (count / max(sum(row), 1)) ** 0.6,
            )
            cells.append(
                tag("td", count or "", style=f"background:rgb({colour}/{0.6 * depth:.2f})")
            )
        rows.append(tag("tr", tag("th", name), *cells))
    head = tag("thead", tag("tr", tag("td"), *(tag("th", name) for name in names)))
    return tag("div", tag("table", head, tag("tbody", *rows), class_="matrix"), class_="wide")

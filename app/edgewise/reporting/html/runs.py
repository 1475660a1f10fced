"""The sections about a run as a whole: its outcome, training, candidates, comparison or check."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from edgewise.data.notes import Note
from edgewise.evaluation.metrics import headline_metrics
from edgewise.reporting.baseline import ComparisonTables
from edgewise.reporting.candidates import candidate_table
from edgewise.reporting.checking import class_table
from edgewise.reporting.html.page import Markup, grid, picture, section, table, tag
from edgewise.reporting.html.plots import Series, line_chart
from edgewise.reporting.tables import figure
from edgewise.results import Result

_BESIDE_THE_SCORES = (
    "accuracy_drop",
    "latency_ms_p50",
    "images_per_second",
    "faults",
    "warnings",
    "repairs",
)
_MOST_ITEMS = 200


def outcome(result: Result) -> Iterator[Markup]:
    if result.message:
        yield tag("p", result.message, class_=f"status {result.status}")
    names = [
        *headline_metrics(result.metrics),
        *(name for name in _BESIDE_THE_SCORES if name in result.metrics),
    ]
    yield tag(
        "div",
        *(tag("div", tag("b", figure(result.metrics[name])), name) for name in names),
        class_="tiles",
    )


def training_section(history: Sequence[Mapping[str, Any]]) -> Iterator[Markup]:
    def series(prefix: str, names: Sequence[str]) -> dict[str, Series]:
        rows = {name: [row for row in history if prefix + name in row] for name in names}
        return {
            name: ([row["epoch"] for row in own], [row[prefix + name] for row in own])
            for name, own in rows.items()
        }

    keys = dict.fromkeys(key for row in history for key in row)
    losses = series("loss/", [key[5:] for key in keys if key.startswith("loss/")])
    scores = series(
        "val/", headline_metrics({key[4:]: 0 for key in keys if key.startswith("val/")})
    )
    charts = [
        line_chart(title, "epoch", each)
        for title, each in (("Losses", losses), ("Validation", scores))
        if each
    ]
    if charts:
        yield section("Training", "", grid(*charts))


def candidates_section(candidates: Sequence[Mapping[str, Any]]) -> Markup:
    note = (
        "Every figure was measured on the build host, not on the device. "
        "The worst class is the one that lost most."
    )
    return section("Builds", note, table(*candidate_table(candidates), 2))


def comparison_sections(tables: ComparisonTables) -> Iterator[Markup]:
    for title, columns, rows, text_columns in tables:
        yield section(title, "", table(columns, rows, text_columns))


def check_sections(
    splits: Mapping[Any, Any], notes: Sequence[Note], model: str, sheets: Mapping[Any, bytes]
) -> Iterator[Markup]:
    findings = []
    for note in sorted(notes, key=lambda note: ("fault", "warning", "repair").index(note.severity)):
        items = [tag("li", each) for each in note.items[:_MOST_ITEMS]]
        items += [tag("li", "check.json has the rest.")] * (note.count > _MOST_ITEMS)
        title = tag(
            "p",
            tag("b", f"{note.severity.capitalize()}: {note.subject} ({note.count:,})."),
            f" {note.outcome}",
        )
        findings += [
            title,
            tag(
                "details",
                tag("summary", f"In {note.source}"),
                tag("ul", *items),
                **{"open": ""} if note.count <= 5 else {},
            ),
        ]
    yield section("Findings", "" if findings else "Nothing was found wrong.", *findings)
    yield section("Model and target", "", tag("p", model))
    for split, found in splits.items():
        sheet = (
            [picture(sheets[split], "Some of its images, with their labels.")]
            if split in sheets
            else []
        )
        yield section(
            f"The {split} split",
            f"{found['images']:,} images. {found['origin']}",
            table(*class_table(found["classes"]), 2),
            *sheet,
        )

"""The table of a compile run's candidates."""

from collections.abc import Mapping, Sequence
from typing import Any

from edgewise.reporting.console import show
from edgewise.reporting.tables import figure, make_table


def candidate_table(candidates: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """From the `candidates` of a result's details. The first row is the checkpoint's."""
    metrics, timed = (
        list(candidates[0]["metrics"]),
        any("latency_ms_p50" in each for each in candidates),
    )
    columns = [
        "build",
        "outcome",
        *metrics,
        "drop",
        "worst class",
        "MB",
        *["ms on this host"] * timed,
    ]
    rows = []
    for each in candidates:
        worst, latency = each.get("worst_class"), each.get("latency_ms_p50")
        rows.append(
            [
                each["name"],
                each.get("outcome", ""),
                *(figure(each["metrics"][name]) for name in metrics),
                figure(each.get("drop")),
                f"{worst[0]} {-worst[1]:+.3f}" if worst else "-",
                f"{each['bytes'] / 1e6:.1f}",
                *[f"{latency:.1f}" if latency else "-"] * timed,
            ]
        )
    return columns, rows


def show_candidates(candidates: Sequence[Mapping[str, Any]]) -> None:
    show(make_table(*candidate_table(candidates), text_columns=2))

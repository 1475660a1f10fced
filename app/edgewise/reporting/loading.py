"""The table of one loader's timings."""

from collections.abc import Mapping

from edgewise.loaders.timing import Timing
from edgewise.reporting.console import show
from edgewise.reporting.tables import make_table


def show_timings(rows: Mapping[str, Timing], limit: float) -> None:
    speeds = [
        [name, f"{row.images_per_second:,.0f}", f"{row.images_per_second / limit:.0%}",
         f"{row.first_batch_seconds:.2f} s", f"{row.peak_memory_mb:,.0f} MB"]
        for name, row in rows.items()
    ]  # fmt: skip
    speeds.append(["decoding alone", f"{limit:,.0f}", "100%", "", ""])
    show(make_table(["", "images/s", "of the limit", "first batch", "peak memory"], speeds))
    stages = list(next(iter(rows.values())).stage_ms)
    times = (
        [name, *(f"{row.stage_ms.get(stage, 0):.2f}" for stage in stages)]
        for name, row in rows.items()
    )
    show(make_table(["ms an image, in a worker", *stages], times))

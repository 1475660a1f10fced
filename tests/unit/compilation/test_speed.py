"""Choosing among builds by speed. Every time here is made up, so nothing is timed."""

from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from edgewise.compilation.exporters import EXPORTERS, Build
from edgewise.compilation.search import Search, speed
from edgewise.compilation.search.trials import ScoredBuild
from edgewise.compilation.target import Target
from edgewise.evaluation.gate.verdict import Verdict
from tests.unit.compilation.tiny import builder_for

HOST = Target("host", "host", {}, 17, 8, ["cpu"], ["int8", "fp32"])
FP32, INT8, OPENVINO = "fp32", "int8", "fp32 on OpenVINO"
BUILDS = [
    Build("fp32", b"", ["cpu"]),
    Build("int8", b"", ["cpu"]),
    Build("fp32", b"", ["openvino"]),
]


def chosen(cpu_times, latencies, **settings):
    """The name of the build that ships. Both lists are in the order of BUILDS."""

    def forward_seconds(builds):
        return [cpu_times[BUILDS.index(build)] for build in builds]

    trials = SimpleNamespace(forward_seconds=forward_seconds)
    search = Search(builder_for(b"", HOST, [], **settings), trials)
    search._exporters = [EXPORTERS["onnxruntime"], EXPORTERS["openvino"]]
    search.scored = [
        ScoredBuild(build, Verdict("ok", 0, ""), None, None, latency={"latency_ms_p50": latency})
        for build, latency in zip(BUILDS, latencies, strict=True)
    ]
    return search.choose().build.name


@pytest.mark.parametrize("latencies", [(5, 90, 90), (90, 5, 90), (90, 90, 5)])
@pytest.mark.parametrize(
    ("cpu_times", "name"),
    [
        ((10, 6, 10), INT8),
        ((10, 9.5, 9.8), FP32),  # a near tie goes to the build that loses no accuracy
        ((10, 13, 9.5), FP32),
        ((10, 10, 8.5), OPENVINO),
    ],
)
def test_latency_on_a_busy_machine_does_not_choose_the_build(cpu_times, name, latencies):
    assert chosen(cpu_times, latencies) == name


def test_a_build_over_the_latency_budget_is_not_chosen():
    assert chosen((10, 6, 10), (20, 40, 20), max_latency_ms=30) == FP32


def measure(monkeypatch, *costs, tick=1e-9):
    """Run `cpu_seconds` on functions whose calls take the seconds that each of `costs` yields."""
    spent = []
    clock = SimpleNamespace(process_time=lambda: sum(spent) // tick * tick)
    monkeypatch.setattr(speed, "time", clock)
    passes = [lambda each=each: spent.append(next(each)) for each in costs]
    return speed.cpu_seconds(passes), sum(spent)


def test_a_burst_of_other_work_does_not_count(monkeypatch):
    slowdowns = chain(repeat(4, 7), repeat(1))  # shared, so it hits whichever function runs first
    costs = [(0.04 * each for each in slowdowns), (0.05 * each for each in slowdowns)]
    assert measure(monkeypatch, *costs)[0] == pytest.approx([0.04, 0.05])


def test_a_clock_with_coarse_ticks_still_measures_a_short_pass(monkeypatch):
    seconds, _ = measure(monkeypatch, repeat(0.001), repeat(0.0013), tick=1 / 64)
    assert seconds == pytest.approx([0.001, 0.0013], rel=0.05)


def test_long_passes_get_only_one_round(monkeypatch):
    seconds, total = measure(monkeypatch, repeat(15), repeat(12))
    assert (seconds, total) == (pytest.approx([15, 12]), 2 * 27)

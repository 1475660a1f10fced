"""Choosing the fastest build that keeps the accuracy, or saying which stage lost it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import islice

from edgewise.compilation import precision
from edgewise.compilation.gate import Verdict
from edgewise.compilation.operators import check_fit
from edgewise.compilation.target import Target
from edgewise.errors import InputError, first_line
from edgewise.evaluation.metrics import Scores
from edgewise.evaluation.predictions import Predictions
from edgewise.structures import ImageError

log = logging.getLogger(__name__)

_STAGES = {"fp32": "export", "fp16": "fp16 conversion", "int8": "int8 calibration"}
_FLOAT_BLOCKS = (1, 3)  # how many of the most sensitive are left in float, try by try
_PROBE_IMAGES = 3
_WORTH_A_DEPENDENCY = 0.9  # of onnxruntime's latency


@dataclass(frozen=True)
class Build:
    precision: str
    graph: bytes
    providers: Sequence[str]
    float_blocks: int = 0

    @property
    def name(self) -> str:
        mixed = f", {self.float_blocks} block{'s' * (self.float_blocks > 1)} in float" * bool(
            self.float_blocks
        )
        return self.precision + mixed + " on OpenVINO" * ("openvino" in self.providers)


@dataclass(frozen=True)
class Candidate:
    build: Build
    verdict: Verdict
    scores: Scores
    predictions: Predictions
    worst_class: tuple[str, float] | None  # the one that lost most, and how much
    latency: dict[str, float]  # on the build host, and only for a target that is like it

    @property
    def passed(self) -> bool:
        return self.verdict.status == "ok"

    @property
    def stage(self) -> str:
        """What made this build differ from the one before."""
        return "OpenVINO" if "openvino" in self.build.providers else _STAGES[self.build.precision]


def check_precision(asked: str, target: Target) -> None:
    if asked not in ("auto", "fp32", *target.precisions):
        raise InputError(
            f"{target.name} has no fast {asked}. "
            f"Set task.precision to auto or one of {', '.join(target.precisions)}."
        )


def builds_at(
    wanted: str, graph: bytes, target: Target, inputs: precision.Inputs
) -> Iterator[Build]:
    """Each is slower and more careful than the last, and is only made if it is asked for."""
    if wanted != "int8":
        yield Build(
            wanted,
            precision.to_fp16(graph, target) if wanted == "fp16" else graph,
            target.providers,
        )
        return
    blocks = precision.quantisable_blocks(graph)
    for spared in (0, *(count for count in _FLOAT_BLOCKS if count < len(blocks))):
        if spared == _FLOAT_BLOCKS[0]:
            log.info("Finding the layers that suffer most from int8.")
            blocks = precision.by_sensitivity(
                graph, target, list(islice(inputs(), _PROBE_IMAGES)), blocks
            )
        layers = [name for block in blocks[spared:] for name in block]
        yield Build(
            wanted, precision.to_int8(graph, target, inputs, layers), target.providers, spared
        )


def try_candidates(
    asked: str,
    graph: bytes,
    target: Target,
    inputs: precision.Inputs,
    trial: Callable[[Build], Candidate],
) -> list[Candidate]:
    """float32 comes first: if it loses the accuracy, no precision is to blame."""
    tried = [trial(Build("fp32", graph, target.providers))]
    if not tried[0].passed:
        return tried
    for wanted in target.precisions if asked == "auto" else [asked]:
        try:
            for build in builds_at(wanted, graph, target, inputs) if wanted != "fp32" else ():
                check_fit(build.graph, target)
                tried.append(trial(build))
                if tried[-1].passed:
                    break
        except Exception as error:  # the converters raise many unrelated types
            if isinstance(error, ImageError):
                raise
            problem = f"This model cannot be built in {wanted}: {first_line(error)}."
            log.debug("%s", problem, exc_info=True)
            if asked != "auto":
                raise InputError(f"{problem} Set task.precision=auto.") from None
            log.warning("%s", problem)
        found = any(each.passed and each.build.precision == wanted for each in tried)
        if found and not target.is_like_build_host:
            break
    if asked == "auto" and target.is_like_build_host and target.is_x86 and find_spec("openvino"):
        # Only graphs that passed on onnxruntime, which is what the runner falls back on.
        for each in [each for each in tried if each.passed]:
            try:
                tried.append(trial(replace(each.build, providers=["openvino", *target.providers])))
            except InputError as error:
                log.info("OpenVINO is not a candidate for %s: %s", each.build.name, error)
    return tried


def choose(
    tried: Sequence[Candidate],
    asked: str,
    target: Target,
    budget_ms: float | None,
    inputs_agree: bool,
) -> Candidate:
    """The best that passed. If none did, the nearest miss, whose verdict names the stage."""
    allowed = [
        each
        for each in tried
        if each.build.precision in (target.precisions if asked == "auto" else [asked])
    ]
    passed = [each for each in allowed if each.passed]
    if not passed:
        nearest = min(allowed or tried, key=lambda each: each.verdict.drop or 0)
        if nearest.verdict.status != "gate_failed":
            return nearest
        stage = nearest.stage if inputs_agree else "preprocessing"
        reason = f"{nearest.verdict.reason} The stage that lost it is {stage}."
        return replace(nearest, verdict=replace(nearest.verdict, reason=reason, stage=stage))
    if not target.is_like_build_host:
        return min(
            passed,
            key=lambda each: (
                list(target.precisions).index(each.build.precision) if asked == "auto" else 0
            ),
        )

    def cost(each: Candidate) -> tuple[bool, float]:
        latency = each.latency["latency_ms_p50"]
        return latency > (budget_ms or latency), latency / (
            _WORTH_A_DEPENDENCY if each.stage == "OpenVINO" else 1
        )

    best = min(passed, key=cost)
    if not cost(best)[0]:
        return best
    reason = (
        f"The stage that failed is latency: the fastest accurate build, {best.build.name}, takes "
        f"{best.latency['latency_ms_p50']:.1f} ms, above task.max_latency_ms={budget_ms}. "
        "Train a lighter model.backbone or a smaller image_size."
    )
    return replace(best, verdict=Verdict("gate_failed", best.verdict.drop, reason, "latency"))

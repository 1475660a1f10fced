"""The search for the best build that keeps the checkpoint's accuracy.

`builds.Builder` makes the builds, and `trials.Trials` puts each one through the gate. `Search`
decides which builds are tried, and which one ships.
"""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from edgewise.compilation.exporters import Build, Exporter, choose_exporters
from edgewise.compilation.onnx import check_fit
from edgewise.compilation.onnx.graph import forward_on_cpu
from edgewise.compilation.onnx.tensorrt_check import check_with_tensorrt
from edgewise.compilation.search.builds import Builder, OverflowRefusal
from edgewise.compilation.search.trials import ScoredBuild, Trials
from edgewise.errors import InputError, first_line
from edgewise.evaluation.gate.verdict import Verdict
from edgewise.runner.postprocess import DECODERS
from edgewise.runner.postprocess.boxes import box_iou
from edgewise.runner.postprocess.detections import CLASS, Detections
from edgewise.structures import ImageError

log = logging.getLogger(__name__)

_STAGES = {"fp32": "export", "fp16": "fp16 conversion", "int8": "int8 calibration"}
_OUTCOMES = {"ok": "passed", "gate_failed": "lost too much", "inconclusive": "could not tell"}
# A build displaces a preferred build only if it takes at most this share of its time.
_CLEARLY_FASTER = 0.9

# When scoring is this slow, an int8 build is first screened on a few images.
_SLOW_SCORING_SECONDS = 30
_SCREEN_IMAGES = 4
_FEWEST_SCREEN_OBJECTS = 10  # fewer cannot show that a build is hopeless
_CONFIDENT = 0.5
_SAME_OBJECT_IOU = 0.5


class Search:
    """Tries the precisions and runtimes that the task allows, and chooses the build to ship."""

    def __init__(self, builder: Builder, trials: Trials) -> None:
        self.scored: list[ScoredBuild] = []  # in the order that they were tried
        self._builder = builder
        self._trials = trials
        self._task = task = builder.task
        self._target = target = builder.target
        self._limit = builder.limit
        self._is_auto = task.precision == "auto"
        self._precisions = list(target.precisions) if self._is_auto else [task.precision]
        self._exporters = choose_exporters(task.runtime, target, search=self._is_auto)

    def try_builds(self) -> None:
        """Score the builds at each precision against the checkpoint, and add them to `scored`.

        The ONNX builds come before those for other runtimes. fp32 comes first, because if it fails
        then lower precision is not the cause. Only `task.precision=auto` has a time limit, which
        never skips the first build at a precision.
        """
        self.scored.append(self._score(next(self._builder.builds_at("fp32"))))
        if not self.scored[0].passed:
            return
        if self._is_auto:
            self._limit.start()
        for precision in self._precisions:
            if precision == "fp32":
                check_with_tensorrt(self._builder.graph, self._target)
            else:
                self._try_precision(precision)
            found = any(each.passed and each.build.precision == precision for each in self.scored)
            if found and not self._target.is_like_build_host:
                break  # the builds cannot be timed here, so the target's order decides
        passed = [each.build for each in self._at_allowed_precisions() if each.passed]
        for exporter in self._exporters:
            self._try_runtime(exporter, passed)

    def _score(self, build: Build) -> ScoredBuild:
        started = time.monotonic()
        scored = self._trials.score(build)
        self._limit.scoring_seconds = time.monotonic() - started
        return scored

    def _try_precision(self, precision: str) -> None:
        """Score the builds at one precision until one passes, and check that one with TensorRT."""
        builds = self._builder.builds_at(precision)
        is_slow = self._limit.scoring_seconds >= _SLOW_SCORING_SECONDS
        if self._is_auto and precision == "int8" and is_slow:
            builds = self._without_hopeless(builds)
        try:
            for build in builds:
                check_fit(build.graph, self._target)
                scored = self._score(build)
                if scored.passed:
                    check_with_tensorrt(build.graph, self._target)
                self.scored.append(scored)
                if scored.passed:
                    break
        except ImageError:
            raise
        except Exception as error:  # the converters raise many unrelated types
            cause = error.cause if isinstance(error, OverflowRefusal) else first_line(error)
            problem = f"This model cannot be built in {precision}: {cause}."
            log.debug("%s", problem, exc_info=True)
            if not self._is_auto:
                raise InputError(f"{problem} Set task.precision=auto.") from None
            log.warning("%s", problem)

    def _without_hopeless(self, builds: Iterator[Build]) -> Iterator[Build]:
        """Skip each build that misses over half of fp32's confident detections in a few images."""
        images = list(islice(self._builder.inputs("train"), _SCREEN_IMAGES))
        decoding = self._trials.model.describe_decoding()
        expected = list(_detect(self._builder.graph, images, decoding, _CONFIDENT))
        total = sum(len(detections.scores) for detections in expected)
        for build in builds:
            if total >= _FEWEST_SCREEN_OBJECTS:
                found = _detect(build.graph, images, decoding, _CONFIDENT / 2)
                count = sum(map(_count_found_again, expected, found))
                if count < total / 2:
                    self._limit.leave_out(
                        f"{build.name} was not scored: it finds {count} of the {total} objects "
                        "that the fp32 build detects confidently in a few calibration images."
                    )
                    continue
            yield build

    def _try_runtime(self, exporter: Exporter, passed: Sequence[Build]) -> None:
        """Export and score the `passed` builds for a runtime, if it is required or time allows."""
        is_required = exporter in choose_exporters(self._task.runtime, self._target, search=False)
        for original in passed:
            try:
                build = exporter.export(original, self._target)
                if build != original and (is_required or self._limit.allows(build.name)):
                    self.scored.append(self._score(build))
            except InputError as error:
                log.info("%s is not a candidate for %s: %s", exporter.name, original.name, error)

    def _at_allowed_precisions(self) -> list[ScoredBuild]:
        return [each for each in self.scored if each.build.precision in self._precisions]

    def choose(self) -> ScoredBuild:
        """Return the best build that passed the gate, or else the failed one that came closest."""
        at_precision = self._at_allowed_precisions()
        allowed = [each for each in at_precision if each.build.exporter in self._exporters]
        passed = [each for each in allowed if each.passed]
        if not allowed and any(each.passed for each in at_precision):
            working = next(each for each in at_precision if each.passed).build.exporter.name
            raise InputError(f"This model only runs in {working}. Set task.runtime={working}.")
        if not passed:
            return self._nearest_miss(allowed or at_precision or self.scored)
        if not self._target.is_like_build_host:
            return min(passed, key=self._preference)
        # fp32 loses no accuracy, so a lower precision has to be clearly faster to displace it.
        passed.sort(key=lambda each: (self._preference(each)[0], each.build.precision != "fp32"))
        budget_ms = self._task.max_latency_ms or math.inf
        in_budget = [each for each in passed if _median_ms(each) <= budget_ms]
        return self._fastest(in_budget) if in_budget else _too_slow(passed, budget_ms)

    def _fastest(self, preferred_first: Sequence[ScoredBuild]) -> ScoredBuild:
        """Return the first build that no other is clearly faster than."""
        if len(preferred_first) == 1:
            return preferred_first[0]
        seconds = self._trials.forward_seconds([each.build for each in preferred_first])
        timed = list(zip(preferred_first, seconds, strict=True))
        listed = "; ".join(f"{each.build.name}: {1000 * taken:.1f} ms" for each, taken in timed)
        log.info("Choosing by the CPU time of a forward pass on one thread (%s).", listed)
        return next(each for each, taken in timed if _CLEARLY_FASTER * taken < min(seconds))

    def _preference(self, scored: ScoredBuild) -> tuple[int, int]:
        build = scored.build
        return self._exporters.index(build.exporter), self._precisions.index(build.precision)

    def _nearest_miss(self, failed: Sequence[ScoredBuild]) -> ScoredBuild:
        nearest = min(failed, key=lambda each: each.verdict.drop or 0)
        if nearest.verdict.status != "gate_failed":
            return nearest
        stage = nearest.build.exporter.title or _STAGES[nearest.build.precision]
        if not (self.scored[0].passed or self._trials.preprocessing_agrees()):
            stage = "preprocessing"
        reason = f"{nearest.verdict.reason} The stage that lost it is {stage}."
        return replace(nearest, verdict=replace(nearest.verdict, reason=reason, stage=stage))

    def describe(self, chosen: ScoredBuild, checkpoint_bytes: int) -> list[dict[str, Any]]:
        """Return a row for the checkpoint and one for each build, as result.json stores them."""
        metrics = self._trials.checkpoint_metrics
        rows = [{"name": "checkpoint", "metrics": metrics, "bytes": checkpoint_bytes}]
        for scored in self.scored:
            outcome = _OUTCOMES[scored.verdict.status]
            if scored.build is chosen.build and scored.passed:
                outcome = "chosen" if chosen.passed else "too slow"
            row: dict[str, Any] = {
                "name": scored.build.name,
                "outcome": outcome,
                "metrics": {name: scored.scores.metrics[name] for name in metrics},
                "drop": scored.verdict.drop,
                "worst_class": scored.worst_class,
                "bytes": len(scored.build.graph) + sum(map(len, scored.build.files.values())),
            }
            rows.append(row | scored.latency)
        return rows


def _median_ms(scored: ScoredBuild) -> float:
    return scored.latency["latency_ms_p50"]


def _too_slow(passed: Sequence[ScoredBuild], budget_ms: float) -> ScoredBuild:
    """Return the build with the lowest latency, marked as having failed the budget."""
    best = min(passed, key=_median_ms)
    reason = (
        f"The stage that failed is latency: the fastest accurate build, {best.build.name}, takes "
        f"{_median_ms(best):.1f} ms, above task.max_latency_ms={budget_ms}. "
        "Train with a smaller image_size or model.size."
    )
    return replace(best, verdict=Verdict("gate_failed", best.verdict.drop, reason, "latency"))


def _detect(
    graph: bytes, images: Sequence[np.ndarray], decoding: dict[str, Any], min_score: float
) -> Iterator[Detections]:
    """Yield what an ONNX file finds in each float32 (1, 3, height, width) image."""
    forward = forward_on_cpu(graph)
    decode = DECODERS[decoding["decoder"]]
    for image in images:
        size = (image.shape[3], image.shape[2])
        found = decode(forward(image), size, size, decoding | {"min_score": min_score})
        yield found.take(found.scores >= min_score)


def _count_found_again(expected: Detections, found: Detections) -> int:
    count = 0
    for box, label in zip(expected.xyxy, expected.labels, strict=True):
        same = found.labels == label
        if expected.kind != CLASS:
            same &= box_iou(box, found.xyxy) >= _SAME_OBJECT_IOU
        count += bool(same.any())
    return count

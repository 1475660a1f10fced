"""Check the bundle on this machine: its hashes, its samples' expected outputs, and its latency."""

import argparse
import json
import platform
import sys
import time
from pathlib import Path
from typing import Any, Dict, List

import numpy as np

from . import RunnerError
from .bundle import Bundle
from .detections import overlaps
from .manifest import EXPECTED_FILE, MODEL_FILE, check_files, read_manifest
from .sessions import PROVIDERS

OUTCOME_FILE = "verification.json"

_MIN_IOU = 0.9
_SCORE_TOLERANCE = 0.05  # of the expected score
_MIN_AGREEMENT = 0.9  # not all: where two boxes nearly tie, rounding decides which one stays
_TIMED_RUNS = 20
_ANYWHERE = [0, 0, 1, 1]  # for a class, which has no box

Row = Dict[str, Any]


def count_matches(expected: List[Row], found: List[Row]) -> int:
    """How many expected detections were found again, in class, place and score."""
    matches = 0
    for row in expected:
        rivals = [
            each.get("bbox", _ANYWHERE)
            for each in found
            if each["category_id"] == row["category_id"]
            and abs(each["score"] - row["score"]) <= _SCORE_TOLERANCE * row["score"]
        ]
        corners = np.array([row.get("bbox", _ANYWHERE), *rivals])
        corners[:, 2:] += corners[:, :2]
        matches += bool((overlaps(corners[0], corners[1:]) >= _MIN_IOU).any())
    return matches


def measure_latency(bundle: Bundle, images: List[bytes]) -> Dict[str, float]:
    """From an image's bytes to its detections, after one run to warm up."""
    times = []
    for run in range(_TIMED_RUNS + 1):
        start = time.perf_counter()
        bundle.predict(images[run % len(images)])
        times.append(1000 * (time.perf_counter() - start))
    return {f"latency_ms_p{rank}": float(np.percentile(times[1:], rank)) for rank in (50, 95)}


def verify(bundle: Bundle) -> Row:
    samples = json.loads((bundle.folder / EXPECTED_FILE).read_bytes())["samples"]
    images = [(bundle.folder / sample["file"]).read_bytes() for sample in samples]
    expected = matched = 0
    for sample, data in zip(samples, images):
        found = bundle.predict(data).as_rows(bundle.manifest["classes"])
        expected += len(sample["detections"])
        matched += count_matches(sample["detections"], found)
    passed = matched >= _MIN_AGREEMENT * expected
    return {
        "status": "inconclusive" if not expected else "ok" if passed else "gate_failed",
        "model_sha256": bundle.manifest["files"][MODEL_FILE],
        "machine": platform.machine(),
        "python": platform.python_version(),
        "provider": bundle.provider,
        "expected": expected,
        "matched": matched,
        **measure_latency(bundle, images),
    }


def main(folder: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider", choices=list(PROVIDERS), help="use only this one")
    parser.add_argument("--output", type=Path, default=folder / OUTCOME_FILE, help="the outcome")
    arguments = parser.parse_args()
    try:
        check_files(folder, read_manifest(folder)["files"])
        print("Starting the model. TensorRT takes minutes the first time.", file=sys.stderr)
        outcome = verify(Bundle(folder, arguments.provider and [arguments.provider]))
        print(
            "{status}: {matched} of {expected} expected detections matched, on {provider} "
            "({machine}), at {latency_ms_p50:.1f} ms an image.".format(**outcome)
        )
    except RunnerError as error:
        print(error, file=sys.stderr)
        outcome = {"status": "error", "message": str(error)}
    try:
        staging = arguments.output.with_name(arguments.output.name + ".partial")
        staging.write_text(json.dumps(dict(format=1, **outcome), indent=2) + "\n")
        staging.replace(arguments.output)
    except OSError as error:
        print(f"Cannot write {arguments.output}: {error.strerror}. Use --output.", file=sys.stderr)
    return {"ok": 0, "error": 2}.get(outcome["status"], 3)

"""Checking a graph with a real TensorRT, on a machine with no GPU.

The check uses TensorRT-RTX, which is newer than any Jetson's TensorRT. So it complements the
target's list of operators, and does not replace running verify.py on the device.
"""

import logging
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import onnxruntime

from edgewise.atomic import writing
from edgewise.compilation.onnx import tensorrt_worker
from edgewise.compilation.onnx.graph import LOG_ERRORS_ONLY
from edgewise.compilation.target import Target
from edgewise.errors import InputError, missing_extra
from edgewise.runner.runtimes.onnxruntime_backend import TENSORRT_DISABLED_OPTIMIZERS

log = logging.getLogger(__name__)

_DISTRIBUTIONS = ("tensorrt-rtx-cu12", "tensorrt-rtx-cu13")
_LONGEST_CAUSE = 300  # characters


def tensorrt_version() -> str | None:
    """Return the version of TensorRT-RTX, or None if the `tensorrt` extra is not installed."""
    for name in _DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


def check_with_tensorrt(graph: bytes, target: Target) -> None:
    """Raise InputError if TensorRT-RTX cannot parse an ONNX file and build an engine from it.

    The file is tried both as written and as onnxruntime optimises it for TensorRT. Nothing is
    checked unless the target uses TensorRT and the `tensorrt` extra is installed.
    """
    if not (target.uses_tensorrt and tensorrt_version()):
        return
    log.info("Building the graph with TensorRT-RTX.")
    with tempfile.TemporaryDirectory(prefix="edgewise-tensorrt-") as folder, writing(Path(folder)):
        written = Path(folder, "as written.onnx")
        optimised = Path(folder, "as onnxruntime optimises it.onnx")
        written.write_bytes(graph)
        _save_optimised(graph, optimised)
        # -P keeps this package's modules from shadowing others of the same name.
        command = [sys.executable, "-P", tensorrt_worker.__file__, str(written), str(optimised)]
        no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(command, env=no_gpu, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise InputError(_describe_failure(done))


def record_check(verification: dict[str, Any], target: Target) -> None:
    """Say in the log and in a manifest's `verification` whether TensorRT has built the graph."""
    if not target.uses_tensorrt:
        return
    version = tensorrt_version()
    if version is None:
        sentence = "No TensorRT has built this graph."
        log.info("%s %s", sentence, missing_extra("That optional check", "tensorrt"))
    else:
        on_device = f"the device's {target.runtime.get('tensorrt', '')}".rstrip()
        sentence = (
            f"TensorRT-RTX {version} parsed and built the graph, but did not run it. "
            f"It is a newer TensorRT than {on_device}."
        )
        log.info("%s", sentence)
    verification["tensorrt_rtx"] = version
    verification["summary"] += f" {sentence}"


def _save_optimised(graph: bytes, path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = LOG_ERRORS_ONLY
    # Only the basic optimisers run before a provider takes its share of the graph.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    off = list(TENSORRT_DISABLED_OPTIMIZERS)  # as in the runner
    onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], disabled_optimizers=off)


def _describe_failure(done: subprocess.CompletedProcess[str]) -> str:
    lines = (line.partition(": ") for line in done.stdout.splitlines())
    said = {key: text for key, _, text in lines}  # the worker's last line of each kind
    form = said.get("file", "as written")
    if "refusal" in said:
        cause = said["refusal"][:_LONGEST_CAUSE].rstrip(".")
        return (
            f"TensorRT-RTX refuses the graph {form} ({cause}). Train another model or "
            "model.backbone, or build for the device's CPU with target.cpu_only=true."
        )
    cause = done.stderr.strip().rpartition("\n")[2][:_LONGEST_CAUSE] or f"status {done.returncode}"
    return (
        f"TensorRT-RTX stopped on the graph {form} ({cause}). "
        "Reinstall TensorRT-RTX (the tensorrt extra), or uninstall it to skip this check."
    )

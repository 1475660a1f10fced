"""Compiling a model with SageMaker Neo, and putting Neo's build in a bundle.

Neo's build has no classes, preprocessing or decoding of its own. It is therefore added to an fp32
bundle that was compiled on this machine, which supplies all three, and the thresholds and samples.
The bundle's ONNX graph stays as the reference that Neo's build has to match.
"""

import io
import json
import logging
import re
import shutil
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from edgewise import migrations
from edgewise.atomic import write_json
from edgewise.aws.account import Account
from edgewise.aws.api import Request, failure_reason, is_unique_name, unique_name
from edgewise.compilation.bundle import write_manifest
from edgewise.compilation.onnx import export_onnx
from edgewise.compilation.onnx.graph import INPUT_NAME
from edgewise.compilation.target import WHAT_FITS, Target
from edgewise.config.schema.tasks import NeoOptions
from edgewise.errors import InputError, RunError, some
from edgewise.models.base import Model
from edgewise.runner.manifest import MODEL_FILE, NEO_NOT_RUN, read_manifest
from edgewise.runner.runtimes import open_session
from edgewise.runner.runtimes.neo_backend import BUILD_FILE, NEO_FOLDER
from edgewise.storage import storage_for
from edgewise.storage.archives import MODEL_ARCHIVE, make_archive, unpack_archive

log = logging.getLogger(__name__)

# The versions of PyTorch that Neo documents. The first is the default: it has a container, and
# tests/devices loads our graphs in it.
_EDGE_VERSIONS = ("1.8", "1.7")
_CLOUD_VERSIONS = ("2.0", "1.13", "1.12", "1.8", "1.7", "1.6", "1.5", "1.4")
_INFERENTIA_VERSIONS = ("1.8", "1.13", "1.12", "1.11", "1.10", "1.9", "1.7")
_OLDEST_THAT_LOADS = (1, 8)

_TRACED_INPUT_NAME = "input0"  # Neo's name for a TorchScript model's first input
_BUSY = ("STARTING", "INPROGRESS", "STOPPING")
_UNUSED_OUTPUTS = ("sample_input.pkl", "code")  # a pickle, and a folder for a handler

# The opset and IR version of ONNX 1.7, which is the newest that Neo documents.
_ONNX_OPSET = 12
_ONNX_IR_VERSION = 7
# The operators of the built-in models. tests/devices runs them in each default PyTorch version.
_TRIED_OPERATORS = {
    "_convolution", "adaptive_avg_pool2d", "add", "add_", "avg_pool2d", "batch_norm", "cat",
    "clamp", "detach", "div", "exp", "flatten", "floor_divide", "Int", "linear", "max_pool2d",
    "mean", "mul", "permute", "relu", "relu_", "reshape", "select", "sigmoid", "silu_", "size",
    "slice", "softmax", "split", "stack", "sub", "sum", "to", "transpose", "unsqueeze",
    "upsample_nearest2d", "view",
}  # fmt: skip


class NeoError(RunError):
    """Neo accepted a compilation job, but did not complete it."""


def check_target(target: Target) -> None:
    """Raise InputError unless Neo can build for the target."""
    is_arm_board = target.architecture == "aarch64" and not target.instance_type
    arm_cpu = is_arm_board and list(target.providers) == ["cpu"]
    if not (target.neo_device or target.gpu_code or arm_cpu):
        raise InputError(
            f"Neo cannot build for {target.name}. Use task.backend=local, or another target."
        )


class NeoJob:
    """One compilation job. Constructing it makes and checks the request, but starts no job."""

    def __init__(self, model: Model, target: Target, options: NeoOptions, account: Account) -> None:
        if model.open_ended or model.policy.dynamic:
            raise InputError(f"Neo needs a model of fixed shapes. {WHAT_FITS}")
        self.name = options.job_name or unique_name(f"edgewise-{target.name}")
        self.input_url = account.url(self.name, MODEL_ARCHIVE)
        self.output_url = account.url(self.name, "compiled")
        self._api = account.api
        self._target = target
        is_pytorch = options.framework == "pytorch"
        input_name = _TRACED_INPUT_NAME if is_pytorch else INPUT_NAME
        input_shape = [1, 3, model.policy.height, model.policy.width]
        source = {
            "S3Uri": self.input_url,
            "DataInputConfig": json.dumps({input_name: input_shape}),
            "Framework": options.framework.upper(),
        }
        if is_pytorch:
            source["FrameworkVersion"] = _framework_version(target, options.framework_version)
        elif target.availability == "neo_only":
            raise InputError(
                f"Neo takes no ONNX for {target.name}. Set task.neo.framework=pytorch."
            )
        else:
            log.warning("Neo documents ONNX only up to 1.7, and only for classification.")
        self._framework_version = source.get("FrameworkVersion")
        output = {"S3OutputLocation": self.output_url, **_device(target, options)}
        fields = {
            "CompilationJobName": self.name,
            "RoleArn": account.role,
            "InputConfig": source,
            "OutputConfig": output | account.key_fields(),
            "StoppingCondition": {"MaxRuntimeInSeconds": options.max_seconds},
            **account.vpc_fields(),
            **account.tag_fields(),
        }
        self.request = Request("CreateCompilationJob", fields)

    def run(self, archive: bytes) -> str:
        """Upload `archive`, run the job, and return its output's S3 URL. Ctrl-C stops the job."""
        storage_for(self.input_url).write(self.input_url, archive)
        try:
            if is_unique_name(self.name):
                self._api.create(self.request)
            else:  # an existing job with this name may be an earlier one
                self._api.send(self.request)
            reply = self._api.wait("CompilationJob", self.name, _BUSY, "Neo job")
        except KeyboardInterrupt:
            log.warning("Stopping the Neo job %s.", self.name)
            self._api.stop_job("CompilationJob", self.name)
            raise
        if (status := reply["CompilationJobStatus"]) != "COMPLETED":
            raise NeoError(f"The Neo job {self.name} ended as {status}: {failure_reason(reply)}")
        return reply["ModelArtifacts"]["S3ModelArtifacts"]

    def add_to_bundle(self, folder: Path, compiled: Path) -> str:
        """Unpack Neo's output, `compiled`, into the fp32 bundle in `folder`, as the model to run.

        Returns:
            A message that says that the build's accuracy is unverified, and how to verify it.
        """
        target = self._target
        manifest = read_manifest(folder)
        neo_folder = folder / NEO_FOLDER
        unpack_archive(compiled.read_bytes(), neo_folder, str(compiled))
        for path in (neo_folder / name for name in _UNUSED_OUTPUTS):
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
        paths = sorted(path for path in neo_folder.rglob("*") if path.is_file())
        files = [path.relative_to(neo_folder).as_posix() for path in paths]
        # A build for Neo's containers has a TorchScript file, whose name varies.
        scripts = [name for name in files if name.endswith((".pt", ".pth"))]
        preferred = [name for name in scripts if "compiled" in name or "neuron" in name]
        script = next(iter(preferred or scripts), None)
        if not script and not any(name.endswith(".so") for name in files):
            raise InputError(
                f"{compiled} holds no compiled model. Check the job in SageMaker's console."
            )

        session, _ = open_session((folder / MODEL_FILE).read_bytes(), ["cpu"], folder)
        build = {
            "format": migrations.NEO_BUILD.version,
            "files": files,
            "script": script,
            "inputs": [[port.name, port.shape] for port in session.get_inputs()],
            "outputs": [[port.name, port.shape] for port in session.get_outputs()],
        }
        write_json(folder / BUILD_FILE, build)
        manifest["neo"] = {"job_name": self.name, "framework_version": self._framework_version}
        manifest["target"] = target.describe() | {"providers": [_provider(target, script)]}
        remedy = "task=deploy gates it" if target.instance_type else "run verify.py on the device"
        manifest["verification"] |= {
            "level": "operators",
            "verified": False,
            "reasons": [NEO_NOT_RUN, *manifest["verification"]["reasons"]],
            "summary": f"Accuracy is unverified, as {NEO_NOT_RUN}: {remedy}. Any figures here "
            f"are those of {MODEL_FILE}, which it has to match.",
        }
        write_manifest(folder, manifest)
        return manifest["verification"]["summary"]


def _provider(target: Target, script: str | None) -> str:
    on_gpu = "cuda" in target.providers
    if script is None:
        return "dlr_gpu" if on_gpu else "dlr"
    if target.availability == "neo_only":
        return "neo_inferentia"
    return "neo_gpu" if on_gpu else "neo_cpu"


def _framework_version(target: Target, requested: str | None) -> str:
    """Return the PyTorch version to ask for, and warn if it is likely to fail."""
    documented: tuple[str, ...] = _EDGE_VERSIONS
    if target.instance_type:
        documented = _INFERENTIA_VERSIONS if target.availability == "neo_only" else _CLOUD_VERSIONS
    if not requested:
        return documented[0]
    release = _major_minor(requested)
    if release not in documented:
        versions = ", ".join(documented)
        log.warning("Neo documents PyTorch %s for %s, not %s.", versions, target.name, requested)
    elif tuple(map(int, release.split("."))) < _OLDEST_THAT_LOADS:
        log.warning("The graph is for PyTorch 1.8 or later, so %s may refuse it.", requested)
    return requested


def _major_minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _device(target: Target, settings: NeoOptions) -> dict[str, Any]:
    """Return the fields of OutputConfig that say what to compile for."""
    if target.neo_device:
        return {"TargetDevice": target.neo_device}
    platform = {"Os": "LINUX", "Arch": "ARM64"}
    if not target.gpu_code:
        return {"TargetPlatform": platform}
    # Neo's library links to the exact TensorRT and CUDA that it was built for.
    for name, version in (("tensorrt", settings.tensorrt_version), ("cuda", settings.cuda_version)):
        installed = target.runtime.get(name)
        if installed and _major_minor(installed) != _major_minor(version):
            log.warning(
                f"task.neo.{name}_version is {version}, and {target.name} has {installed}. The "
                f"build will only load on a JetPack with {version}. Set the device's version, "
                "if Neo has it."
            )
    options = {
        "gpu-code": target.gpu_code,
        "trt-ver": settings.tensorrt_version,
        "cuda-ver": settings.cuda_version,
    }
    return {
        "TargetPlatform": platform | {"Accelerator": "NVIDIA"},
        "CompilerOptions": json.dumps(options),
    }


def model_archive(model: Model, target: Target, framework: str) -> bytes:
    """Pack the model as Neo takes it: a .tar.gz of one traced float32 .pth, or of one .onnx."""
    if framework == "onnx":
        neo_target = replace(target, opset=_ONNX_OPSET, ir_version=_ONNX_IR_VERSION)
        return make_archive({"model.onnx": export_onnx(model, neo_target)})
    return make_archive({"model.pth": _for_old_pytorch(_trace(model))})


def _trace(model: Model) -> bytes:
    file = io.BytesIO()
    example = torch.zeros(1, 3, model.policy.height, model.policy.width)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        model.eval()(example)  # this caches the anchors, so that the trace has them as constants
        traced = torch.jit.trace(model, example, check_trace=False)
        torch.jit.save(traced, file)
    operators = set(re.findall(r"aten::(\w+)", str(traced.inlined_graph)))
    if untried := sorted(operators - _TRIED_OPERATORS):
        log.warning("Neo's old PyTorch may not load the operators %s. %s", some(untried), WHAT_FITS)
    return file.getvalue()


def _for_old_pytorch(script: bytes) -> bytes:
    """Rewrite a TorchScript file without the two things that PyTorch 1.8 cannot read.

    The .debug_pkl files, which hold source locations and this machine's paths, are dropped. The
    type name NoneType is replaced with None.
    """
    rewritten = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(script)) as new, zipfile.ZipFile(rewritten, "w") as old:
        for name in new.namelist():
            if name.endswith(".py"):
                old.writestr(name, re.sub(rb"\bNoneType\b", b"None", new.read(name)))
            elif not name.endswith(".debug_pkl"):
                old.writestr(name, new.read(name))
    return rewritten.getvalue()

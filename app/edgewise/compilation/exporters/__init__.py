"""Exporters, which convert an ONNX model for a runtime such as onnxruntime, OpenVINO or ncnn.

To add a runtime, add two files. No other code changes:

- In this folder, a subclass of `Exporter`. It is given the finished ONNX graph of each precision.
- In runner/runtimes/, a subclass of `Runtime` with the same name, which runs what the exporter
  wrote. It has to work in Python 3.6, and also on the build host, where the gate scores it.

`task.runtime` then accepts that name. For `auto` to ship the runtime to a device unlike the build
host, list it first in the target's `providers`. Make its library an extra in pyproject.toml and
the Makefile, and describe the runtime in docs/bundles.md.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import ClassVar

from edgewise.compilation.target import Target
from edgewise.errors import InputError, counted, suggest
from edgewise.runner.runtimes import runtime_of

EXPORTERS: dict[str, "Exporter"] = {}  # by the name of the runtime


@dataclass(frozen=True)
class Build:
    """An exported model at one numeric precision (fp32, fp16 or int8), for one runtime."""

    precision: str
    graph: bytes = field(repr=False)  # the ONNX file, which is every runtime's fallback
    providers: Sequence[str]  # for the runner to try, in order
    float_blocks: int = 0  # groups of layers that int8 quantization left in float
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # other files to ship
    fp32_layers: int = 0  # layers that an fp16 build leaves in float32, as they might overflow
    # An ONNX file that imitates on a CPU how the device rounds `graph`, for an fp16 build.
    simulation: bytes | None = field(default=None, repr=False)

    @property
    def exporter(self) -> "Exporter":
        """The exporter of the runtime that the runner tries first."""
        return EXPORTERS[runtime_of(self.providers[0]).name]

    @property
    def name(self) -> str:
        """The name that users see, such as `int8, 1 block in float on OpenVINO`."""
        name = self.precision
        if self.float_blocks:
            name += f", {counted(self.float_blocks, 'block')} in float"
        if self.fp32_layers:
            name += f", {counted(self.fp32_layers, 'layer')} in fp32"
        if self.exporter.title:
            name += f" on {self.exporter.title}"
        return name


class Exporter(ABC):
    """Turns an ONNX build that has passed the gate into a build for another runtime.

    The new build is then gated too. Defining a subclass registers it.
    """

    name: ClassVar[str]  # the same as the name of its Runtime
    title: ClassVar[str] = ""  # added to the names of its builds

    def __init_subclass__(cls) -> None:
        EXPORTERS[cls.name] = cls()

    def check(self, target: Target) -> None:  # noqa: B027
        """Raise InputError if this machine cannot build for the runtime on the target."""

    def is_worth_trying(self, target: Target) -> bool:
        """Return whether `task.runtime=auto` tries this runtime even if the target omits it."""
        return False

    @abstractmethod
    def export(self, build: Build, target: Target) -> Build:
        """Convert an ONNX build for this runtime. Raise InputError if the runtime cannot run it."""


class OnnxRuntimeExporter(Exporter):
    """The exporter for onnxruntime, whose TensorRT, CUDA and CPU providers run ONNX as it is."""

    name = "onnxruntime"

    def export(self, build: Build, target: Target) -> Build:
        return build


class TensorRtExporter(Exporter):
    """The exporter for native TensorRT, which builds its engine from the ONNX file on the device.

    This machine need not have a GPU, so the gate scores the same file with onnxruntime.
    """

    name = "tensorrt"

    def check(self, target: Target) -> None:
        if not target.uses_tensorrt:
            raise InputError(
                f"task.runtime=tensorrt is for a Jetson's GPU, which target={target.name} does not "
                "use. Set task.runtime=auto, or choose a Jetson without target.cpu_only."
            )

    def export(self, build: Build, target: Target) -> Build:
        return build


def onnx_build(precision: str, graph: bytes, target: Target) -> Build:
    """Wrap an ONNX file as a Build for onnxruntime and TensorRT. Every exporter starts from it."""
    runtimes = (OnnxRuntimeExporter.name, TensorRtExporter.name)
    providers = [each for each in target.providers if runtime_of(each).name in runtimes]
    return Build(precision, graph, providers or ["cpu"])


def choose_exporters(runtime: str, target: Target, search: bool) -> list[Exporter]:
    """Return the exporters whose builds may ship, in the target's order of preference.

    The runtime `auto` stands for the runtimes that the target lists. With `search`, it also stands
    for any other runtime that may be faster on the target.
    """
    if runtime == "auto":
        names = [runtime_of(provider).name for provider in target.providers]
        if search:
            names += [name for name, each in EXPORTERS.items() if each.is_worth_trying(target)]
    elif runtime in EXPORTERS:
        names = [runtime]
    else:
        raise InputError(
            f"task.runtime={runtime} is not allowed. {suggest(runtime, ['auto', *EXPORTERS])}"
        )
    exporters = [EXPORTERS[name] for name in dict.fromkeys(names)]
    for exporter in exporters:
        exporter.check(target)
    return exporters


# This comes last, because each module imports Exporter in order to subclass it.
for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

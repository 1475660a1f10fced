"""Runtimes: the libraries that run a bundle's graph.

Each runtime has one or more providers, which are the ways it can run, such as "cuda" or "cpu".

To add a runtime:

1. Write one file in this folder with a subclass of `Runtime`, which is then found automatically.
   Import the library and numpy inside `open`, because a device may lack them. Do not name the
   file after the library.
2. Write its exporter in compilation/exporters/. The exporter puts the runtime's files in the
   bundle, and its provider in the manifest's `target.providers`.
"""

import os
import pkgutil
import sys
import threading
from abc import ABC, abstractmethod
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any, Callable, ClassVar, Dict, List, NamedTuple, Optional, Sequence, Tuple, Type

from .. import RunnerError
from ..manifest import MODEL_FILE

Array = Any  # a numpy array: verify.py imports this module even where numpy is missing

NATIVE_PROVIDER = "tensorrt_native"  # TensorRT itself; "tensorrt" is onnxruntime's provider for it
TENSORRT_PROVIDERS = ("tensorrt", NATIVE_PROVIDER)

_TELEMETRY_SWITCHES = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")


class StartError(RunnerError):
    """A runtime is not installed or cannot run the model, so the next runtime should be tried.

    The message gives the cause as one clause, with no full stop.
    """


class NotInstalled(StartError):
    """A runtime's library is missing, or was built without the providers that were asked for."""


class ModelSource(NamedTuple):
    """The files and settings from which a runtime starts a model."""

    read: Callable[[str], bytes]  # returns a file of the bundle by name, after checking its hash
    engine_cache: Path  # a folder for what is built on the device; it may not exist yet
    precision: str  # fp32, fp16 or int8
    threads: Optional[int] = None  # CPU threads; by default the runtime chooses
    shares_cpu: bool = False  # other work needs the CPU, so idle threads must sleep and not spin
    folder: Optional[Path] = None  # the bundle's folder, for a library that can only open paths
    # The smallest, the usual and the largest shape of the input, if the graph does not fix it.
    input_shapes: Sequence[Sequence[int]] = ((1, 3, 256, 256),) * 3

    def usual_shape(self, declared: Sequence[Any]) -> List[int]:
        """Return the shape that the graph declares for its input, with dynamic axes filled in."""
        pairs = zip(declared, self.input_shapes[1])
        return [length if isinstance(length, int) else usual for length, usual in pairs]


class Port(NamedTuple):
    """An input or an output of a graph."""

    name: str
    shape: List[Optional[int]]  # None marks a dynamic axis


class Session:
    """A model that is ready to run, with the same methods as onnxruntime's InferenceSession.

    Args:
        ports: The graph's `inputs` and `outputs`, each a list of (name, shape) pairs.
        forward: Runs the model on its one input, and returns every output in the graph's order.
    """

    def __init__(self, ports: Dict[str, Any], forward: Callable[[Array], Sequence[Array]]) -> None:
        self._inputs = [Port(*port) for port in ports["inputs"]]
        self._outputs = [Port(*port) for port in ports["outputs"]]
        self._forward = forward
        self._lock = threading.Lock()  # each library has buffers for only one image at a time

    def get_inputs(self) -> List[Port]:
        """Return the graph's one input, which is float32 (1, 3, height, width) from 0 to 255."""
        return self._inputs

    def get_outputs(self) -> List[Port]:
        """Return the graph's outputs, with the order and the names of the ONNX graph."""
        return self._outputs

    def run(self, names: Optional[Sequence[str]], inputs: Dict[str, Array]) -> List[Array]:
        """Return the named outputs, or all outputs if `names` is None. This is thread-safe."""
        import numpy as np

        with self._lock:
            values = self._forward(np.ascontiguousarray(inputs[self._inputs[0].name]))
        outputs = {port.name: value for port, value in zip(self._outputs, values)}
        return [outputs[name] for name in names or outputs]


class Runtime(ABC):
    """A library that runs models. Subclasses are used directly, and never instantiated."""

    name: ClassVar[str]  # the value of `task.runtime`
    # Maps each provider's short name, which must be unique among all runtimes, to its display name.
    providers: ClassVar[Dict[str, str]]
    gpu_providers: ClassVar[Tuple[str, ...]] = ()
    # A model that holds executable code is only ever started by the bundle's own scripts.
    runs_bundled_code: ClassVar[bool] = False

    @classmethod
    def requirements(cls, providers: Sequence[str]) -> List[str]:
        """Return the pip packages that this runtime needs to run on any of `providers`."""
        return [cls.name]

    @classmethod
    @abstractmethod
    def open(cls, source: ModelSource, providers: Sequence[str]) -> Tuple[Session, str]:
        """Start the model, and return its session and the provider that it runs on.

        Try `providers`, which all belong to this runtime, in order. Raise StartError if none works.
        """


def import_library(name: str) -> Any:
    """Import a library with its telemetry turned off, and leave the environment as it was."""
    added = [variable for variable in _TELEMETRY_SWITCHES if variable not in os.environ]
    os.environ.update(dict.fromkeys(added, "1"))
    try:
        return import_module(name)
    finally:
        for variable in added:
            os.environ.pop(variable, None)


def _find_runtimes() -> Dict[str, Type[Runtime]]:
    runtimes = {}
    for file in pkgutil.iter_modules(__path__):
        for value in vars(import_module("." + file.name, __name__)).values():
            if isinstance(value, type) and issubclass(value, Runtime) and value is not Runtime:
                runtimes[value.name] = value
    return runtimes


RUNTIMES = _find_runtimes()  # each backend imports the names above, so this must come after them
DEFAULT_RUNTIME = RUNTIMES["onnxruntime"]  # every bundle can fall back on it, if installed
# Maps each provider's short name, as a manifest gives it, to its display name.
PROVIDERS = {name: shown for each in RUNTIMES.values() for name, shown in each.providers.items()}


def runtime_of(provider: str) -> Type[Runtime]:
    """Return the runtime that a provider belongs to, such as onnxruntime for "cuda"."""
    for runtime in RUNTIMES.values():
        if provider in runtime.providers:
            return runtime
    raise RunnerError(f"The provider {provider} is unknown. Options: {', '.join(PROVIDERS)}.")


def is_on_gpu(provider: str) -> bool:
    """Return whether a provider runs the model on a GPU."""
    return any(provider in runtime.gpu_providers for runtime in RUNTIMES.values())


def is_equivalent(provider: str, wanted: str) -> bool:
    """Return whether a provider is the one that was wanted, or another way to run TensorRT."""
    return provider == wanted or {provider, wanted} == set(TENSORRT_PROVIDERS)


def open_model(source: ModelSource, wanted: Sequence[str]) -> Tuple[Session, str]:
    """Start a model on the first provider that works, and return the session and that provider.

    `wanted` may mix the providers of several runtimes. Unknown providers are skipped, and each
    provider that fails to start is explained on stderr.
    """
    known = [provider for provider in wanted if provider in PROVIDERS]
    if not known:
        raise RunnerError(
            "Cannot load the model: this runner has none of the providers "
            f"{', '.join(map(str, wanted))}. Options: {', '.join(PROVIDERS)}."
        )
    # A runtime gets its neighbouring providers together, as it may share a graph among them.
    attempts = [(runtime, list(providers)) for runtime, providers in groupby(known, runtime_of)]
    causes: Dict[str, str] = {}  # the latest cause for each runtime
    for number, (runtime, providers) in enumerate(attempts, 1):
        try:
            return runtime.open(source, providers)
        except StartError as error:
            causes[runtime.name] = str(error)
            # A Jetson bundle lists both ways to run TensorRT, so lacking the first is normal.
            is_normal = isinstance(error, NotInstalled) and providers == ["tensorrt"]
        if number < len(attempts) and not is_normal:
            print(f"{runtime.name} did not start: {causes[runtime.name]}", file=sys.stderr)
    problem = "; ".join(causes.values())
    raise RunnerError(
        f"Cannot load the model: {problem}. Check {' and '.join(causes)} against README.md."
    )


def open_session(model: bytes, wanted: Sequence[str], engine_cache: Path) -> Tuple[Session, str]:
    """Start a float32 ONNX graph from its bytes, with no bundle. See `open_model` for the rest."""

    def read(name: str) -> bytes:
        if name != MODEL_FILE:
            raise StartError(f"this runtime needs {name}, and was given only an ONNX graph")
        return model

    return open_model(ModelSource(read, engine_cache, "fp32"), wanted)

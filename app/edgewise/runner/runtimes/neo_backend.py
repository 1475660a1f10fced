"""Runtimes for what SageMaker Neo builds: a library for DLR, or TorchScript for Neo's containers.

Neither runtime falls back on another provider, because verification must test Neo's own build.
"""

import json
import sys
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, Dict, Iterator, List, Sequence, Tuple

from ..suggestions import first_line
from . import Array, ModelSource, Runtime, Session, StartError

NEO_FOLDER = "neo"  # the folder in the bundle that holds Neo's files
BUILD_FILE = "neo.json"  # lists Neo's files, and the ONNX graph's names and shapes, which Neo drops


class DlrRuntime(Runtime):
    """Runs the shared library that Neo compiles for a device."""

    name = "dlr"
    providers: ClassVar[Dict[str, str]] = {"dlr": "DLR", "dlr_gpu": "DLR on the GPU"}
    gpu_providers = ("dlr_gpu",)
    runs_bundled_code = True

    @classmethod
    def open(cls, source: ModelSource, providers: Sequence[str]) -> Tuple[Session, str]:
        # DLR reports to AWS as it is imported and has no switch, so its telemetry is replaced.
        counter = ModuleType("dlr.counter")
        vars(counter)["call_phone_home"] = lambda function: function
        sys.modules.setdefault(counter.__name__, counter)
        device = "gpu" if providers[0] in cls.gpu_providers else "cpu"
        with _loading_build(source) as (build, folder):
            model = import_module("dlr").DLRModel(folder, device, 0)
        return Session(build, model.run), providers[0]


class NeoPyTorchRuntime(Runtime):
    """Runs the TorchScript that Neo compiles for a SageMaker instance."""

    name = "neo_pytorch"
    providers: ClassVar[Dict[str, str]] = {
        "neo_cpu": "Neo's PyTorch",
        "neo_gpu": "Neo's PyTorch on the GPU",
        "neo_inferentia": "PyTorch on Inferentia",
    }
    gpu_providers = ("neo_gpu",)
    runs_bundled_code = True

    @classmethod
    def requirements(cls, providers: Sequence[str]) -> List[str]:
        return []  # the libraries exist only in Neo's containers

    @classmethod
    def open(cls, source: ModelSource, providers: Sequence[str]) -> Tuple[Session, str]:
        device = "cuda" if providers[0] in cls.gpu_providers else "cpu"
        with _loading_build(source) as (build, folder):
            torch = import_module("torch")
            if providers[0] == "neo_inferentia":
                import_module("torch_neuron")  # importing it registers its operators
            else:
                import_module("neopytorch").config(model_dir=folder, neo_runtime=True)
            model = torch.jit.load(f"{folder}/{build['script']}", map_location=device)

        def forward(image: Array) -> List[Array]:
            with torch.no_grad():
                outputs = model(torch.from_numpy(image).to(device))
            if torch.is_tensor(outputs):  # a single output may come back without its tuple
                outputs = [outputs]
            return [output.cpu().numpy() for output in outputs]

        return Session(build, forward), providers[0]


@contextmanager
def _loading_build(source: ModelSource) -> Iterator[Tuple[Dict[str, Any], str]]:
    """Yield neo.json's contents and the path of Neo's files. Errors inside become StartError."""
    if source.folder is None:
        raise StartError("this runtime needs a bundle, and was given only an ONNX graph")
    build = json.loads(source.read(BUILD_FILE))
    for name in build["files"]:  # they hold code, so every hash is checked before any is loaded
        source.read(f"{NEO_FOLDER}/{name}")
    try:
        yield build, str(source.folder / NEO_FOLDER)
    except Exception as error:  # the libraries' errors share no narrower base class
        raise StartError(first_line(error)) from None

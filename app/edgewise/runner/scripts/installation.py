"""Which libraries a bundle needs on a machine, and what is wrong with those that are there.

install.py, verify.py and a bundle's README all rely on this module. It imports only the standard
library, so that a missing or broken library can be diagnosed.
"""

import json
import os
import platform
import re
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, Dict, List, NamedTuple, Sequence, Tuple

from ..environment import install_command
from ..manifest import json_checksum
from ..runtimes import (
    DEFAULT_RUNTIME,
    NATIVE_PROVIDER,
    PROVIDERS,
    import_library,
    is_on_gpu,
    runtime_of,
)
from .machine import Machine, is_other_architecture, jetpack_series, jetson_target

VERIFICATION_FILE = "verification.json"
NANO_NUMPY = "numpy==1.19.4"  # on JetPack 4, numpy 1.19.5 dies of an illegal instruction
INSTALL_JETPACK = "sudo apt-get update && sudo apt-get install nvidia-jetpack python3-numpy"

_TITLES = {"numpy": "numpy", "cv2": "OpenCV", "onnxruntime": "onnxruntime", "tensorrt": "TensorRT"}
_JETSON_ZOO = "https://elinux.org/Jetson_Zoo#ONNX_Runtime"
_JETSON_AI_LAB = "https://pypi.jetson-ai-lab.io"


# Installing


def requirements(machine: Machine, target: Dict[str, Any]) -> Dict[str, List[str]]:
    """Return the arguments of `pip install` for each module that a manifest's `target` needs.

    The list is empty for a module that pip cannot provide on this machine.
    """
    jetpack = jetpack_series(machine.jetpack)
    providers = [provider for provider in target["providers"] if provider in PROVIDERS]
    is_for_jetson = "jetpack" in target.get("runtime", {})
    if is_other_architecture(machine, target) or (is_for_jetson and not jetpack):
        providers = [provider for provider in providers if not is_on_gpu(provider)]

    needed = {"numpy": ["numpy"], "cv2": ["opencv-python-headless"]}
    if jetpack:  # its OpenCV is built for numpy 1
        needed = {"numpy": [NANO_NUMPY if jetpack == "4" else "numpy<2"], "cv2": []}
    if jetpack and NATIVE_PROVIDER in providers:
        needed["tensorrt"] = []
    elif set(providers) & set(DEFAULT_RUNTIME.gpu_providers):
        needed["onnxruntime"] = _onnxruntime_gpu(jetpack)
    else:
        needed["onnxruntime"] = ["onnxruntime"]
    for runtime in map(runtime_of, providers):
        if runtime is not DEFAULT_RUNTIME and runtime.requirements(providers):
            needed[runtime.name] = runtime.requirements(providers)
    if "ncnn" in needed:  # it would bring a second OpenCV, which needs a desktop's libraries
        needed["ncnn"] += ["--no-deps"]
    return needed


def _onnxruntime_gpu(jetpack: str) -> List[str]:
    if jetpack in ("4", "5"):
        return []
    if jetpack == "6":
        return ["onnxruntime-gpu", "--index-url", f"{_JETSON_AI_LAB}/jp6/cu126"]
    return ["onnxruntime-gpu" if jetpack else "onnxruntime-gpu<1.27"]  # later ones need CUDA 13


def onnxruntime_gpu_steps(jetpack: str) -> List[str]:
    """Return the shell commands that install onnxruntime's GPU build on a series of JetPack."""
    if _onnxruntime_gpu(jetpack):
        return [install_command(*_onnxruntime_gpu(jetpack), for_bundle=True)]
    return [
        f"# Download the wheel for JetPack {jetpack} from {_JETSON_ZOO}",
        f"{install_command(for_bundle=True)} onnxruntime_gpu-*-linux_aarch64.whl",
    ]


# Diagnosing


class Library(NamedTuple):
    """The result of trying to import a library."""

    version: str = ""
    error: str = ""  # why the import failed, if it did
    providers: Sequence[str] = ()  # for onnxruntime: the full names of its providers


def probe_libraries() -> Dict[str, Library]:
    """Try to import numpy, OpenCV, onnxruntime and TensorRT. Return the results by module name."""
    probe = _probe_in_a_child if sys.platform == "linux" else _probe
    return {module: probe(module) for module in _TITLES}


def installation_digest(libraries: Dict[str, Library], machine: Machine) -> str:
    """Return a digest that changes with the computer, its Python or any of the `libraries`."""
    usable = {name: each for name, each in libraries.items() if not each.error}
    return json_checksum(dict(usable, host=[platform.node(), platform.python_version(), machine]))


def first_provider(libraries: Dict[str, Library], machine: Machine, target: Dict[str, Any]) -> str:
    """Return the provider that should run a manifest's `target` here, if the user chooses none."""
    first: str = target["providers"][0]
    is_absent = first == "tensorrt" and PROVIDERS[first] not in libraries["onnxruntime"].providers
    if is_absent and machine.jetpack and NATIVE_PROVIDER in target["providers"]:
        return NATIVE_PROVIDER
    return first


def suits_jetpack(numpy_version: str, machine: Machine) -> bool:
    """Return whether a version of numpy works with the libraries of this machine's JetPack."""
    return not machine.jetpack or _release(numpy_version) < (2,)


def diagnose(
    libraries: Dict[str, Library], machine: Machine, target: Dict[str, Any], provider: str
) -> Tuple[List[str], List[str]]:
    """Compare the results of `probe_libraries` with what `provider` needs on a manifest's `target`.

    Return the faults that keep the bundle from running, and the warnings. Each ends with a remedy.
    """
    jetpack = jetpack_series(machine.jetpack)
    needed = requirements(machine, dict(target, providers=[provider]))
    warnings = _jetpack_warnings(machine, target) if jetpack else []
    has_provider = PROVIDERS.get(provider) in libraries["onnxruntime"].providers
    if provider == "tensorrt" and jetpack == "7" and not has_provider:
        problem = "The onnxruntime for JetPack 7 has no TensorRT provider."
        return [f"{problem} Use --provider {NATIVE_PROVIDER}, which needs none."], warnings

    def with_remedy(problem: str, module: str) -> str:
        steps = [install_command(*needed[module], for_bundle=True)]
        if not needed[module]:
            steps = onnxruntime_gpu_steps(jetpack) if module == "onnxruntime" else [INSTALL_JETPACK]
        return "\n    ".join([f"{problem} Run:", *steps])

    numpy = libraries["numpy"]
    if numpy.error:  # the other libraries import numpy, so their errors add nothing
        return [with_remedy(f"numpy cannot be imported: {numpy.error}.", "numpy")], warnings

    faults: List[str] = []
    has_own_runtime = provider not in (*DEFAULT_RUNTIME.providers, NATIVE_PROVIDER)  # such as ncnn
    can_run = has_own_runtime or not libraries["onnxruntime"].error
    for module in needed:
        if module in libraries and libraries[module].error:
            problem = f"{_TITLES[module]} cannot be imported: {libraries[module].error}."
            is_fault = module == "cv2" or not can_run
            (faults if is_fault else warnings).append(with_remedy(problem, module))

    if not suits_jetpack(numpy.version, machine):
        problem = f"numpy is {numpy.version}, and JetPack's libraries need numpy 1."
        if faults:  # numpy 2 has most likely caused the other faults
            faults.insert(0, with_remedy(problem, "numpy"))
        else:
            warnings.append(with_remedy(problem, "numpy"))

    onnxruntime = libraries["onnxruntime"]
    needs_gpu_build = needed.get("onnxruntime") == _onnxruntime_gpu(jetpack)
    if needs_gpu_build and not onnxruntime.error and not has_provider:
        problem = f"onnxruntime {onnxruntime.version} here is not a GPU build with {provider}."
        warnings.append(with_remedy(problem, "onnxruntime"))
    return faults, warnings + _onnxruntime_warnings(onnxruntime, machine, target, provider)


def _jetpack_warnings(machine: Machine, target: Dict[str, Any]) -> List[str]:
    built_for = target.get("runtime", {}).get("jetpack")
    if not built_for or _release(machine.jetpack or "") == _release(built_for):
        return []
    remedy = f"If the bundle does not pass verify.py, install JetPack {built_for}."
    if jetson_target(machine) not in (None, target["name"]):
        remedy = f"Compile it with target={jetson_target(machine)}."
    return [
        f"This is JetPack {machine.jetpack}, and the bundle was built for {built_for}. {remedy}"
    ]


def _onnxruntime_warnings(
    installed: Library, machine: Machine, target: Dict[str, Any], provider: str
) -> List[str]:
    wanted = target.get("runtime", {}).get("onnxruntime")
    is_used = provider in DEFAULT_RUNTIME.providers and not is_other_architecture(machine, target)
    if is_used and wanted and installed.version and _release(installed.version) < _release(wanted):
        return [
            f"onnxruntime is {installed.version}, and the bundle was built for {wanted} or later. "
            "Upgrade it as README.md says."
        ]
    return []


def _release(version: str) -> Tuple[int, ...]:
    """Return the first two numbers of a version."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def _probe(module: str) -> Library:
    try:
        # A library that was built for another numpy prints a traceback of its own.
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
            library = import_library(module)
        providers = library.get_available_providers() if module == "onnxruntime" else []
        return Library(library.__version__, providers=providers)
    except Exception as error:  # a broken installation can raise anything
        last_line = str(error).strip().rpartition("\n")[2].rstrip(".")
        return Library(error=last_line or type(error).__name__)


def _probe_in_a_child(module: str) -> Library:
    """Run `_probe` in a child process, because a broken library may kill whatever imports it."""
    reading, writing = os.pipe()
    child = os.fork()  # unlike a new interpreter, this also works under qemu-user
    if child == 0:
        try:
            os.write(writing, json.dumps(_probe(module)).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    status = os.waitpid(child, 0)[1]
    if answer:
        return Library(*json.loads(answer))
    if os.WTERMSIG(status) == signal.SIGILL:
        return Library(error="Python dies of an illegal instruction")
    return Library(error="Python crashes")

"""The folder in which a device keeps the TensorRT engines that it has built.

An engine takes minutes to build, and fits only one model, one GPU and one set of library versions.
Each build gets a new subfolder, whose name starts with a digest of all those. The subfolder only
counts once its marker file exists, which is created after everything else is on the disk. A
marker is used instead of a rename because onnxruntime goes on using the path that it was given.
"""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Sequence, TypeVar

from ..suggestions import first_line
from . import ModelSource

_Started = TypeVar("_Started")

_MARKER = "complete"
# These name the release of Jetson Linux, which includes the GPU's driver, and the board.
_BOARD_FILES = (Path("/etc/nv_tegra_release"), Path("/proc/device-tree/compatible"))


def start_with_cache(
    source: ModelSource,
    graph: bytes,
    runtime: str,
    versions: Sequence[Any],
    start: Callable[[Path], _Started],
) -> _Started:
    """Start a model from its cached engine, or build the engine if it is missing or does not load.

    Args:
        runtime: The name of the runtime. Each runtime keeps only its latest engine.
        versions: Whatever the engine depends on, apart from the model and the board.
        start: Loads the engine in a folder, or builds it there if the folder is empty. It must
            also run the engine once, and may raise any exception.
    """
    board = [path.read_bytes() for path in _BOARD_FILES if path.is_file()]
    facts = [hashlib.sha256(graph).hexdigest(), source.precision, board, list(versions)]
    prefix = f"{runtime}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}-"
    for marker in source.engine_cache.glob(f"{prefix}*/{_MARKER}"):
        try:
            return start(marker.parent)
        except Exception as error:  # the libraries' errors share no narrower base class
            print(f"The cached engine does not load: {first_line(error)}.", file=sys.stderr)

    folder = _new_folder(source.engine_cache, prefix + os.urandom(4).hex())
    print("TensorRT is building an engine for this device, which takes minutes.", file=sys.stderr)
    try:
        started = start(folder)
    except BaseException:
        shutil.rmtree(str(folder), ignore_errors=True)
        raise
    with suppress(OSError):  # without the marker, the next start builds the engine again
        _mark_complete(folder)
        for other in source.engine_cache.glob(f"{runtime}-*"):
            if other != folder:
                shutil.rmtree(str(other), ignore_errors=True)
    return started


def _new_folder(cache: Path, name: str) -> Path:
    try:
        (cache / name).mkdir(parents=True)
    except OSError as error:
        print(
            f"Cannot write {cache}: {error.strerror}. Until this user can write there, TensorRT "
            "builds its engine at every start.",
            file=sys.stderr,
        )
        temporary = tempfile.mkdtemp(prefix="edgewise-engine-")
        atexit.register(shutil.rmtree, temporary, ignore_errors=True)
        return Path(temporary)
    return cache / name


def _mark_complete(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    (folder / _MARKER).touch()

"""The files of COCO weights that YOLOX's makers publish: finding them, or downloading them once."""

import hashlib
import logging
import os
from pathlib import Path

from edgewise.atomic import write_bytes
from edgewise.caches import cache_folder
from edgewise.errors import InputError, first_line, suggest
from edgewise.runner.manifest import file_hash
from edgewise.storage.mirroring import local_file

log = logging.getLogger(__name__)

ZOO = "zoo://"  # a `checkpoint` that starts with this names one of these models
DEFAULT_SIZE = "yolox_nano"
FOLDER_VARIABLE = "EDGEWISE_WEIGHTS"
RELEASE_URL = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
SHA256 = {
    "yolox_nano": "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
    "yolox_tiny": "427cc366d34e27ff7a03e2899b5e3671425c262ea2291f88bb942bc1cc70b0f7",
    "yolox_s": "c5c2d13e59ae883e6af3b45daea64af4833a4951c92d116ec270d9ddbe998063",
}
_TIMEOUT_SECONDS = 4  # of silence, so that a firewall that drops packets costs little
_MAX_BYTES = 64 << 20  # the largest file has 36 MB


class WeightsUnavailable(InputError):
    """The makers' weights are not on this machine, and cannot be downloaded."""


def zoo_size(name: str) -> str:
    """Return the `model.size` that a name such as zoo://yolox_nano stands for."""
    size = name.removeprefix(ZOO)
    if size not in SHA256:
        hint = suggest(name, [ZOO + each for each in SHA256])
        raise InputError(f"checkpoint={name} is not a model that Edgewise has. {hint}")
    return size


def find_weights(size: str, weights: str = "pretrained", downloads: bool = True) -> Path:
    """Return the ONNX file of a YOLOX size's COCO weights.

    Args:
        weights: The config key `model.weights`: a file's path, or `pretrained` for the makers'
            file. If EDGEWISE_WEIGHTS is set, that file is looked for there and never downloaded.
        downloads: With False, return where the file would be, and do not download it.

    Raises:
        WeightsUnavailable: The makers' file is wanted and cannot be had.
    """
    if weights != "pretrained":
        path = local_file(weights)
        if path.suffix.lower() != ".onnx" or not path.is_file():
            raise InputError(
                f"For model.size={size}, model.weights={weights} must be pretrained, none, or an "
                "existing .onnx file."
            )
        return path
    name = f"{size}.onnx"
    url = f"{RELEASE_URL}/{name}"
    if folder := os.environ.get(FOLDER_VARIABLE):
        path = Path(folder).expanduser() / name
        if not path.is_file():
            raise WeightsUnavailable(
                f"{FOLDER_VARIABLE}={folder} has no {name}. Put a copy of {url} in that folder."
            )
        return path
    path = cache_folder("weights") / name
    if downloads and not (path.is_file() and file_hash(path) == SHA256[size]):
        write_bytes(path, _download(url, SHA256[size]))
    return path


def _download(url: str, sha256: str) -> bytes:
    # These are imported here, because every command that opens a model imports this module.
    from http.client import HTTPException
    from urllib.request import urlopen

    log.info("Downloading %s, which is only done once.", url)
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            data = response.read(_MAX_BYTES)
        if hashlib.sha256(data).hexdigest() != sha256:
            raise ValueError("the download does not have the expected SHA-256")
    except (OSError, HTTPException, ValueError) as error:
        raise WeightsUnavailable(
            f"Cannot download {url} ({first_line(error)[:80]}). "
            f"Put a copy of that file in a folder, and set {FOLDER_VARIABLE} to the folder."
        ) from None
    return data

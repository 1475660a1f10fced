"""Finding the images and videos that `task.source` names, or sampling images from a data set."""

import glob
import logging
import mimetypes
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.data.demo_clip import demo_clip
from edgewise.data.records import Records
from edgewise.errors import InputError, some
from edgewise.runner import RunnerError
from edgewise.runner.imaging.headers import IMAGE_SUFFIXES
from edgewise.runner.redaction import redact
from edgewise.runner.video.frame_folder import natural_order
from edgewise.runner.video.silence import SILENT_OPENCV
from edgewise.runner.video.sources import DOWNLOAD_SUFFIXES, Source
from edgewise.runs.skipping import without_outputs
from edgewise.storage import normalise, storage_for
from edgewise.storage.mirroring import local_file
from edgewise.structures import EncodedImage, Id
from edgewise.structures.images import read_image

log = logging.getLogger(__name__)

_HEAD_BYTES = 4096
_NEVER_VIDEO = ("json", "xml", "zip", "tar", "pdf")  # the ends of media types


@dataclass(frozen=True)
class SourceImage:
    """An image that has not been read yet."""

    file_name: str  # its name in the results
    read: Callable[[], EncodedImage]
    image_id: Id | None = None


def find_sources(
    texts: Sequence[str], as_frames: bool = False
) -> tuple[list[SourceImage], list[Source]]:
    """Return the images that `task.source` names, and its videos, cameras and streams.

    With `as_frames`, the images of each folder that holds no video are the frames of one video.
    """
    images: list[SourceImage] = []
    videos: list[Source] = []
    for text in texts:
        source = Source(text)
        if not source.is_file:
            videos.append(source)
            continue
        is_demo = text == "demo" and not Path(text).exists()
        folder, kinds = _list_files(str(demo_clip()) if is_demo else text)
        by_folder: dict[str, list[str]] = defaultdict(list)
        for name in kinds:
            by_folder[name.rpartition("/")[0]].append(name)
        for inner, names in by_folder.items():
            keys = [f"{folder}/{name}" for name in names]
            if as_frames and len(names) > 1 and not any(kinds[name] for name in names):
                frames = [partial(_read, key) for key in sorted(keys, key=natural_order)]
                name = f"{text.rstrip('/')}/{inner}".rstrip("/")
                videos.append(Source(folder, redact(name), images=frames))
                continue
            for name, key in zip(names, keys, strict=True):
                shown = name
                if len(texts) > 1 and not is_demo:  # files in two folders may share a name
                    shown = text if Path(text).name == name else f"{text.rstrip('/')}/{name}"
                if kinds[name]:
                    videos.append(Source(key, shown, fetch=partial(_fetch_video, key)))
                else:
                    images.append(SourceImage(shown, partial(read_image, key)))
    return images, videos


def add_failure(failures: list[str], message: str) -> None:
    """Add `message` to `failures`. Warn of all but the first, which the run reports at its end."""
    log.log(logging.WARNING if failures else logging.DEBUG, "%s", message)
    failures.append(message)


def _fetch_video(key: str) -> Path:
    return local_file(key, briefly=True)  # once a video is open, it stays readable if it is evicted


def _read(key: str) -> bytes:
    return read_image(key).data


def _list_files(source: str) -> tuple[str, dict[str, bool]]:
    """Return a folder, and map each name in it that `source` matches to whether it is a video."""
    key = normalise(source)
    if storage_for(key).stat(key):
        folder, _, name = key.rpartition("/")
        return folder, {name: _is_video(key)}
    folder, keys = _matching_keys(key)
    kinds = {each[len(folder) + 1 :]: _is_video(each) for each in keys}
    others = [name for name in kinds if not (kinds[name] or name.lower().endswith(IMAGE_SUFFIXES))]
    if len(others) == len(kinds):
        raise InputError(
            f"task.source={source} matches no image or video. Check the path. Edgewise's own "
            "outputs are left out, unless you name a folder such as RUN/images itself."
        )
    if others:
        log.info("Skipping files that are neither images nor videos: %s.", some(sorted(others)))
    for name in others:
        del kinds[name]
    return folder, kinds


def _is_video(key: str) -> bool:
    """Return whether a file is named like a video, or else whether it decodes to several frames.

    A file that is named like a video counts even if it is broken, so that it is reported.
    """
    if key.lower().endswith(IMAGE_SUFFIXES):
        return False
    media_type = mimetypes.guess_type(key)[0] or ""
    if media_type.startswith("video/") or key.lower().endswith((*DOWNLOAD_SUFFIXES, ".ts")):
        return True
    # FFmpeg would draw a text file as frames, and would follow the addresses in a playlist.
    if media_type.endswith(_NEVER_VIDEO) or b"\0" not in storage_for(key).read(key, 0, _HEAD_BYTES):
        return False
    source = Source(key, fetch=partial(_fetch_video, key))
    with suppress(RunnerError), SILENT_OPENCV, source.open():
        return source.frame_from(1) is not None
    return False


def _matching_keys(key: str) -> tuple[str, list[str]]:
    """Return a folder and its files that match `key`, which is a folder, glob or S3 prefix.

    The files that Edgewise's runs wrote in that folder, or below it, are left out.
    """
    storage = storage_for(key)
    keys = list(storage.walk_keys(key))
    if keys:  # a folder that exists is never read as a glob
        return key, without_outputs(key, keys)

    wildcard = re.search(r"[*?\[]", key)
    fixed_start = key[: wildcard.start()] if wildcard else key
    folder = fixed_start.rpartition("/")[0]
    names_no_bucket = folder == "s3:/"
    if storage.remote and not names_no_bucket:
        pattern = key.replace("**/", "*") if wildcard else f"{key}*"  # fnmatch's * crosses folders
        keys = without_outputs(folder, storage.walk_keys(folder))
        keys = [each for each in keys if fnmatchcase(each, pattern)]
    elif wildcard and not storage.remote:
        paths = sorted(path for path in glob.glob(key, recursive=True) if Path(path).is_file())
        keys = without_outputs(folder, paths)
    return folder, keys


def sample_images(dataset: Dataset, count: int) -> list[SourceImage]:
    """Return up to `count` evenly spaced images of a data set, preferring images with objects."""
    records = dataset.records
    return [
        SourceImage(records.images.names.text(at), partial(dataset.image, at), records.image_id(at))
        for at in sample_indices(records, count)
    ]


def sample_indices(records: Records, count: int) -> list[int]:
    """Return up to `count` evenly spaced image indices, using images with objects if any exist."""
    pool = np.unique(records.objects.images) if len(records.objects) else np.arange(len(records))
    positions = np.linspace(0, len(pool) - 1, count).round().astype(int)
    return pool[np.unique(positions)].tolist()

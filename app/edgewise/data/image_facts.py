"""Facts that can only be learnt by reading image files: headers, digests and what they show.

Every way of identifying an image is computed here. Except for pixel digests, the values must never
change, because checkpoints store them or the automatic split depends on them.

- A content digest (SHA-256 of the file) decides which side of the automatic split an image is on.
- A short digest (MD5 of the file) lists a checkpoint's training images. S3 provides MD5s for free.
- A pixel digest (SHA-256 of the pixels) finds duplicates whose files differ only in metadata.
- A signature (low frequencies of the DCT) finds near-duplicates. Brightness, contrast, size and
  compression hardly change a signature, and a flip only changes some of its signs.
- A sketch (the lowest frequencies, in grey levels) finds the images that could be copies.
- A palette (a histogram of colours) follows a moving camera from one frame to the next.

The facts about a large or remote data set are cached until its files or this code change.
"""

import hashlib
import logging
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import cv2
import msgspec
import numpy as np

from edgewise.caches import DiskCache, cache_folder, code_digest
from edgewise.data.dataset import READS_IN_FLIGHT, Dataset
from edgewise.machine import usable_cores
from edgewise.pipelining import thread_pool
from edgewise.runner import RunnerError
from edgewise.runner.imaging import Decoded
from edgewise.runner.imaging.headers import Header, read_header
from edgewise.storage import Entry, storage_for
from edgewise.structures import ImageError, LoadedImage
from edgewise.structures.images import decode_image

log = logging.getLogger(__name__)

_Fact = TypeVar("_Fact")

SHORT_DIGEST_BYTES = 6  # one new image in 280 million falsely matches one of a million others
_SIDE = 16  # a signature holds this many rows and columns of the DCT
SIGNATURE_BYTES = _SIDE**2
_THUMBNAIL = (32, 32)
_ROWS, _COLUMNS = np.mgrid[:_SIDE, :_SIDE].reshape(2, -1)
# Without these weights the lowest frequencies would dominate, and all skies look alike in them.
_WHITENING = np.hypot(_ROWS, _COLUMNS)
# Multiplying a signature by these four rows gives the signatures of the image and of its flips.
FLIP_SIGNS = np.array(
    [(-1) ** (_ROWS * y + _COLUMNS * x) for y in (0, 1) for x in (0, 1)], np.float32
)
_SKETCH_SIDE = 5  # a sketch holds this many rows and columns of the DCT
_SKETCHED_AT = 64  # pixels: the side of the thumbnail that a sketch is made from
SKETCH_LENGTH = _SKETCH_SIDE**2 + 2  # the average colour takes the place of the first coefficient
_COLOUR_WEIGHT = 0.25  # encoders shift the average colour more than they change any pattern
_PALETTE_BINS = 16  # for each of red, green and blue

_HEADER_BYTES = 32 * 1024  # enough for the header of most files
_JPEG_START = b"\xff\xd8"
_MD5_ETAG = re.compile(r'"([0-9a-f]{32})"')  # the ETag of a multipart upload has a suffix
_ETAG_PROBES = 3
_CACHE_BYTES = 1024**3
_FEW_FILES = 500  # reading this many local files again is quicker than using the cache
_FEW_TO_DECODE = 8


def short_digest(data: bytes) -> bytes:
    """Return the first bytes of an image file's MD5, as a checkpoint stores them."""
    return hashlib.md5(data, usedforsecurity=False).digest()[:SHORT_DIGEST_BYTES]


def pixel_digest(image: Decoded) -> bytes:
    """Return a hash of a decoded image's original size and its pixels."""
    return hashlib.sha256(repr(image.size).encode() + image.pixels.tobytes()).digest()


def signature(image: LoadedImage) -> bytes:
    """Return an image's perceptual hash, for finding near-duplicates, or raise ImageError."""
    return signature_of(decode_image(image, _THUMBNAIL).pixels)


def signature_of(pixels: np.ndarray) -> bytes:
    """Return the perceptual hash of uint8 RGB pixels (height, width, 3), or zeros if blank."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
    coefficients = cv2.dct(thumbnail)[:_SIDE, :_SIDE].ravel() * _WHITENING
    largest = max(np.abs(coefficients).max(), 1)
    return (127 * coefficients / largest).round().astype(np.int8).tobytes()


def true_extent(image: Decoded, side: int) -> np.ndarray:
    """Return an image's RGB pixels as a square, without the padding of a reduced decode."""
    pixels = image.pixels
    stretch = np.divide(image.size, pixels.shape[1::-1]) / image.reduction
    if (stretch < 1).any():
        matrix = np.column_stack([np.diag(stretch), (stretch - 1) / 2])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        pixels = cv2.warpAffine(
            pixels, matrix, pixels.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def sketch(image: LoadedImage) -> np.ndarray:
    """Return an image's sketch, as float32 (SKETCH_LENGTH,), or raise ImageError."""
    return np.frombuffer(_sketch_and_palette(image), np.float16)[:SKETCH_LENGTH].astype(np.float32)


def _sketch_and_palette(image: LoadedImage) -> bytes:
    rgb = true_extent(decode_image(image, (2 * _SKETCHED_AT, 2 * _SKETCHED_AT)), _SKETCHED_AT)
    grey = cv2.cvtColor(rgb.astype(np.float32), cv2.COLOR_RGB2GRAY)
    pattern = cv2.dct(grey)[:_SKETCH_SIDE, :_SKETCH_SIDE].ravel()[1:] / _SKETCHED_AT
    colour = _COLOUR_WEIGHT * (np.array(cv2.mean(rgb)[:3]) - 128)
    counts = [cv2.calcHist([rgb], [band], None, [_PALETTE_BINS], [0, 256]) for band in range(3)]
    return np.concatenate([colour, pattern, np.sqrt(counts).ravel()]).astype(np.float16).tobytes()


def image_sketches(dataset: Dataset) -> np.ndarray:
    """Return each image's `sketch`, as float32 (images, SKETCH_LENGTH), or NaN if it is corrupt."""
    return _sketches_and_palettes(dataset)[:, :SKETCH_LENGTH].astype(np.float32)


def image_palettes(dataset: Dataset) -> np.ndarray:
    """Return the square roots of each image's colour histogram, as float32 (images, bins)."""
    return _sketches_and_palettes(dataset)[:, SKETCH_LENGTH:].astype(np.float32)


def _sketches_and_palettes(dataset: Dataset) -> np.ndarray:
    length = SKETCH_LENGTH + 3 * _PALETTE_BINS
    rows = _looks("sketches", dataset, _sketch_and_palette, np.full(length, np.nan, np.float16))
    return np.frombuffer(b"".join(rows), np.float16).reshape(-1, length)


def content_digests(dataset: Dataset) -> list[bytes]:
    """Return a hash of each image's file. Identical files have equal hashes, wherever they are."""
    read = dataset.store.read
    return _cached("contents", _files(dataset), lambda index: _sha256(read(index)), bytes)


def short_digests(dataset: Dataset) -> list[bytes]:
    """Return each image's `short_digest`. On S3 the ETags are used, which spares the download."""

    def compute(index: int) -> bytes:
        return short_digest(dataset.store.read(index))

    files = _files(dataset)
    listed = {
        index: bytes.fromhex(etag[1])[:SHORT_DIGEST_BYTES]
        for index, (_, version) in enumerate(files)
        if (etag := _MD5_ETAG.fullmatch(version))
    }
    # With KMS encryption an ETag looks like an MD5 but is not one, so a few are verified first.
    probes = list(listed)[:: len(listed) // _ETAG_PROBES + 1]
    if any(compute(index) != listed[index] for index in probes):
        listed = {}
    return _cached("digests", files, lambda index: listed.get(index) or compute(index), bytes)


def image_signatures(dataset: Dataset) -> list[bytes]:
    """Return each image's perceptual hash. An image that cannot be decoded gets all zeros."""
    return _looks("signatures", dataset, signature, np.zeros(SIGNATURE_BYTES, np.int8))


def _looks(
    fact: str, dataset: Dataset, describe: Callable[[LoadedImage], bytes], fallback: np.ndarray
) -> list[bytes]:
    """Return `describe(image)` for each image, or the bytes of `fallback` for a corrupt one."""

    def compute(index: int) -> bytes:
        try:
            return describe(dataset.image(index))
        except ImageError:  # the error is reported when the image is used
            return fallback.tobytes()

    if dataset.value_range:
        fact += f" in {dataset.value_range}"
    return _cached(fact, _files(dataset), compute, bytes, decodes=True)


def image_headers(entries: Sequence[Entry]) -> list[Header | str]:
    """Return each image file's header, with its width and height, or why it cannot be read."""
    files = [(entry.key, entry.version) for entry in entries]
    return _cached("sizes", files, lambda index: _read_header(entries[index]), Header | str)


def _read_header(file: Entry) -> Header | str:
    if not file.version:
        return "it is missing"
    storage = storage_for(file.key)
    data = storage.read(file.key, 0, _HEADER_BYTES)
    if len(data) == _HEADER_BYTES:  # the file is longer, but a JPEG or PNG may not need the rest
        with suppress(RunnerError):
            if data.startswith(_JPEG_START) or data[1:4] == b"PNG":
                return read_header(data)
        data = storage.read(file.key)
    try:
        return read_header(data)
    except RunnerError as error:
        return str(error)


def _files(dataset: Dataset) -> list[tuple[str, str]]:
    store = dataset.store
    return [(store.key(index), store.version(index)) for index in range(len(dataset))]


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def _cached(
    fact: str,
    files: list[tuple[str, str]],
    compute: Callable[[int], _Fact],
    fact_type: Any,
    decodes: bool = False,
) -> list[_Fact]:
    """Return `compute(index)` for each file (key, version), cached on disk as `fact`.

    A few local files are not cached. `decodes` says that `compute` is slow, as it decodes images.
    """
    keys = [key for key, _version in files]
    remote = any("://" in key for key in keys)  # joined roots may be partly local
    if not remote and len(files) <= (_FEW_TO_DECODE if decodes else _FEW_FILES):
        return [compute(index) for index in range(len(files))]

    cache = DiskCache(cache_folder("image-facts"), _CACHE_BYTES)
    # The entry belongs to the folder, so adding files does not lose what is known of the others.
    folder = posixpath.commonprefix(keys).rpartition("/")[0]
    code = code_digest(__file__, "runner/imaging", "structures/images.py", "data/dataset.py")
    cache_key = f"{code} {fact} {folder}"
    facts: dict[bytes, _Fact] = {}
    if path := cache.find(cache_key):
        with suppress(OSError, msgspec.DecodeError):
            facts = msgspec.msgpack.decode(path.read_bytes(), type=dict[bytes, fact_type])

    file_ids = [_sha256(ascii(file).encode()) for file in files]
    unknown = [index for index, file_id in enumerate(file_ids) if file_id not in facts]
    if unknown:
        if len(unknown) > _FEW_FILES:
            log.info("Reading the %s of %d images. This is only done once.", fact, len(unknown))
        with thread_pool(READS_IN_FLIGHT if remote else usable_cores(), "reader") as pool:
            use_threads = remote or decodes  # only waiting and decoding overlap
            values = pool.map(compute, unknown) if use_threads else map(compute, unknown)
            for index, value in zip(unknown, values, strict=True):
                facts[file_ids[index]] = value
        cache.put(cache_key, msgspec.msgpack.encode(facts))
    return [facts[file_id] for file_id in file_ids]

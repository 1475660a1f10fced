"""A Predictor for a model that is served over HTTP or by a SageMaker endpoint."""

from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote

import cv2
import msgspec
import numpy as np
import urllib3

from edgewise.data.formats.textfiles import parse_json, read_utf8
from edgewise.errors import InputError, brief, first_line
from edgewise.inference import DecodingPredictor
from edgewise.pipelining import thread_pool
from edgewise.runner.hosting import ATTRIBUTES_HEADER, Limits, request_options
from edgewise.runner.redaction import redact
from edgewise.structures import (
    CLASS,
    DEFAULT_THRESHOLD,
    KEYPOINTS,
    SEGM,
    ArrayImage,
    Category,
    Channels,
    Detections,
    ImageError,
    ImageInput,
    LoadedImage,
    as_images,
)

Transport = Callable[[bytes, str, str], bytes]  # (body, content type, options) -> reply

_CONTENT_TYPE = "application/x-image"
REQUEST_BYTES = Limits().body_bytes  # SageMaker's limit, and the default of our own server
_MAX_REPLY_BYTES = 256 << 20
_JPEG_QUALITIES = (97, 90)  # tried in turn, for an array whose PNG is too large
_REQUESTS_IN_FLIGHT = 4
_READ_SECONDS = 70  # SageMaker gives a model 60 seconds to answer
_NOT_AN_IMAGE = b"Cannot decode the image"  # the start of the runner's error message
_TOP_CLASSES = 5  # how many classes are kept from a list of probabilities


class _Description(msgspec.Struct):
    """A served bundle's reply to the option `describe=1`."""

    classes: tuple[Category, ...]
    kinds: tuple[str, ...]
    thresholds: list[float]
    provider: str | None = None


class _Row(msgspec.Struct):
    """One detection, as in a COCO results file."""

    category_id: int | str
    score: float
    bbox: tuple[float, float, float, float] | None = None
    segmentation: dict[str, Any] | None = None
    keypoints: list[float] = []


class EndpointPredictor(DecodingPredictor):
    """Sends each image to an endpoint.

    An array is sent as a lossless PNG, or as a JPEG if the PNG would be over 6 MB.

    Args:
        endpoint: The endpoint's URL, or its name if a `transport` is given.
        classes: A classes_dict.json, for an endpoint that answers with bare probabilities.
        max_detections, min_score: See `opening.open_model`.
        expects_bundle: Whether to quote the reply in the error if the endpoint is not a bundle.
        transport: Sends a request and returns the reply. The default posts it to the URL.

    Attributes:
        provider: The provider that the endpoint runs on, such as "cpu", if it reports one.
    """

    kind = "endpoint"

    def __init__(
        self,
        endpoint: str,
        classes: str | None = None,
        max_detections: int | None = None,
        min_score: float = 0,
        expects_bundle: bool = False,
        transport: Transport | None = None,
    ) -> None:
        self._name = redact(endpoint)
        self._options_in_type = False
        self._send = transport or _over_http(endpoint)
        self.min_score, self.max_detections = min_score, max_detections

        description = _read_classes(classes) if classes else self._describe(expects_bundle)
        self.provider = description.provider
        self.categories = description.classes
        self.kinds = description.kinds
        self.thresholds = description.thresholds
        self._label_of_id = {category.id: label for label, category in enumerate(self.categories)}
        skeletons = [category.skeleton for category in self.categories if category.skeleton]
        self._keypoint_count = max((len(skeleton.names) for skeleton in skeletons), default=0)

    def predict(self, images: Iterable[ImageInput], channels: Channels = "bgr") -> list[Detections]:
        loaded = as_images(images, channels)
        with thread_pool(_REQUESTS_IN_FLIGHT, "endpoint") as pool:
            return [self._finish(found) for found in pool.map(self._predict_one, loaded)]

    def ask(self, body: bytes, options: str) -> bytes:
        """Send one request with `options`, such as `threshold=0.5`, and return the reply."""
        content_type = _CONTENT_TYPE
        if self._options_in_type:
            content_type += ";" + options.replace(",", ";")
        return self._send(body, content_type, options)

    def _describe(self, expects_bundle: bool) -> _Description:
        """Ask the endpoint for its classes, and learn which header must carry request options."""
        try:
            reply = self.ask(b"?", "describe=1")
        except ImageError as error:
            reply = str(error).encode()
        # Neo's older containers hide every header but the content type, so put the options there.
        if _NOT_AN_IMAGE in reply and not self._options_in_type:
            self._options_in_type = True
            return self._describe(expects_bundle)
        try:
            return msgspec.json.decode(reply, type=_Description)
        except msgspec.DecodeError:
            if expects_bundle:
                answer = " ".join(reply[:500].decode(errors="replace").split()).rstrip(".")
                raise InputError(f"{self._name} does not answer as a bundle: {answer}.") from None
            raise InputError(
                f"{self._name} does not say what its classes are. If it answers with a list of "
                'probabilities, set task.classes to a classes_dict.json such as {"0": "cat"}.'
            ) from None

    def _predict_one(self, image: LoadedImage) -> Detections:
        body = _encode(image.rgb) if isinstance(image, ArrayImage) else image.data
        options = request_options(self.min_score, self.limit, self.max_detections is None)
        try:
            reply = self.ask(body, options)
        except ImageError as error:
            raise ImageError(f"{self._name} refused {image.name}: {error}") from None
        try:
            answer = msgspec.json.decode(reply, type=list[Any])
            if answer and not isinstance(answer[0], dict):
                return self._from_probabilities(answer)
            return self._from_rows(msgspec.convert(answer, list[_Row]))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{self._name} answered {brief(reply[:80])} for {image.name}, which does not fit "
                f"its {len(self.categories)} classes ({first_line(error)}). Check task.classes."
            ) from None

    def _from_probabilities(self, answer: list[Any]) -> Detections:
        probabilities = np.array(answer, float).reshape(len(self.categories))
        if not np.isfinite(probabilities).all():
            raise ValueError("a probability is not finite")
        labels = np.argsort(-probabilities, kind="stable")[:_TOP_CLASSES]
        return Detections.of_classes(probabilities[labels], labels)

    def _from_rows(self, rows: list[_Row]) -> Detections:
        scores = np.array([row.score for row in rows], float)
        labels = np.array([self._label_of_id[row.category_id] for row in rows], np.int64)
        if CLASS in self.kinds:
            if any(row.bbox for row in rows):
                raise ValueError("a classifier's reply has boxes")
            return Detections.of_classes(scores, labels)

        boxes = np.array(_column(rows, "bbox"), float).reshape(len(rows), 4)
        masks = _column(rows, "segmentation") if SEGM in self.kinds else None
        keypoints = self._padded_keypoints(rows) if KEYPOINTS in self.kinds else None
        return Detections(boxes, scores, labels, masks, keypoints)

    def _padded_keypoints(self, rows: list[_Row]) -> np.ndarray:
        """Return (n, k, 3) keypoints, padded with zeros for a class that has fewer than k."""
        flat = np.zeros((len(rows), 3 * self._keypoint_count))
        for padded, row in zip(flat, rows, strict=True):
            padded[: len(row.keypoints)] = row.keypoints
        return flat.reshape(len(rows), self._keypoint_count, 3)


def _column(rows: list[_Row], field: str) -> list[Any]:
    values = [getattr(row, field) for row in rows]
    if None in values:
        raise ValueError(f"a row has no {field}")
    return values


def _encode(rgb: np.ndarray) -> bytes:
    """Encode an image as PNG or, if that exceeds REQUEST_BYTES, as JPEG of falling quality."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".png", bgr)
    for quality in _JPEG_QUALITIES:
        if encoded.size <= REQUEST_BYTES:
            break
        _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return encoded.tobytes()


def _read_classes(key: str) -> _Description:
    names = parse_json(read_utf8(key), dict[int, str], key, "a map from index to class name")
    if sorted(names) != list(range(len(names))) or not names:
        raise InputError(f"{key} must name a class for every index from 0 up, with no gaps.")
    categories = tuple(Category(index, names[index]) for index in sorted(names))
    return _Description(categories, kinds=(CLASS,), thresholds=[DEFAULT_THRESHOLD] * len(names))


def _over_http(url: str) -> Transport:
    """Return a transport that posts to a URL. A USER:PASSWORD@ in it is sent as basic auth."""
    name = redact(url)
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        raise InputError(
            f"endpoint={name} is not a valid URL. Percent-encode any / ? or # in its password."
        ) from None
    path = parts.path if (parts.path or "").strip("/") else "/invocations"
    url = parts._replace(auth=None, path=path).url
    credentials = {}
    if parts.auth:
        credentials = urllib3.make_headers(
            basic_auth=unquote(parts.auth), basic_auth_encoding="utf-8"
        )
    retries = urllib3.Retry(
        total=6,
        connect=1,
        read=1,
        backoff_factor=0.2,
        status_forcelist=(429, 502, 503, 504),
        allowed_methods=None,  # retry POST too, since a prediction has no side effects
        redirect=0,
    )
    pool = urllib3.PoolManager(
        maxsize=_REQUESTS_IN_FLIGHT,
        retries=retries,
        timeout=urllib3.Timeout(connect=5, read=_READ_SECONDS),
    )

    def send(body: bytes, content_type: str, options: str) -> bytes:
        headers = {
            "Content-Type": content_type,
            "Accept": "application/json",
            ATTRIBUTES_HEADER: options,
            **credentials,
        }
        try:
            reply = pool.request("POST", url, body=body, headers=headers, preload_content=False)
            data = reply.read(_MAX_REPLY_BYTES)
            reply.release_conn()
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            reason = getattr(error, "reason", None) or error  # why the last retry failed
            cause = first_line(reason).rpartition(": ")[2]
            raise InputError(
                f"Cannot reach {name}: {cause}. Check that the server is up."
            ) from None
        if reply.status != 200:
            raise ImageError(f"{reply.status} {data[:200].decode(errors='replace')}")
        return data

    return send

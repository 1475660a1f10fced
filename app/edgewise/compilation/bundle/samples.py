"""Making a bundle's sample pictures, and recording what verify.py should get from them.

The pictures are generated, because a bundle goes to people who may not see the user's photos.
`runner/samples.py` makes the comparisons.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx

from edgewise import migrations
from edgewise.atomic import write_json
from edgewise.compilation.onnx.graph import forward_on_cpu
from edgewise.data.demo import draw_scene
from edgewise.inference.bundle import BundlePredictor
from edgewise.runner import samples as stages
from edgewise.runner.agreement import count_matches
from edgewise.runner.bundle import Bundle
from edgewise.runner.imaging import Size
from edgewise.runner.manifest import EXPECTED_FILE, MODEL_FILE
from edgewise.runner.postprocess import Outputs
from edgewise.structures import EncodedImage
from edgewise.structures.images import decode_image

_USUAL_PICTURES = 3
_ODD_SIZE = (301, 413)  # upright and with odd sides, which shows a wrong padding or aspect ratio
_SEED = (0, 2)  # the demo set's splits have the seeds (seed, 0) and (seed, 1)
# Without subsampled colours, every JPEG library decodes a file to nearly the same pixels.
_JPEG = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
_FAINT_EXPECTED = 5  # detections to keep for each sample, if the samples have few confident ones
_MOST_EXPECTED = 100  # in one sample, because each is compared with every detection that is found
_FEWEST_EXPECTED = 5  # of fewer detections, rounding alone could lose half
# An output's tolerance is a multiple of how far rounding moved it on the build host, plus a share
# of how much it differs between the samples.
_ROUNDING_MULTIPLE = 2.5
# An int8 graph states its own rounding, so a runtime only strays from it towards the float graph.
_FLOAT_MULTIPLE_FOR_INT8 = 1.25
_SIGNAL_SHARES = {"fp32": 0.02, "fp16": 0.05, "int8": 0.1}
_LEAST_TOLERANCE = 1e-3
# Rounding changes which rows these operators choose, so the rows of their outputs do not line up.
_SELECTING_OPERATORS = ("TopK", "NonMaxSuppression", "NonZero")


def write_samples(
    folder: Path, sizes: Sequence[Size], photos: Sequence[EncodedImage], graphs: Sequence[bytes]
) -> None:
    """Fill samples/ in the bundle `folder`, which must hold its model and manifest already.

    Args:
        sizes: Sizes of the user's images. The pictures take these, so that latency is realistic.
        photos: Real images to add. They are encoded again, without their names or metadata.
        graphs: ONNX files of the same model at other precisions. They show how far a sound runtime
            on another machine may differ.
    """
    bundle = BundlePredictor(folder).bundle
    value_range = bundle.manifest["preprocessing"].get("range")
    pictures = _generate_pictures(sizes, value_range)
    generated = len(pictures)
    for photo in photos:
        pictures.append(_as_jpeg(decode_image(photo.in_range(value_range)).pixels[..., ::-1]))
    (folder / EXPECTED_FILE).parent.mkdir()
    samples: list[dict[str, Any]] = []
    for number, (suffix, data) in enumerate(pictures):
        name = f"samples/{number}{suffix}"
        (folder / name).write_bytes(data)
        samples.append({"file": name, "generated": number < generated})

    others = [_with_forward(bundle, partial(_with_noisy_input, bundle))]
    others += [_with_forward(bundle, forward_on_cpu(graph)) for graph in graphs]
    recorded = _record_stages(bundle, others, samples)
    _add_detections(bundle, others, samples)
    on_generated = samples[:generated]
    count = sum(len(sample["detections"]) for sample in on_generated)
    if recorded["outputs"] and count < _FEWEST_EXPECTED:
        for sample in on_generated:
            sample["detections"] = []
    document = {"format": migrations.BUNDLE_SAMPLES.version, "samples": samples, "stages": recorded}
    write_json(folder / EXPECTED_FILE, document)


def _generate_pictures(
    sizes: Sequence[Size], value_range: Sequence[float] | None
) -> list[tuple[str, bytes]]:
    """Return the suffix and bytes of each picture. With a `value_range`, the last is not 8-bit."""
    scenes = [draw_scene(np.random.default_rng([*_SEED, n]))[0] for n in range(_USUAL_PICTURES + 1)]
    pictures = [
        _as_jpeg(cv2.resize(scene, sizes[number % len(sizes)]))
        for number, scene in enumerate(scenes[:-1])
    ]
    negative = 255 - cv2.resize(scenes[-1], _ODD_SIZE)
    if not value_range:
        return [*pictures, _as_jpeg(negative)]
    low, high = value_range
    grey = low + negative[..., 1] / 255 * (high - low)
    if low >= 0 and high - low >= 2 and high < 2**16:
        return [*pictures, (".png", cv2.imencode(".png", grey.astype(np.uint16))[1].tobytes())]
    return [*pictures, (".tif", cv2.imencode(".tif", grey.astype(np.float32))[1].tobytes())]


def _as_jpeg(bgr: np.ndarray) -> tuple[str, bytes]:
    return ".jpg", cv2.imencode(".jpg", bgr, _JPEG)[1].tobytes()


def _with_forward(bundle: Bundle, forward: Callable[[np.ndarray], Outputs]) -> Bundle:
    other = copy.copy(bundle)
    vars(other)["forward"] = forward
    return other


def _with_noisy_input(bundle: Bundle, tensor: np.ndarray) -> Outputs:
    """Run the model on pixels that are off by up to a level, as another OpenCV's may be."""
    noise = np.random.default_rng(0).integers(-1, 2, tensor.shape, np.int8)
    return bundle.forward((tensor + noise).clip(0, 255))


def _record_stages(
    bundle: Bundle, others: Sequence[Bundle], samples: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """Return expected.json's `stages`. `others` has the noisy-input bundle, then other graphs."""
    inputs = stages.prepare_samples(bundle, samples)
    own, *rounded = (
        [each.forward(tile.tensor) for tile in inputs.first_tiles] for each in (bundle, *others)
    )
    shapes = {name: list(value.shape) for name, value in own[0].items()}
    outputs = {}
    nodes = onnx.load(bundle.folder / MODEL_FILE).graph.node
    if not any(node.op_type in _SELECTING_OPERATORS for node in nodes):
        precision = bundle.manifest["precision"]
        for_graphs = _FLOAT_MULTIPLE_FOR_INT8 if precision == "int8" else _ROUNDING_MULTIPLE
        multiples = [_ROUNDING_MULTIPLE] + [for_graphs] * (len(others) - 1)
        for name in shapes:
            values = stages.output_values(own, name)
            errors = [stages.distance(values, stages.output_values(each, name)) for each in rounded]
            rounding = max(filter(np.isfinite, np.multiply(errors, multiples)), default=0)
            signal = stages.distance(values, values.mean(0))
            tolerance = float(rounding + _SIGNAL_SHARES[precision] * signal + _LEAST_TOLERANCE)
            outputs[name] = {"values": stages.encode_values(values), "tolerance": tolerance}
    return {
        "inputs": {"sizes": inputs.sizes, "values": stages.encode_values(inputs.values)},
        "outputs": outputs,
        "decoding": {"shapes": shapes, "detections": stages.decode_made_up(bundle, shapes)},
    }


def _add_detections(
    bundle: Bundle, others: Sequence[Bundle], samples: Sequence[dict[str, Any]]
) -> None:
    """Give each sample the best of its `detections`, as far as all of `others` find them too."""
    classes, precision = bundle.manifest["classes"], bundle.manifest["precision"]
    images = [(bundle.folder / sample["file"]).read_bytes() for sample in samples]
    found = [bundle.predict(image) for image in images]
    confident = [each.above(bundle.thresholds) for each in found]
    has_enough = sum(map(len, confident)) >= 2 * _FEWEST_EXPECTED
    for sample, image, every, best in zip(samples, images, found, confident, strict=True):
        if sample["generated"] and not has_enough and len(best) < _FAINT_EXPECTED:
            best = every.best(_FAINT_EXPECTED)
        rows = best.best(_MOST_EXPECTED).as_rows(classes)
        for other in others:
            again = other.predict(image).as_rows(classes)
            rows = [row for row in rows if count_matches([row], again, precision)]
        sample["detections"] = rows

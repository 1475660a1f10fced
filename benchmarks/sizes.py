"""Each model size's accuracy in a given time, and its forward pass beside YOLO26n's.

python -m benchmarks.sizes DATA RUNS [--yolo-python PATH] [--plot FILE.svg]

It trains into RUNS, as `small-bccd` and so on, and reuses the runs that are there.
"""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.commands import each_on_a_core, final_metrics, quietly
from benchmarks.forward_pass import compare, yolo_pass
from edgewise.runner.bundle import Bundle

_MINUTES = {"tiny": 3, "small": 10, "base": 5}
_COLOURS = {"raccoon": "#1f77b4", "bccd": "#d62728", "thermal": "#2ca02c"}
_WITH_HEADS = {
    "facade": ("dense_mask", "segm_mAP"),
    "glue-tubes": ("dense_keypoint", "keypoints_mAP"),
}
_SIZES_WITH_HEADS = ("small", "base")
_FP32 = ("task=compile", "target=ml_c5", "task.precision=fp32", "task.verify=false")
_PEER = "YOLO26n"

Points = Mapping[str, Mapping[str, tuple[float, float]]]  # milliseconds and mAP, by data and size


def train(data: Path, runs: Path) -> None:
    """Each run has one core, but for `base` against the clock, which has all."""
    timed = {
        f"{size}-{name}": [
            f"dataset.root={data / name}",
            f"model.size={size}",
            f"train.max_minutes={minutes}",
        ]
        for size, minutes in _MINUTES.items()
        for name in _COLOURS
    }
    with_heads = {
        f"{size}-{name}": [f"dataset.root={data / name}", f"model.size={size}", f"model={model}"]
        for name, (model, _) in _WITH_HEADS.items()
        for size in _SIZES_WITH_HEADS
    }
    on_one_core: list[list[str]] = []
    on_all: list[list[str]] = []
    for name, settings in (with_heads | timed).items():
        if not (runs / name / "result.json").is_file():
            commands = on_all if name in timed and name.startswith("base") else on_one_core
            commands.append([*settings, f"output_dir={runs / name}"])
    each_on_a_core(on_one_core)
    for command in on_all:
        quietly(*command)


def forward_pass(folder: Path, *settings: str) -> Callable[[], object]:
    quietly(*_FP32, *settings, f"output_dir={folder}")
    bundle = Bundle(folder / "bundle")
    shape = [1, 3, *(bundle.manifest["preprocessing"][side] for side in ("height", "width"))]
    return partial(bundle.forward, 255 * np.random.default_rng(0).random(shape, np.float32))


def plot(points: Points) -> str:
    """An SVG of mAP, from 0.2 to 0.8, against milliseconds on a log scale from 1 to 128."""

    def x(milliseconds: float) -> int:
        return round(60 + 73 * np.log2(milliseconds))

    def y(score: float) -> int:
        return round(340 - 500 * (score - 0.2))

    def text(left: int, top: int, words: object, more: str = "") -> str:
        return f'<text x="{left}" y="{top}" {more}>{words}</text>'

    parts = ['<rect width="640" height="390" fill="white"/>']
    for tick in (1, 2, 4, 8, 16, 32, 64, 128):
        parts.append(f'<path d="M{x(tick)} 40V340" stroke="#ddd"/>')
        parts.append(text(x(tick), 358, tick))
    for tenth in range(2, 9):
        parts.append(f'<path d="M60 {y(tenth / 10)}H570" stroke="#ddd"/>')
        parts.append(text(40, y(tenth / 10) + 4, tenth / 10))
    parts.append(text(315, 380, "Forward pass in ms, fp32, at each model's own input size"))
    parts.append(text(40, 24, "mAP"))
    for name, by_size in points.items():
        colour = _COLOURS[name]
        places = [(x(time), y(score)) for time, score in by_size.values()]
        line = " ".join(f"{left},{top}" for left, top in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}"/>')
        for size, (left, top) in zip(by_size, places, strict=True):
            parts.append(f'<circle cx="{left}" cy="{top}" r="4" fill="{colour}"/>')
            parts.append(text(left, top + (18 if name == "bccd" else -9), size, f'fill="{colour}"'))
        left, top = places[-1]
        parts.append(text(left + 10, top + 4, name, f'fill="{colour}" text-anchor="start"'))
    style = 'font-family="sans-serif" font-size="13" text-anchor="middle"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 390" width="640" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--yolo-python", help="a Python with ultralytics and onnx")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    train(arguments.data, arguments.runs)
    runs = {
        (name, size): arguments.runs / f"{size}-{name}" for name in _COLOURS for size in _MINUTES
    }
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        square = [
            "model.weights=none",
            "model.fit_aspect=false",
            "image_size=320",
            "train.max_steps=1",
        ]
        passes = {_PEER: yolo_pass(arguments.yolo_python, scratch)} if arguments.yolo_python else {}
        for size in _MINUTES:
            passes[size] = forward_pass(scratch / size, f"model.size={size}", *square)
        compare("320 x 320, fp32, onnxruntime", passes)
        trained = {
            run.name: forward_pass(scratch / run.name, f"checkpoint={run}") for run in runs.values()
        }
        times = compare("As trained", trained)

    points: dict[str, dict[str, tuple[float, float]]] = {name: {} for name in _COLOURS}
    print("\n| Data | Size | Score of the final weights |\n| --- | --- | --- |")
    for (name, size), run in runs.items():
        score = final_metrics(run)["bbox_mAP"]
        points[name][size] = (times[run.name], score)
        print(f"| {name} | {size} | bbox_mAP {score:.3f} |")
    if arguments.plot:
        arguments.plot.write_text(plot(points))
    for name, (_, metric) in _WITH_HEADS.items():
        for size in _SIZES_WITH_HEADS:
            run = arguments.runs / f"{size}-{name}"
            print(f"| {name} | {size} | {metric} {final_metrics(run)[metric]:.3f} |", flush=True)


if __name__ == "__main__":
    main()

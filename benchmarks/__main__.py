"""Every figure on docs/benchmarks.md. It takes about five hours on two cores.

python -m benchmarks DATA [--only NAME ...]

The peers and the S3 server are installed once into --tools, with pip and micromamba.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from edgewise.caches import cache_folder

_CONDA = {"weed": ["seaweedfs"]}
_PIP = {
    "trackers": ["trackers", "motmetrics"],
    "tf": ["tensorflow-cpu"],
    "yolo": ["ultralytics", "onnx", "onnxruntime"],
    "labelling": ["datumaro", "label-studio-sdk", "ultralytics"],
    "sklearn": ["scikit-learn"],
}
BENCHMARKS = {
    "accuracy": "{data}",
    "sizes": "{data} {tools}/sizes --yolo-python {yolo} --plot docs/sizes.svg",
    "recipe": "{data} {tools}/recipe",
    "tiles": "{tools}/sizes/yolox_nano-thermal {data}/thermal",
    "classifier": "{data} --sklearn-python {sklearn}",
    "eight_images": "{data}/coco80",
    "fine_tuning": "{data}/bccd",
    "large_masks": "",
    "deep_pixels": "{data}/thermal",
    "checking": "",
    "readers": "",
    "advice": "{data} {tools}/advice",
    "near_duplicates": "",
    "loaders": "{data}/coco80",
    "s3": "{data}/coco80 --weed {weed} --tf-python {tf}",
    "scale": "{tools}/scale",
    "forward_pass": "{tools}/sizes/yolox_nano-bccd",
    "serving": "{run}/bundle",
    "interruptions": "",
    "busy_machine": "--root {data}/aquarium",
    "scoring": "",
    "gate": "",
    "crowds": "",
    "watching": "--animation docs/demo.gif",
    "tracking": "",
    "counting": "",
    "counted_clips": "{data}/video/cars.mp4",
    "faults": "",
    "endurance": "",
    "still_scene": "{data}/video/cars.mp4",
    "picking": "{data}/thermal {data}/bccd",
    "audit": "{data}/bccd {tools}/audit",
    "sam_masks": "{data}/coco80",
    "tool_imports": "{labelling} {data}/facade/valid {tools}/sizes/small-bccd "
    "{tools}/sizes/small-facade {tools}/sizes/small-glue-tubes",
}


class Tools(dict[str, Path]):
    """Makes each thing when it is first asked for."""

    def __missing__(self, name: str) -> Path:
        folder = self["tools"] / name
        if not (done := folder / "ready").exists():
            for command in self._commands(name, folder):
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            done.touch()
        return (
            folder if name == "run" else folder / "bin" / ("weed" if name == "weed" else "python")
        )

    def _commands(self, name: str, folder: Path) -> list[list[str]]:
        if name == "run":
            trained = self["tools"] / "sizes/yolox_nano-bccd"
            settings = ["task=compile", "target=ml_c5", f"checkpoint={trained}"]
            return [[sys.executable, "-m", "edgewise", *settings, f"output_dir={folder}"]]
        conda = ["micromamba", "create", "-y", "-p", str(folder), "-c", "conda-forge"]
        create = (
            [*conda, *_CONDA[name]]
            if name in _CONDA
            else [sys.executable, "-m", "venv", str(folder)]
        )
        return [create, *([[f"{folder}/bin/pip", "install", *_PIP[name]]] if name in _PIP else [])]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder with the sets that docs/benchmarks.md lists"
    )
    parser.add_argument("--only", nargs="+", choices=list(BENCHMARKS), default=list(BENCHMARKS))
    parser.add_argument("--tools", type=Path, default=cache_folder("benchmarks"))
    arguments = parser.parse_args()
    tools, failed = Tools(data=arguments.data.resolve(), tools=arguments.tools.resolve()), 0
    for name in arguments.only:
        print(f"\n## {name}\n", flush=True)
        settings = [each.format_map(tools) for each in BENCHMARKS[name].split()]
        python = tools["trackers"] if name in ("tracking", "counting") else sys.executable
        command = [python, "-m", f"benchmarks.{name}", *settings]
        failed |= subprocess.run(command, env={**os.environ, "PYTHONPATH": "app"}).returncode
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

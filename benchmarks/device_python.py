"""Do bundles work under a device's own Python? Each kind is built and verified under each.

python -m benchmarks.device_python CLASS_FOLDERS jetson_nano=PYTHON jetson_xavier=PYTHON

Each PYTHON has only numpy, OpenCV and that device's onnxruntime: `python -m benchmarks` makes them.
"""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from edgewise.cli import main as edgewise

_VERSIONS = "import sys, onnxruntime; print(sys.version.split()[0], onnxruntime.__version__)"


def quietly(*arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if edgewise(arguments):
            sys.exit(f"Failed: {' '.join(arguments)}")


def output_of(python: str, *arguments: Any) -> str:
    return subprocess.run(
        [python, "-I", *arguments], check=True, capture_output=True, text=True
    ).stdout


def box_difference(bundle: Path, python: str) -> float:
    """The largest in any coordinate, between this Python and that one, on the samples."""
    images = sorted(bundle.glob("samples/*.jpg"))
    here, there = (
        json.loads(output_of(each, bundle / "predict.py", *images))
        for each in (sys.executable, python)
    )
    return max(
        min(
            float(np.abs(np.subtract(a.get("bbox", 0), b.get("bbox", 0))).max())
            for b in there
            if b["file_name"] == a["file_name"]
        )
        for a in here
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("class_folders")
    parser.add_argument("pythons", nargs="+", metavar="TARGET=PYTHON")
    parser.add_argument("--only", nargs="+", metavar="MODEL")
    arguments = parser.parse_args()
    folders = ["dataset=folder", f"dataset.root={arguments.class_folders}", "train.epochs=2"]
    models = {"dense": [], "dense_mask": [], "dense_keypoint": [], "classifier": folders}
    print(
        "| Model | Target | Precision | Python, onnxruntime | verify.py | Largest box difference |"
    )
    print("| --- | --- | --- | --- | --- | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        for model in arguments.only or models:
            data = models[model]
            quietly(f"model={model}", "train.eval_every=99", *data, f"output_dir={scratch}/{model}")
            for target, _, python in (each.partition("=") for each in arguments.pythons):
                run = Path(scratch, f"{model}-{target}")
                quietly(
                    "task=compile",
                    f"target={target}",
                    f"checkpoint={scratch}/{model}",
                    f"output_dir={run}",
                )
                subprocess.run([python, "-I", run / "bundle/verify.py"], capture_output=True)
                outcome = json.loads((run / "bundle/verification.json").read_text())
                cells = [
                    model,
                    target,
                    json.loads((run / "result.json").read_text())["details"]["precision"],
                    ", ".join(output_of(python, "-c", _VERSIONS).split()),
                    "{status}, {matched} of {expected}".format(**outcome),
                    f"{box_difference(run / 'bundle', python):.3f} px",
                ]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

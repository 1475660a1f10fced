"""Scoring a results file as a whole command, beside pycocotools; and the time to start.

python -m benchmarks.scoring
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import simulation

_PYCOCOTOOLS = (
    "from pycocotools.coco import COCO; from pycocotools.cocoeval import COCOeval; "
    "truth = COCO('labels.json'); found = COCOeval(truth, truth.loadRes('results.json'), 'bbox'); "
    "found.evaluate(); found.accumulate(); found.summarize(); print(found.stats[0])"
)
_OURS = [
    "task=eval",
    "task.predictions=results.json",
    "dataset.val.annotations=labels.json",
    "report=false",
]


def timed(folder: Path, *arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    return time.perf_counter() - start, done.stdout


def median_time(folder: Path, *settings: str) -> float:
    return statistics.median(timed(folder, "-m", "edgewise", *settings)[0] for _ in range(3))


def compare(folder: Path, images: int, peer: bool) -> None:
    document = simulation.labels(images, 80)
    results = simulation.results(document, 0, false_per_image=74.1)
    for name, content in (("labels", document), ("results", results)):
        (folder / f"{name}.json").write_text(json.dumps(content))
    size = f"{images:,} images, {len(results):,} boxes"
    del document, results
    ours = median_time(folder, *_OURS, "output_dir=run")
    value = json.loads((folder / "run/result.json").read_text())["metrics"]["bbox_mAP"]
    print(f"| Edgewise, {size} | {ours:.2f} | {value:.9f} | |", flush=True)
    if peer:
        seconds, printed = timed(folder, "-c", _PYCOCOTOOLS)
        print(
            f"| pycocotools, the same | {seconds:.2f} | {float(printed.split()[-1]):.9f} | "
            f"{seconds / ours:.1f} |"
        )


def main() -> None:
    print("| Command | seconds | bbox_mAP | times as slow |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        for setting in ("--help", "trian.lr=1"):
            print(f"| `edgewise {setting}` | {median_time(Path(scratch), setting):.2f} | | |")
        compare(Path(scratch), 5000, peer=True)
        compare(Path(scratch), 50_000, peer=False)


if __name__ == "__main__":
    main()

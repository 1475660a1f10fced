"""Peak memory while 300 masks on a 12-megapixel image are predicted and scored.

python -m benchmarks.large_masks
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from edgewise.data.demo import CATEGORIES, draw_scene

WIDTH, HEIGHT, MASKS = 4000, 3000, 300


def write_data(folder: Path) -> None:
    """A demo scene, enlarged, with its labels repeated to make 300."""
    pixels, labels = draw_scene(np.random.default_rng(0))
    scale = np.array([WIDTH / pixels.shape[1], HEIGHT / pixels.shape[0]])
    cv2.imwrite(str(folder / "large.jpg"), cv2.resize(pixels, (WIDTH, HEIGHT)))
    rows = [
        {
            "image_id": 1,
            "category_id": row["category_id"],
            "segmentation": (np.reshape(row["segmentation"], (-1, 2)) * scale + at // 10)
            .ravel()
            .tolist(),
        }
        for at, row in enumerate((labels * MASKS)[:MASKS])
    ]
    images = [{"id": 1, "file_name": "large.jpg", "width": WIDTH, "height": HEIGHT}]
    (folder / "val.json").write_text(
        json.dumps({"images": images, "annotations": rows, "categories": CATEGORIES})
    )


def peak_mb(*settings: str) -> float:
    process = subprocess.Popen(
        [sys.executable, "-m", "edgewise", *settings], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (data := Path(scratch, "data")).mkdir()
        write_data(data)
        # Barely trained, so that it has hundreds of large guesses.
        peak_mb(
            "model=dense_mask",
            "model.size=small",
            "train.max_steps=10",
            "dataset.val_images=1",
            f"output_dir={scratch}/model",
        )
        settings = [
            f"checkpoint={scratch}/model",
            f"dataset.root={data}",
            f"task.max_detections={MASKS}",
        ]
        start, peak = (
            time.perf_counter(),
            peak_mb("task=eval", *settings, f"output_dir={scratch}/eval"),
        )
        found = json.loads(Path(scratch, "eval/predictions.json").read_text())
        print(
            f"{len(found)} masks against {MASKS} labels: {peak:,.0f} MB at most, "
            f"{time.perf_counter() - start:.0f} s."
        )


if __name__ == "__main__":
    main()

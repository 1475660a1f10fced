"""How many spoiled training labels are among as many top suspects, for a model trained on them.

python -m benchmarks.audit DATA/bccd RUN [--seed 3] [--steps 130]

It trains into RUN, or reuses it.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.subsets import Document, read_split, write_split
from edgewise import api
from edgewise.runner.postprocess.boxes import box_iou, xywh_to_xyxy

_SPOILED = 0.05


def spoil(document: Document, seed: int) -> list[dict[str, Any]]:
    """Give half of them another class and remove the others, in place. Returns those rows."""
    chance = random.Random(seed)
    rows = document["annotations"]
    spoiled = chance.sample(rows, round(_SPOILED * len(rows)))
    ids = [category["id"] for category in document["categories"]]
    for row in spoiled[::2]:
        row["category_id"] = chance.choice([id_ for id_ in ids if id_ != row["category_id"]])
    for row in spoiled[1::2]:
        rows.remove(row)
    return spoiled


def is_among(row: dict[str, Any], suspects: list[dict[str, Any]]) -> bool:
    boxes = [each["bbox"] for each in suspects if each["image_id"] == row["image_id"]]
    corners = xywh_to_xyxy(np.array([row["bbox"], *boxes]))
    return bool((box_iou(corners[0], corners[1:]) >= 0.5).any())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--steps", type=int, default=130)
    arguments = parser.parse_args()
    run = arguments.run
    document, folder = read_split(arguments.root, "train")
    spoiled = spoil(document, arguments.seed)
    if not (run / "result.json").is_file():
        run.mkdir(parents=True, exist_ok=True)
        labels = write_split(run.resolve() / "spoiled.json", "train", document, folder)
        api.train(
            arguments.root, max_steps=arguments.steps, output_dir=run, verbose=False, **labels
        )
    api.evaluate(run, split="train", output_dir=run / "audit", verbose=False)
    details = json.loads((run / "audit/result.json").read_text())["details"]
    top = details["likely_label_errors"][: len(spoiled)]
    for name, rows in (("Wrong class", spoiled[::2]), ("Removed", spoiled[1::2]), ("All", spoiled)):
        found = sum(is_among(row, top) for row in rows)
        print(f"{name}: {found} of {len(rows)} ({found / len(rows):.0%})")


if __name__ == "__main__":
    main()

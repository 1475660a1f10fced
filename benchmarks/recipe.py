"""`small` with AdamW, beside the same run with one change, for a fixed number of steps.

python -m benchmarks.recipe DATA RUNS

It trains into RUNS, and reuses the runs that are there.
"""

import argparse
from pathlib import Path

from benchmarks.commands import each_on_a_core, final_metrics

_STEPS = 1200
_DATA = ("raccoon", "thermal")
_MODEL = ("model.size=small", "train.optimizer=adamw", "model.object_size=16")
_CHANGES = {
    "default": [],
    "teacher": ["train.teacher=backbone"],
    "unfrozen": ["model.frozen_stages=0"],
    "augmented": ["augment.scale=0.7", "augment.shift=0.1", "augment.mosaic=0.5"],
    "one-rate": ["train.pretrained_lr_factor=1"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    arguments = parser.parse_args()
    commands = []
    for change, keys in _CHANGES.items():
        for name in _DATA:
            run = arguments.runs / f"{change}-{name}"
            if not (run / "result.json").is_file():
                places = [f"dataset.root={arguments.data / name}", f"output_dir={run}"]
                commands.append([*_MODEL, f"train.max_steps={_STEPS}", *keys, *places])
    each_on_a_core(commands)

    print(f"| Keys | {' | '.join(_DATA)} |\n| --- | ---: | ---: |")
    for change, keys in _CHANGES.items():
        scores = [final_metrics(arguments.runs / f"{change}-{name}")["bbox_mAP"] for name in _DATA]
        cells = " | ".join(f"{score:.3f}" for score in scores)
        print(f"| {' '.join(keys) or 'None'} | {cells} |")


if __name__ == "__main__":
    main()

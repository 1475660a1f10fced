"""hybrid3 beside torchvision's stock recipe. Usage: python benchmarks/loaders.py COCO_ROOT"""

import statistics
import sys
import time
from collections.abc import Iterable
from typing import Any

import torch
from torchvision import datasets
from torchvision.transforms import v2

from edgewise.data.plans import Augmentation
from edgewise.data.sampler import Sampler
from edgewise.data.source import CocoSource
from edgewise.loaders.hybrid3 import Hybrid3Loader
from edgewise.structures import Letterbox


def collate(samples: list[Any]) -> Any:
    batch = torch.full((len(samples), 3, 640, 640), 114, dtype=torch.uint8)
    for canvas, (image, _) in zip(batch, samples, strict=True):
        canvas[:, : image.shape[1], : image.shape[2]] = image
    return batch, [target for _, target in samples]


def rate(loader: Iterable[Any], images: int) -> float:
    start = time.perf_counter()
    for _ in range(5):
        for _ in loader:
            pass
    return 5 * images / (time.perf_counter() - start)


def main(root: str) -> None:
    dataset = CocoSource(root).open("val")
    sampler = Sampler(dataset.records.images.sizes, Letterbox(640, 640), 8, Augmentation(flip=0.5))
    steps = v2.Compose([v2.ToImage(), v2.Resize(None, max_size=640), v2.RandomHorizontalFlip()])
    stock = datasets.CocoDetection(
        f"{root}/val2017", f"{root}/annotations/instances_val2017.json", transforms=steps
    )
    stock = datasets.wrap_dataset_for_transforms_v2(stock, target_keys=["boxes", "labels"])
    loaders: dict[str, Iterable[Any]] = {
        "torchvision": torch.utils.data.DataLoader(
            stock, 8, True, num_workers=2, collate_fn=collate, persistent_workers=True
        ),
        "hybrid3": Hybrid3Loader(dataset, sampler, workers=2),
    }
    rounds = [
        {name: rate(loader, len(dataset)) for name, loader in loaders.items()} for _ in range(4)
    ]
    for name in loaders:
        print(name, round(statistics.median(each[name] for each in rounds[1:])), "images a second")


if __name__ == "__main__":
    main(sys.argv[1])

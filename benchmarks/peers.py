"""Other libraries' usual recipes for the same job: resize, flip and pad to a uint8 batch."""

import contextlib
import io
import itertools
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import boto3
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets
from torchvision.transforms import v2

from benchmarks.measuring import BATCH, SIDE, WORKERS

_STEPS = v2.Compose([v2.ToImage(), v2.Resize(None, max_size=SIDE), v2.RandomHorizontalFlip()])


def _collate(samples: list[Any]) -> tuple[torch.Tensor, list[Any]]:
    batch = torch.full((len(samples), 3, SIDE, SIDE), 114, dtype=torch.uint8)
    for canvas, (image, _) in zip(batch, samples, strict=True):
        canvas[:, : image.shape[1], : image.shape[2]] = image
    return batch, [target for _, target in samples]


def _endless(dataset: Any, **options: Any) -> Iterator[torch.Tensor]:
    """One long epoch, so that the peer does not pay for starting workers either."""
    if not isinstance(dataset, data.IterableDataset):
        options["sampler"] = data.RandomSampler(dataset, num_samples=10**7)
    loader = data.DataLoader(dataset, BATCH, num_workers=WORKERS, collate_fn=_collate, **options)
    return (images for images, _ in loader)


def torchvision_batches(images: Path, annotations: Path, masks: bool = False) -> Iterator[Any]:
    with contextlib.redirect_stdout(io.StringIO()):
        dataset = datasets.CocoDetection(images, str(annotations), transforms=_STEPS)
    keys = ["boxes", "labels", *["masks"] * masks]
    return _endless(datasets.wrap_dataset_for_transforms_v2(dataset, target_keys=keys))


def dali_batches(images: Path, annotations: Path) -> Iterator[Any]:
    from nvidia.dali import fn, pipeline_def

    def graph() -> Any:
        encoded, boxes, labels = fn.readers.coco(
            file_root=str(images),
            annotations_file=str(annotations),
            ratio=True,
            random_shuffle=True,
            initial_fill=16,
        )
        flip = fn.random.coin_flip()
        resized = fn.resize(fn.decoders.image(encoded, device="cpu"), resize_longer=SIDE)
        padded = fn.pad(
            fn.flip(resized, horizontal=flip), axes=(0, 1), shape=(SIDE, SIDE), fill_value=114
        )
        return padded, fn.bb_flip(boxes, horizontal=flip), labels

    pipeline = pipeline_def(graph)(batch_size=BATCH, num_threads=WORKERS, device_id=None)
    return (pipeline.run()[0] for _ in itertools.count())


def _decoded(encoded: bytes) -> Any:
    return _STEPS(Image.open(io.BytesIO(encoded)).convert("RGB"))


@cache
def _worker_client() -> Any:
    return boto3.Session().client("s3")


class _OneRequestAtATime(data.Dataset[Any]):
    def __init__(self, bucket: str, keys: list[str]) -> None:
        self.bucket, self.keys = bucket, keys

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Any:
        reply = _worker_client().get_object(Bucket=self.bucket, Key=self.keys[index])
        return _decoded(reply["Body"].read()), None


def stock_s3_batches(bucket: str, keys: list[str]) -> Iterator[Any]:
    return _endless(_OneRequestAtATime(bucket, keys))


def webdataset_batches(shards: list[str]) -> Iterator[Any]:
    import webdataset

    samples = webdataset.WebDataset(shards, resampled=True, shardshuffle=False).shuffle(16)
    return _endless(samples.map(lambda sample: (_decoded(sample["jpg"]), sample["json"])))

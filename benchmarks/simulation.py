"""Made-up labels, and models of a chosen quality whose errors are independent."""

from typing import Any

import numpy as np

_SIDE = 640


def labels(images: int, classes: int, seed: int = 0) -> dict[str, Any]:
    """A COCO document with about seven objects an image, as COCO has."""
    random, count = np.random.default_rng(seed), 7 * images
    boxes = np.hstack(
        [random.uniform(0, 400, (count, 2)), np.exp(random.uniform(2.5, 5.4, (count, 2)))]
    ).round(2)
    columns = (
        random.integers(images, size=count).tolist(),
        random.integers(classes, size=count).tolist(),
        boxes.tolist(),
    )
    return {
        "info": {},
        "images": [
            {"id": at, "file_name": f"{at}.jpg", "width": _SIDE, "height": _SIDE}
            for at in range(images)
        ],
        "categories": [{"id": at, "name": f"class {at}"} for at in range(classes)],
        "annotations": [
            {
                "id": at,
                "image_id": image,
                "category_id": label,
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": 0,
            }
            for at, (image, label, box) in enumerate(zip(*columns, strict=True), 1)
        ],
    }


def results(
    document: dict[str, Any], seed: int, recall: float = 0.85, false_per_image: float = 4
) -> list[dict[str, Any]]:
    """It finds a share of the objects a little out of place, and some that are not there."""
    random, rows = np.random.default_rng([seed, 1]), document["annotations"]
    found = [row for row in rows if random.random() < recall]
    boxes = np.array([row["bbox"] for row in found])
    boxes += np.tile(boxes[:, 2:], 2) * random.normal(0, 0.06, boxes.shape)
    false = int(false_per_image * len(document["images"]))
    columns = (
        [row["image_id"] for row in found]
        + random.integers(len(document["images"]), size=false).tolist(),
        [row["category_id"] for row in found]
        + random.integers(len(document["categories"]), size=false).tolist(),
        np.vstack([boxes, random.uniform(10, 300, (false, 4))]).round(2).tolist(),
        np.concatenate([random.beta(5, 2, len(found)), random.beta(1.5, 5, false)])
        .round(4)
        .tolist(),
    )
    return [
        dict(zip(("image_id", "category_id", "bbox", "score"), each, strict=True))
        for each in zip(*columns, strict=True)
    ]

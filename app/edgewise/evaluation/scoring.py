"""`api.score`: the metrics of a predictor or a results file, without a run or its files."""

from pathlib import Path

from edgewise.data.dataset import Dataset
from edgewise.data.opening import unseen_images
from edgewise.distributed.devices import choose_batch_size
from edgewise.evaluation import Protocol, metrics
from edgewise.evaluation.evaluator import Evaluator
from edgewise.evaluation.predictions import read_results, to_predictions
from edgewise.inference import Predictor
from edgewise.runs.result import Metrics
from edgewise.storage import normalise


def score(
    predictions: Predictor | str | Path, dataset: Dataset, protocol: Protocol | None = None
) -> Metrics:
    """Compute metrics without writing any files, unlike `evaluate`.

    Args:
        predictions: A predictor, or the path of a COCO results file.
        dataset: The split to score on. Images that the predictor was trained on, and copies of
            them, are left out. If that would leave no images, all are scored.
        protocol: The rules for scoring. The default is `Protocol()`, which is COCO's rules.

    Returns:
        The metrics by name, as `evaluate` gives them. Metrics at a confidence threshold, such as
        `f1`, are left out. A metric that is undefined on this data is None.

    Example:
        >>> validation = api.open_dataset("shapes", "val")
        >>> api.score("runs/shapes/predictions.json", validation)["bbox_mAP_50"] > 0.3
        True
    """
    dataset = unseen_images(dataset, getattr(predictions, "provenance", {}))
    protocol = (protocol or Protocol()).for_labels(dataset.records)
    if isinstance(predictions, str | Path):
        key = normalise(str(predictions))
        records = protocol.view(dataset.records)
        found = to_predictions(read_results(key), records, key, protocol.ignores_classes)
        return metrics.score(records, found, protocol).metrics
    batch_size = choose_batch_size(None, getattr(predictions, "device_type", "cpu"))
    evaluator = Evaluator(dataset, predictions.categories, predictions.kinds, batch_size, protocol)
    return evaluator.score(evaluator.predict(predictions)).metrics

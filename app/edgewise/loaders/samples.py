"""The work on one sample, wherever a loader chooses to do it."""

import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.data.pixels import decode_image, paint
from edgewise.data.plans import Plan
from edgewise.data.targets import plan_targets
from edgewise.structures import Targets


def load_sample(dataset: Dataset, plan: Plan, canvas: np.ndarray) -> Targets:
    paint(decode_image(dataset.image(plan.index), plan.size), plan, canvas)
    return plan_targets(dataset.records, plan, (canvas.shape[1], canvas.shape[0]))

"""How long training lasts, and the learning rate along the way."""

import math
from dataclasses import dataclass

_WARM_UP = 0.05  # of the run
_FINAL_RATE = 0.02  # of the peak


@dataclass(frozen=True)
class Schedule:
    """Ends at whichever limit comes first. Warm-up and decay are stretched to fit it."""

    steps: int | None = None
    seconds: float | None = None
    accumulate: int = 1  # batches a step, on each rank
    patience: int | None = None  # evaluations with no gain, after which it ends early
    max_skipped_steps: int = 10

    def __str__(self) -> str:
        limits = [
            self.steps and f"{self.steps:,} steps",
            self.seconds and f"{self.seconds / 60:g} minutes",
        ]
        return " or ".join(str(limit) for limit in limits if limit)

    def progress(self, step: int, elapsed: float) -> float:
        """From 0 to 1, after `step` steps and `elapsed` seconds."""
        return min(1.0, max(step / (self.steps or math.inf), elapsed / (self.seconds or math.inf)))


def rate_factor(step: int, progress: float) -> float:
    """A linear rise, over 1,000 steps at most, and then a linear fall."""
    warm = min(1.0, max(progress / _WARM_UP, (step + 1) / 1000, 0.1 if step == 0 else 0))
    return warm * (1 - (1 - _FINAL_RATE) * progress)

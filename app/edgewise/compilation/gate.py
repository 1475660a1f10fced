"""The accuracy gate: did the bundle keep what the checkpoint had?"""

from dataclasses import dataclass

from edgewise.evaluation.metrics import MAIN_METRIC
from edgewise.results import Status


@dataclass(frozen=True)
class Verdict:
    status: Status
    drop: float | None
    reason: str


def judge(checkpoint: float | None, bundle: float | None, max_drop: float) -> Verdict:
    """A gate that no bundle could have failed shows nothing, so it does not pass."""
    if checkpoint is None or bundle is None:
        reason = "The gate could not tell: the validation set has no labels. Name one that has."
        return Verdict("inconclusive", None, reason)
    drop = checkpoint - bundle
    if checkpoint == 0:
        reason = "The gate could not tell: the checkpoint finds nothing. Train it for longer."
        return Verdict("inconclusive", drop, reason)
    scores = f"{MAIN_METRIC} is {bundle:.4f} for the bundle and {checkpoint:.4f} for the checkpoint"
    if drop > max_drop:
        return Verdict(
            "gate_failed", drop, f"{scores}: a loss of {drop:.4f}, above task.max_drop={max_drop}."
        )
    return Verdict("ok", drop, f"{scores}, within task.max_drop={max_drop}.")

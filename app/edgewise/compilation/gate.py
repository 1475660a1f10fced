"""The accuracy gate: did the bundle keep what the checkpoint had?"""

from dataclasses import dataclass

from edgewise.data.records import Records
from edgewise.evaluation.metrics import Scores, gated_metrics
from edgewise.results import Metrics, Status


@dataclass(frozen=True)
class Verdict:
    status: Status
    drop: float | None
    reason: str
    stage: str | None = None  # to blame


def judge(checkpoint: Metrics, bundle: Metrics, max_drop: float) -> Verdict:
    """By whichever main metric lost most. A gate that no bundle could fail does not pass."""
    pairs = {name: (checkpoint.get(name), bundle[name]) for name in gated_metrics(bundle)}
    known = {name: (a, b) for name, (a, b) in pairs.items() if a is not None and b is not None}
    if len(known) < len(pairs):
        reason = "The gate could not tell: the validation set has no labels. Name one that has."
        return Verdict("inconclusive", None, reason)
    name = max(known, key=lambda name: known[name][0] - known[name][1])
    before, after = known[name]
    drop, scores = (
        before - after,
        f"{name} is {after:.4f} for the bundle and {before:.4f} for the checkpoint",
    )
    if drop > max_drop:
        return Verdict(
            "gate_failed", drop, f"{scores}: a loss of {drop:.4f}, above task.max_drop={max_drop}."
        )
    if lost := [name for name, (value, kept) in known.items() if value > kept == 0]:
        reason = f"The bundle finds nothing ({lost[0]} is 0), and the checkpoint does."
        return Verdict("gate_failed", drop, reason)
    if blind := [name for name, (value, _) in known.items() if value == 0]:
        reason = (
            f"The gate could not tell: the checkpoint finds nothing ({blind[0]} is 0). "
            "Train it for longer."
        )
        return Verdict("inconclusive", drop, reason)
    return Verdict("ok", drop, f"{scores}, within task.max_drop={max_drop}.")


def worst_class(records: Records, checkpoint: Scores, bundle: Scores) -> tuple[str, float] | None:
    """The class that lost most of any main metric, and how much."""
    drops = [
        (category.name, before - after)
        for name, values in bundle.by_class.items()
        for category, before, after in zip(
            records.categories, checkpoint.by_class[name], values, strict=True
        )
        if before is not None and after is not None
    ]
    return max(drops, key=lambda pair: pair[1], default=None)

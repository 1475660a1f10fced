"""How the weights are updated: the optimiser, the learning-rate schedule and the moving average."""

import copy
import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from edgewise.config.schema.root import TrainConfig
from edgewise.distributed import World
from edgewise.errors import counted
from edgewise.loaders import Batch
from edgewise.machine import has_bfloat16
from edgewise.models.base import Model
from edgewise.training.muon import Muon, hidden_filters

_MAX_GRADIENT_NORM = 10.0
_WARM_UP = 0.05  # share of the run
_LONGEST_WARM_UP = 1000  # steps
_FIRST_LR = 0.1  # share of the peak
_FINAL_LR = 0.02
_MANY_OBJECTS, _FEW_EPOCHS, _LEAST_SHARE = 1000, 30, 0.2  # see `share_against_forgetting`
_EMA_WINDOW = 0.1  # share of the steps so far, so that the decay suits a run of any length
_LONGEST_EMA_WINDOW = 10_000  # steps
_EMA_INTERVAL = 4  # steps; updating after every step would slow a CPU by several per cent


class Schedule(NamedTuple):
    """A run's maximum steps and seconds. The run ends at whichever limit it reaches first."""

    steps: int | None
    seconds: float | None

    def __str__(self) -> str:
        limits = [f"{self.steps:,} steps"] if self.steps else []
        if self.seconds:
            limits.append(counted(round(self.seconds / 60, 4), "minute"))
        return " or ".join(limits)

    def progress(self, step: int, elapsed: float) -> float:
        """Return the run's progress from 0 to 1, after `step` steps and `elapsed` seconds."""
        return min(1.0, max(step / (self.steps or math.inf), elapsed / (self.seconds or math.inf)))


def lr_factor(step: int, progress: float) -> float:
    """Return the learning rate as a share of its peak: a linear warm-up, then a linear decay."""
    warm_up = max(progress / _WARM_UP, (step + 1) / _LONGEST_WARM_UP)
    if step == 0:
        warm_up = max(warm_up, _FIRST_LR)
    return min(1.0, warm_up) * (1 - (1 - _FINAL_LR) * progress)


def share_against_forgetting(objects: int, epoch: float, progress: float) -> float:
    """Return the share of its learning rate that a whole pretrained detector should get.

    A long run on few objects replaces what the detector knew with a memory of those objects. The
    share is 1 if the run has many objects or few epochs, and falls as it lacks both.
    """
    share = max(objects / _MANY_OBJECTS, _FEW_EPOCHS * progress / epoch if epoch else 1)
    return min(1.0, max(_LEAST_SHARE, share))


class Step(NamedTuple):
    """The outcome of one optimiser step."""

    losses: dict[str, float]
    taken: bool  # False if any rank's loss was not finite, in which case nothing has changed
    finite_here: bool  # False if this rank's images may have caused that


class _Loss(nn.Module):
    """Runs the loss in `forward`, which is the only method that DistributedDataParallel tracks."""

    def __init__(self, model: Model, distiller: nn.Module | None) -> None:
        super().__init__()
        self.model = model
        self.distiller = distiller

    def forward(self, batch: Batch) -> dict[str, torch.Tensor]:
        return (self.distiller or self.model.loss)(batch.images, batch.targets)


def autocast_dtype(device: torch.device, world: World) -> torch.dtype:
    """Return the mixed-precision type: bfloat16, or float16 if any rank's GPU only emulates it."""
    if device.type != "cuda":
        return torch.bfloat16
    with torch.cuda.device(device):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    # Ranks average their gradients, so either all of them scale the loss or none does.
    return torch.bfloat16 if all(world.gather(native)) else torch.float16


def _parameter_groups(
    pretrained: set[nn.Parameter], config: TrainConfig, parameters: Sequence[nn.Parameter]
) -> list[dict[str, Any]]:
    """Group parameters by their peak learning rate and their weight decay."""
    groups: dict[tuple[bool, float], dict[str, Any]] = {}
    for parameter in parameters:
        is_pretrained = parameter in pretrained
        peak = config.lr * (config.pretrained_lr_factor if is_pretrained else 1)
        decay = config.weight_decay if parameter.ndim > 1 else 0.0  # none for biases and norms
        new_group = {"params": [], "peak": peak, "weight_decay": decay, "pretrained": is_pretrained}
        groups.setdefault((is_pretrained, decay), new_group)["params"].append(parameter)
    return list(groups.values())


class Optimiser:
    """AdamW, and perhaps Muon, with mixed precision, gradient accumulation and gradient clipping.

    A `distiller` is called in place of the model's loss, and its parameters are trained too.
    """

    def __init__(
        self, model: Model, config: TrainConfig, world: World, distiller: nn.Module | None = None
    ) -> None:
        self.model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._world = world
        self._adapters = dict(distiller.named_parameters("distiller")) if distiller else {}
        trainable = {name: each for name, each in model.named_parameters() if each.requires_grad}
        self._parameters = trainable | self._adapters
        is_fast = model.device.type == "cuda" or has_bfloat16()
        self._mixed = is_fast if config.mixed_precision is None else config.mixed_precision
        self._dtype = autocast_dtype(model.device, world)

        uses_muon = model.prefers_muon if config.optimizer == "auto" else config.optimizer == "muon"
        hidden = hidden_filters(model) if uses_muon else []
        hidden_set = set(hidden)
        others = [each for each in self._parameters.values() if each not in hidden_set]
        groups = partial(_parameter_groups, set(model.pretrained_parameters()), config)
        adam = torch.optim.AdamW(groups(others), betas=(0.9, 0.99), fused=True)
        self._optimisers: list[torch.optim.Optimizer] = [adam]
        if hidden:
            in_bfloat16 = is_fast and self._mixed and self._dtype == torch.bfloat16
            self._optimisers.append(
                Muon(groups(hidden), self._dtype if in_bfloat16 else torch.float32)
            )
        self._states = {
            parameter: optimiser.state
            for optimiser in self._optimisers
            for group in optimiser.param_groups
            for parameter in group["params"]
        }
        scales_loss = self._mixed and self._dtype == torch.float16
        self._scaler = torch.amp.GradScaler(model.device.type, enabled=scales_loss)
        self._loss: Any = _Loss(model, distiller)
        if world.size > 1:
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)

    def step(
        self, batches: Sequence[Batch], rate_factor: float, pretrained_share: float = 1
    ) -> Step:
        """Take one step on all ranks' batches, at `rate_factor` times the peak learning rate.

        The rate of the pretrained layers is also multiplied by `pretrained_share`.
        """
        for optimiser in self._optimisers:
            optimiser.zero_grad()
            for group in optimiser.param_groups:
                share = pretrained_share if group["pretrained"] else 1
                group["lr"] = group["peak"] * rate_factor * share
        statistics = [(each, each.clone()) for each in self.model.buffers()]
        parts = [self._backward(each, len(batches), each is batches[-1]) for each in batches]
        losses = {name: sum(part[name] for part in parts) / len(parts) for name in parts[0]}
        for optimiser in self._optimisers:
            self._scaler.unscale_(optimiser)
        norm = nn.utils.clip_grad_norm_(self._parameters.values(), _MAX_GRADIENT_NORM)

        finite = math.isfinite(sum(losses.values()))
        # In float16 a gradient sometimes overflows. The scaler then lowers its scale, which is
        # routine, so the step changes nothing but does not count as skipped.
        overflowed = not norm.isfinite()
        usable = finite and (self._scaler.is_enabled() or not overflowed)
        any_unusable, any_not_finite = self._world.all_reduce_max(not usable, not finite)
        if any_unusable:
            for buffer, before in statistics:
                buffer.copy_(before)
        elif not overflowed:
            for optimiser in self._optimisers:
                optimiser.step()
        self._scaler.update()
        taken = not any_unusable
        # Gradients are shared, so if only they overflowed, every rank's images are suspect.
        return Step(losses, taken, finite_here=finite if any_not_finite else taken)

    def _backward(self, batch: Batch, parts: int, last: bool) -> dict[str, float]:
        with nullcontext() if last or self._world.size == 1 else self._loss.no_sync():
            with torch.autocast(self.model.device.type, self._dtype, enabled=self._mixed):
                losses = self._loss(batch)
            values = torch.stack(list(losses.values()))
            self._scaler.scale(values.sum() / parts).backward()
        return dict(zip(losses, values.tolist(), strict=True))

    def state(self) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        """Return the moments and any distiller's weights by name, and the GradScaler's state."""
        moments = {
            f"{kind}/{name}": value
            for name, parameter in self._parameters.items()
            for kind, value in self._states[parameter].get(parameter, {}).items()
        }
        moments |= {f"value/{name}": each.detach() for name, each in self._adapters.items()}
        return moments, self._scaler.state_dict()

    def restore(self, moments: dict[str, torch.Tensor], scaler: dict[str, Any]) -> None:
        """Load the two values that `state` returned, skipping any parameter that is frozen."""
        for key, value in moments.items():
            kind, _, name = key.partition("/")
            parameter = self._parameters.get(name)
            if parameter is None:
                continue
            state = self._states[parameter]
            if kind == "value":
                parameter.detach().copy_(value)
            elif kind == "step":
                state[parameter][kind] = value.to(parameter.device)
            else:  # the fused step needs a moment to have its parameter's memory layout
                state[parameter][kind] = torch.empty_like(parameter).copy_(value)
        # Only float16 has a loss scale. The moments are unscaled, so they suit any precision.
        if scaler:
            self._scaler.load_state_dict(scaler)


class ModelEma:
    """An exponential moving average (EMA) of a model's weights, which is scored and saved."""

    def __init__(self, source: Model) -> None:
        self.model = copy.deepcopy(source).eval()
        pairs = zip(self.model.state_dict().values(), source.state_dict().values(), strict=True)
        # The pairs are keyed by address, because some layers share their weights.
        self._pairs = {pair[0].data_ptr(): pair for pair in pairs if pair[0].is_floating_point()}

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Update the average after a step. Only `step` sets the decay, so resuming is exact."""
        weight = _EMA_INTERVAL / min(_EMA_WINDOW * step, _LONGEST_EMA_WINDOW)  # 1 - decay
        if weight >= 1 or step % _EMA_INTERVAL == 0:
            for average, current in self._pairs.values():
                average.lerp_(current, min(weight, 1.0))

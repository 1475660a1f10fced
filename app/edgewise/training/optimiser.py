"""One step of gradient descent."""

import torch

from edgewise.loaders.base import Batch
from edgewise.machine import has_bfloat16
from edgewise.models.base import Model

_MAX_GRADIENT_NORM = 10.0


class Optimiser:
    """AdamW with gradient clipping. Mixed precision is float16 on CUDA and bfloat16 on a CPU."""

    def __init__(
        self,
        model: Model,
        lr: float,
        pretrained_lr_factor: float,
        weight_decay: float,
        mixed_precision: bool | None = None,
    ) -> None:
        self.model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._parameters = [each for each in model.parameters() if each.requires_grad]
        pretrained = set(model.pretrained_parameters())
        groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
        for parameter in self._parameters:
            peak = lr * (pretrained_lr_factor if parameter in pretrained else 1)
            decay = weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((peak, decay), []).append(parameter)
        self._adam = torch.optim.AdamW(
            [
                {"params": members, "peak": peak, "weight_decay": decay}
                for (peak, decay), members in groups.items()
            ],
            betas=(0.9, 0.99),
            fused=True,
        )
        on_cuda = model.device.type == "cuda"
        self._mixed = (on_cuda or has_bfloat16()) if mixed_precision is None else mixed_precision
        self._scaler = torch.amp.GradScaler("cuda", enabled=self._mixed and on_cuda)

    def step(self, batch: Batch, rate_factor: float) -> dict[str, float]:
        """Learn from one batch, and give its losses."""
        for group in self._adam.param_groups:
            group["lr"] = group["peak"] * rate_factor
        with torch.autocast(self.model.device.type, enabled=self._mixed):
            losses = self.model.loss(batch.images, batch.targets)
        values = torch.stack(list(losses.values()))
        self._adam.zero_grad()
        self._scaler.scale(values.sum()).backward()
        self._scaler.unscale_(self._adam)
        torch.nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        self._scaler.step(self._adam)
        self._scaler.update()
        return dict(zip(losses, values.tolist(), strict=True))

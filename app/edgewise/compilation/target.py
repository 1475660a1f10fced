"""The Target interface: what a device's runtime can take. A new device is a new YAML file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

WHAT_FITS = (
    "dense, dense_mask, dense_keypoint, retinanet and classifier fit every built-in target, "
    "with model.backbone=resnet18.a1_in1k."
)


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str  # as `uname -m` prints it, or `host`
    runtime: Mapping[str, str]  # versions of its software
    opset: int
    ir_version: int
    providers: Sequence[str]  # for the runner to try, in order
    precisions: Sequence[str]  # in order of preference
    operators: Sequence[str] | None = None  # None: all of standard ONNX
    extra_operators: Sequence[str] = ()
    static_shapes: bool = False
    max_top_k: int | None = None
    resize_modes: Sequence[str] | None = None

    @property
    def is_build_host(self) -> bool:
        return self.architecture == "host"

    def supports(self, operator: str) -> bool:
        return self.operators is None or operator in (*self.operators, *self.extra_operators)

    def describe(self) -> dict[str, Any]:
        """The profile as a bundle's manifest gives it."""
        names = ("name", "architecture", "runtime", "opset", "ir_version", "providers")
        return {name: getattr(self, name) for name in names}

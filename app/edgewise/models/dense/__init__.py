"""A one-stage, anchor-free detector on any timm backbone."""

from edgewise.models.dense.detector import DenseDetector, build_dense

__all__ = ["DenseDetector", "build_dense"]

"""torchvision's Faster, Mask and Keypoint R-CNN, and its RetinaNet."""

from edgewise.models.torchvision.detector import TorchvisionDetector, build_torchvision

__all__ = ["TorchvisionDetector", "build_torchvision"]

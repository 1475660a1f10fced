"""The interface that every model implements."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import nn

from edgewise.structures import Category, ResizePolicy, Targets

LabelledBatches = Generator[tuple[torch.Tensor, list[Targets]], None, None]
FAMILIES: dict[str, type["Model"]] = {}  # every imported subclass, by its `family`


class BatchSource(Protocol):
    """A source of shuffled training batches, in the form that `Model.loss` takes."""

    def __call__(self, augmented: bool) -> LabelledBatches:
        """Yield augmented batches without end, or else each image once without augmentation."""


class Model(nn.Module, ABC):
    """The base class of all models: a training loss, an exportable graph and decoder settings.

    Args:
        categories: The classes. A label is an index into this sequence.
        policy: How an image is resized to become the input.
    """

    family: ClassVar[str]  # the name under which checkpoints store this class
    output_names: tuple[str, ...]  # the names of the tensors that `forward` returns
    kinds: tuple[str, ...] = ("bbox",)  # what it predicts: bbox, segm, keypoints or class
    open_ended = False  # the output sizes depend on the image, so a batch holds only one image
    size_divisor = 1  # a training batch's height and width must be multiples of this
    default_epochs_factor = 1  # multiplies `train.default_epochs`, where steps are cheap
    ramps_up_augmentation = False  # long runs benefit from wider zoom and mosaic
    overfits_early = False  # short runs benefit too, because the features start out good
    forgets_easily = False  # its pretrained layers need a low rate in a long run on few objects
    smallest_batch = 1  # the default batch is never smaller than this
    prefers_muon = False  # `train.optimizer=auto` means Muon, and not AdamW alone
    suits_crops = False  # it can train on crops and then predict on a larger input
    mask_stride: int | None = None  # the stride of its target masks, if it needs any
    # What a fine-tuned model starts out knowing: the labels of classes, and some of its `kinds`.
    inherited_labels: tuple[int, ...] = ()
    inherited_kinds: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls):
            FAMILIES[cls.family] = cls

    def __init__(self, categories: Sequence[Category], policy: ResizePolicy) -> None:
        super().__init__()
        self.categories = tuple(categories)
        self.policy = policy
        self.pretrained_names: set[str] = set()  # the parameters that start from trained values

    @abstractmethod
    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Run the graph that is exported. Thresholds and NMS are left to the decoder.

        Args:
            images: RGB (n, 3, height, width), from 0 to 255. The model normalises them itself.

        Returns:
            A tensor (n, ...) for each of `output_names`. Boxes are xyxy, in the input's pixels.
        """

    @abstractmethod
    def loss(self, images: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        """Return the weighted scalar losses by name. Training minimises their sum.

        Args:
            images: RGB (n, 3, height, width), from 0 to 255.
            targets: The labels of each image. Boxes are xyxy, in the input's pixels.
        """

    @abstractmethod
    def decoding(self) -> dict[str, Any]:
        """Return how outputs become detections: a `decoder` from `DECODERS`, and its settings."""

    @abstractmethod
    def architecture(self) -> dict[str, Any]:
        """Return the JSON values from which `rebuild` can build the same layers."""

    @classmethod
    def rebuild(
        cls, categories: Sequence[Category], policy: ResizePolicy, architecture: dict[str, Any]
    ) -> Self:
        """Build an untrained model to load saved weights into. No file is read or downloaded."""
        options: dict[str, Any] = {**architecture, "weights": "none"}
        return cls(categories, policy, **options)

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """Return the parameters whose learning rate is scaled by `train.pretrained_lr_factor`."""
        return [each for name, each in self.named_parameters() if name in self.pretrained_names]

    def initialise(self, images: BatchSource) -> bool:
        """Fit initial weights to the training images, before the first step.

        The model may be left in evaluation mode, because the trainer sets the mode afterwards.

        Returns:
            Whether the model already predicts well enough to be scored and saved as the best.
        """
        return False

    def labels_of_rows(self, rows: int) -> list[int]:
        """Return the class label of each of an output layer's `rows`, or -1 for the background."""
        return [row % len(self.categories) for row in range(rows)]

    def start_fine_tuning(
        self, new_names: set[str], settings: Mapping[str, Any], device: torch.device
    ) -> None:
        """Mark the weights copied from a checkpoint as pretrained, and freeze as `settings` say.

        Args:
            new_names: The tensors that were not copied whole, by their names in the state dict.
            settings: The `model` section of the config.
        """
        self.pretrained_names = self.state_dict().keys() - new_names

    def compile_for_training(self) -> None:
        """Apply torch.compile to the backbone alone, as the loss's shapes change in every batch."""
        for name, module in self.named_modules():
            if name.endswith(("backbone", "body")):
                module.compile()
                return
        self.compile()

    def describe_decoding(self) -> dict[str, Any]:
        """Return `decoding` with its defaults filled in, as a bundle's manifest stores it."""
        # COCO's evaluation expects almost no confidence threshold, and 100 detections per image.
        # Confident detections are kept beyond that number: see runner/postprocess/limits.py.
        defaults = {"kinds": list(self.kinds), "min_score": 0.001, "max_detections": 100}
        return defaults | self.decoding()

    @property
    def option(self) -> str:
        """The value of `model=` whose config keys and learning rate suit fine-tuning this model."""
        return self.family

    @property
    def keypoint_count(self) -> int:
        """The number of keypoints in the largest skeleton of any class."""
        skeletons = [category.skeleton for category in self.categories if category.skeleton]
        return max((len(skeleton.names) for skeleton in skeletons), default=0)

    @property
    def device(self) -> torch.device:
        """The device that holds the parameters."""
        return next(self.parameters()).device

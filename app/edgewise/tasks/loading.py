"""`api.make_loader`. It is kept out of `loaders`, because importing that package imports torch."""

from typing import TYPE_CHECKING, Any

from edgewise.config.components import build
from edgewise.config.schema.components import Hybrid3Config
from edgewise.config.schema.root import Config
from edgewise.data.dataset import Dataset
from edgewise.data.transforms.augmentation import Augmentation
from edgewise.data.transforms.sampler import Sampler
from edgewise.distributed.devices import choose_batch_size
from edgewise.structures import DEFAULT_IMAGE_SIZE, ResizePolicy

if TYPE_CHECKING:
    from edgewise.loaders import Loader


def make_loader(
    dataset: Dataset,
    batch_size: int = choose_batch_size(None, "cpu"),
    image_size: int = DEFAULT_IMAGE_SIZE,
    augmentation: Augmentation | None = None,
    seed: int = Config.seed,
    **options: Any,
) -> "Loader":
    """Make the default loader, for a training loop of your own.

    Args:
        dataset: A split, from `open_dataset`.
        batch_size: The number of images in a batch.
        image_size: The side of the square that each image is letterboxed into, in pixels.
        augmentation: An `Augmentation`. By default, the images are not augmented.
        seed: The seed of the images' order and of the augmentation.
        options: The config keys under `loader`, such as `workers`. `device` says where batches are
            put. `mask_stride=4` adds masks at a quarter of the images' width and height.

    Returns:
        A loader to iterate over and then close. Each batch has uint8 RGB `images` of shape (n, 3,
        image_size, image_size), which are smaller if the augmentation has a `crop`. A batch also
        has `image_ids`, and `targets` whose boxes are xyxy in the pixels of `images`.

    Example:
        >>> with api.make_loader(api.open_dataset("shapes"), batch_size=2) as loader:
        ...     next(iter(loader)).images.shape
        torch.Size([2, 3, 320, 320])
    """
    policy = ResizePolicy(image_size, image_size)
    sampler = Sampler.of(dataset, policy, batch_size, augmentation or Augmentation(), seed)
    device, mask_stride = options.pop("device", "cpu"), options.pop("mask_stride", None)
    settings = Hybrid3Config("edgewise.loaders.hybrid3.Hybrid3Loader", **options)
    return build(settings, dataset, sampler, device, mask_stride)

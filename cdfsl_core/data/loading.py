"""From the indices that a method samples to augmented images on its device."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cdfsl_core.data.augment import preprocess_images, rotate90, vary_classes
from cdfsl_core.data.batches import Batch, Episode, ImageSample, Minibatch
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.utils.device import move_to_device

MAX_GPU_MEMORY_FRACTION = 0.25  # of the free memory, for one set; activations need the rest
UPLOAD_CHUNK_BYTES = 2**26


class BatchLoader:
    """Moves sampled batches to a device, and augments them there.

    A set that fits on a CUDA device is copied there once, and each step then sends only indices.
    Otherwise each step sends pixels, so a set may be larger than any memory.

    Args:
        device: Where the model is.
        image_size: The side of the network's input.
    """

    def __init__(self, device: torch.device, image_size: int) -> None:
        self.device = device
        self.image_size = image_size
        self.device_copies: dict[ImageSet, Tensor | None] = {}  # None: it stays on the host

    def __call__(self, batch: Batch) -> Batch:
        """The result of `Method.sample_batch` -> the argument of `Method.compute_loss`."""
        return self.augment(self.transfer(batch))

    def transfer(self, batch: Batch) -> Batch:
        """Returns `batch` on the device, with the items of its image samples as uint8 pixels."""
        transferred = {}
        for name, value in batch.items():
            if isinstance(value, ImageSample):
                pixels = self.load_pixels(value.images, value.selection.items)
                value = replace(value, selection=replace(value.selection, items=pixels))
            transferred[name] = map_tensors(lambda t: move_to_device(t, self.device), value)
        return transferred

    def augment(self, batch: Batch) -> Batch:
        """Replaces each image sample of a transferred batch with its episode or minibatch."""
        return {
            name: augment_sample(value, self.image_size)
            if isinstance(value, ImageSample)
            else value
            for name, value in batch.items()
        }

    def load_pixels(self, images: ImageSet, indices: Tensor) -> Tensor:
        """(B,) indices -> (B, H, W, 3) uint8, from the device's copy of `images`, if any."""
        if images not in self.device_copies:
            self.device_copies[images] = self.upload_if_small(images)
        device_copy = self.device_copies[images]
        if device_copy is None:
            return images.pixels(indices)
        return device_copy.index_select(0, move_to_device(indices, self.device))

    def upload_if_small(self, images: ImageSet) -> Tensor | None:
        """Returns all pixels of `images` on the device, or None if they exceed its budget."""
        first_image = images.pixels(torch.arange(1))[0]
        if len(images) * first_image.nbytes > get_upload_budget(self.device):
            return None
        pixels = first_image.new_empty(len(images), *first_image.shape, device=self.device)
        chunk_size = max(1, UPLOAD_CHUNK_BYTES // first_image.nbytes)
        chunks = zip(
            pixels.split(chunk_size), torch.arange(len(images)).split(chunk_size), strict=True
        )
        for destination, indices in chunks:
            destination.copy_(move_to_device(images.pixels(indices), self.device))
        return pixels


def get_upload_budget(device: torch.device) -> float:
    """Returns how many bytes of images may be copied to `device` to stay there."""
    if device.type != "cuda":
        return 0
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return MAX_GPU_MEMORY_FRACTION * free_bytes


def augment_sample(sample: ImageSample, image_size: int) -> Episode | Minibatch:
    """Returns the sample's selection, with its pixels as network input (B, 3, size, size)."""
    selection, augmentation = sample.selection, sample.augmentation
    pixels, labels = selection.items, selection.labels
    if isinstance(selection, Episode) and augmentation and augmentation.vary_classes:
        pixels = vary_classes(pixels, selection.item_labels, len(selection.classes))
    if isinstance(selection, Minibatch) and sample.rotate_classes:
        rotations = torch.randint_like(labels, 4)
        pixels = rotate90(pixels, rotations)
        labels = 4 * labels + rotations
    images = preprocess_images(pixels, image_size, augmentation)
    return replace(selection, items=images, labels=labels)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Returns `value`, a batch or a part of one, with `function` applied to each of its tensors."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_tensors(function, item) for item in value]
    if isinstance(value, Episode | Minibatch | ImageSample):
        return type(value)(**map_tensors(function, vars(value)))
    return value

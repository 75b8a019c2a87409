"""Presenting NumPy arrays and torch tensors as PIL images."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from cdfsl_core.errors import InputError

Array = np.ndarray | torch.Tensor
MODE_BY_CHANNEL_COUNT = {1: "L", 3: "RGB", 4: "RGBA"}
MIN_SIDE = 5  # a shorter axis holds channels, not rows or columns
MAX_BAND_COUNT = 16  # of a multispectral image, which must not pass for a batch of grey ones
RANGE_TOLERANCE = 0.02  # rounding and interpolation take floats slightly beyond 0 and 1


class ArrayImage(Image.Image):
    """A PIL image that refers to an array, and converts it only when its pixels are needed.

    `load_image` reads it through `copy`, which retains nothing. So a large batch, which may be
    memory-mapped or on a GPU, is never duplicated.

    Args:
        array: The pixels (H, W, C), as uint8 or as floats from 0 to 1.
    """

    array: Array | None = None  # None once the image is loaded

    def __init__(self, array: Array) -> None:
        super().__init__()
        height, width, channel_count = array.shape
        self._mode = MODE_BY_CHANNEL_COUNT[channel_count]
        self._size = (width, height)
        self.array = array

    def copy(self) -> Image.Image:
        """Returns an ordinary PIL image with the same pixels."""
        if self.array is None:
            return super().copy()
        pixels = convert_to_numpy(self.array)  # (H, W, C)
        if pixels.dtype != np.uint8:
            pixels = (255 * pixels.astype(np.float32).clip(0, 1)).round().astype(np.uint8)
        return Image.frombytes(self.mode, self.size, pixels.tobytes())

    def load(self) -> Any:
        """Converts the array and keeps the result. PIL calls this before it reads any pixel."""
        if self.array is not None:
            self.im = self.copy().im
            self.array = None
        return super().load()


def convert_to_numpy(array: Array) -> np.ndarray:
    """Returns `array` as a NumPy array of the same shape, on the CPU."""
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if array.is_floating_point():
        array = array.float()  # NumPy has no bfloat16
    return array.numpy(force=True)


def is_pixel_array(value: object) -> bool:
    """Whether `value` is a tensor or a numeric array, as opposed to an array of paths or images."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "OSTUV"
    return isinstance(value, torch.Tensor)


def split_batch(array: Array, label_count: int | None = None) -> list[Array]:
    """Splits an array that is either one image or a batch.

    Args:
        array: One image (H, W), (H, W, C) or (C, H, W), or a batch of those along a first axis.
        label_count: The number of labels, if known. It tells (B, H, W) from (C, H, W).

    Returns:
        A view of each image.

    Raises:
        InputError: The shape fits both one image and a batch of grey images.
    """
    if len(array.shape) > 0 and len(array) == 0:
        return []
    if array.ndim != 3:
        return list(array) if array.ndim == 4 else [array]
    first, middle, last = array.shape
    if last < MIN_SIDE:
        return [array]
    if first == label_count:
        return list(array)
    if first in (3, 4) and isinstance(array, torch.Tensor):  # PyTorch's convention is (C, H, W)
        return [array]
    if first in (3, 4) or last <= min(MAX_BAND_COUNT, middle // 4):
        raise InputError(
            f"An array of shape {tuple(array.shape)} is ambiguous. Pass [X] for one image with 3 "
            f"or 4 channels, or X[..., None] for {first} grey images."
        )
    return list(array)


def wrap_array(array: Array, name: str) -> Image.Image:
    """Validates the array of one image, and presents it as a PIL image without copying it.

    Args:
        array: Pixels (H, W), (H, W, C) or (C, H, W), where C is 1, 3 (RGB) or 4 (RGBA).
        name: What follows "The image" in messages, such as "at index 3".

    Raises:
        InputError: The shape is not an image's, or the values are neither uint8 nor from 0 to 1.
    """
    shape = tuple(array.shape)
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and shape[0] in MODE_BY_CHANNEL_COUNT:
        array = array.swapaxes(0, 1).swapaxes(1, 2)  # (C, H, W) -> (H, W, C)
    has_channels = array.ndim == 3 and array.shape[2] in MODE_BY_CHANNEL_COUNT
    if not has_channels or min(array.shape[:2]) < MIN_SIDE:
        raise InputError(
            f"The image {name} has shape {shape}. Give (H, W), (H, W, C) or (C, H, W), with 1, 3 "
            f"or 4 channels and at least {MIN_SIDE} rows and columns."
        )
    check_pixel_values(convert_to_numpy(array), name)
    return ArrayImage(array)


def check_pixel_values(pixels: np.ndarray, name: str) -> None:
    """Raises `InputError`, with the image's `name`, unless `pixels` are uint8 or from 0 to 1."""
    if pixels.dtype == np.uint8:
        return
    if pixels.dtype.kind != "f":
        raise InputError(
            f"The image {name} has dtype {pixels.dtype}, whose value for white is ambiguous. "
            "Convert it to uint8 from 0 to 255, or to floats from 0 to 1."
        )
    low, high = pixels.min(), pixels.max()
    if not np.isfinite([low, high]).all():
        remedy = "Replace its NaN and infinite values."
    elif low < -RANGE_TOLERANCE:
        remedy = "Pass it without normalisation, which the classifier applies itself."
    elif high > 1 + RANGE_TOLERANCE:
        remedy = "Divide it by its value for white, such as 255, or undo its normalisation."
    else:
        return
    raise InputError(
        f"The image {name} has floats from {low:.3g} to {high:.3g}, not 0 to 1. {remedy}"
    )

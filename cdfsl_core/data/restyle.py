"""Augmentation across the domain gap: drawings get colours, and coloured images lose them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cdfsl_core.data.augment import blend, get_normalization, sample_uniform


def colorize_foreground(x: Tensor) -> Tensor:
    """Fills the non-white pixels of images (B, 3, H, W) in [0, 1] with smooth random colours."""
    coarse_colors = x.new_empty(len(x), 3, 3, 3).uniform_()
    colors = F.interpolate(coarse_colors, x.shape[-2:], mode="bilinear")
    foreground = 1 - x.amin(1, keepdim=True)  # (B, 1, H, W)
    opacity = sample_uniform(x, 0, 1).sqrt().view(-1, 1, 1, 1)
    return x.lerp(colors, foreground * opacity)


def detect_edges(x: Tensor) -> Tensor:
    """Images (B, 3, H, W) in [0, 1] -> (B, 1, H, W): black at edges, and white elsewhere."""
    vertical = x.diff(dim=2, append=x[..., -1:, :]).abs()
    horizontal = x.diff(dim=3, append=x[..., -1:]).abs()
    return (1 - 2 * (vertical + horizontal).amax(1, keepdim=True)).clamp(0, 1)


def restyle(images: Tensor, paint: float, outline: float) -> Tensor:
    """Changes the style of some images.

    Args:
        images: (B, 3, H, W), normalised.
        paint: The probability of `colorize_foreground`.
        outline: The probability of `detect_edges`.

    Returns:
        (B, 3, H, W), normalised.
    """
    mean, std = get_normalization(images.device, images.dtype)
    x = images * std + mean
    for transform, probability in ((colorize_foreground, paint), (detect_edges, outline)):
        if probability:
            transformed = transform(x)
            is_unchanged = sample_uniform(x, 0, 1) >= probability
            x = blend(x, transformed, is_unchanged.to(x.dtype))
    return ((x - mean) / std).contiguous(memory_format=torch.channels_last)

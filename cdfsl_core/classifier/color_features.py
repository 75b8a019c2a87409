"""Colour statistics of the pixels. Backbones are trained to ignore them, but classes may not."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cdfsl_core.classifier.feature_groups import FeatureGroup

THUMBNAIL_SIZE = 56
HISTOGRAM_LEVELS = 4  # for each of red, green and blue
PRESENCE_LEVELS = 3
GRID_SIZE = 4
HISTOGRAM_END = HISTOGRAM_LEVELS**3
PRESENCE_END = HISTOGRAM_END + PRESENCE_LEVELS**3 * (1 + GRID_SIZE**2)
COLOR_GROUPS = (
    FeatureGroup("colour histogram", 0, HISTOGRAM_END, 0.1, 2),
    FeatureGroup("colour spots", HISTOGRAM_END, PRESENCE_END, 0.1, 2),
)


def compute_level_weights(pixels: Tensor, level_count: int) -> tuple[Tensor, Tensor]:
    """Distributes each pixel over its nearest colours, by linear interpolation.

    A colour's weight is a product of one weight from each result. A pixel's products sum to 1.

    Args:
        pixels: (B, 3, P), from 0 to 1.
        level_count: L, the number of levels of each channel.

    Returns:
        Weights (B, L^2, P) for the pairs of a red and a green level, and (B, L, P) for blue.
    """
    levels = torch.arange(level_count).view(-1, 1)
    distances = (pixels[:, :, None] * (level_count - 1) - levels).abs()  # (B, 3, L, P)
    red, green, blue = (1 - distances).clamp(min=0).unbind(1)  # (B, L, P) each
    return (red[:, :, None] * green[:, None]).flatten(1, 2), blue


def compute_color_features(pixels: Tensor) -> Tensor:
    """Returns the features (B, PRESENCE_END) of `COLOR_GROUPS`, for uint8 `pixels` (B, H, W, 3).

    A histogram hardly changes with a small mark. So the second group has each colour's maximum,
    over the image and over each cell of a grid.
    """
    images = pixels.permute(0, 3, 1, 2) / 255
    images = F.interpolate(images, THUMBNAIL_SIZE, mode="bilinear", antialias=True)
    grid = images.unflatten(3, (GRID_SIZE, -1)).unflatten(2, (GRID_SIZE, -1))
    pixels_by_cell = grid.transpose(3, 4).flatten(2)  # (B, 3, P), with each cell's pixels adjacent

    red_green, blue = compute_level_weights(pixels_by_cell, HISTOGRAM_LEVELS)
    histogram = (red_green @ blue.transpose(1, 2)).flatten(1) / THUMBNAIL_SIZE**2  # (B, L^3)

    red_green, blue = compute_level_weights(pixels_by_cell, PRESENCE_LEVELS)
    weights = (red_green[:, :, None] * blue[:, None]).flatten(1, 2)  # (B, L^3, P)
    cell_maxima = weights.unflatten(2, (GRID_SIZE**2, -1)).amax(3)  # (B, L^3, cells)
    parts = [histogram.sqrt(), cell_maxima.amax(2), cell_maxima.flatten(1)]
    return torch.cat([F.normalize(part) for part in parts], dim=1)

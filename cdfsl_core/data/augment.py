"""From stored pixels to network input, a whole batch at a time, with random values per image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cdfsl_core.settings import AugmentationConfig

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as in both papers
CPU_CHUNK_PIXELS = 2**17  # a chunk of this size stays in the processor's cache
# A dictionary, since torch.compile would bypass functools.cache.
NORMALIZATION_CACHE: dict[tuple[torch.device, torch.dtype], Tensor] = {}


def get_normalization(device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """Returns MEAN above STD, (2, 3, 1, 1). It is cached, so a step copies nothing to a GPU."""
    if (device, dtype) not in NORMALIZATION_CACHE:
        with torch.inference_mode(False):
            values = torch.tensor([MEAN, STD], device=device, dtype=dtype)
            NORMALIZATION_CACHE[device, dtype] = values.view(2, 3, 1, 1)
    return NORMALIZATION_CACHE[device, dtype]


def preprocess_images(
    pixels: Tensor, size: int, augmentation: AugmentationConfig | None = None
) -> Tensor:
    """Crops, augments and normalises images.

    Args:
        pixels: (B, H, W, 3) uint8, with H = W.
        size: The side of the result.
        augmentation: The random transformations. Without it, the centre is cropped.

    Returns:
        (B, 3, size, size) float32, in channels-last layout.
    """
    output = pixels.new_empty(len(pixels), size, size, 3, dtype=torch.float32).permute(0, 3, 1, 2)
    mean, std = get_normalization(output.device, output.dtype)
    chunk_size = max(1, CPU_CHUNK_PIXELS // size**2) if pixels.is_cpu else len(pixels)
    for start in range(0, len(pixels), chunk_size):
        x = pixels[start : start + chunk_size].permute(0, 3, 1, 2)  # (chunk, 3, H, W)
        if augmentation is None:
            margin = (x.shape[-1] - size) // 2
            x = x[..., margin : margin + size, margin : margin + size]
        x = x.to(output.dtype, memory_format=torch.contiguous_format).div_(255)
        if augmentation is not None:
            x = random_crop(x, size, augmentation)
            x = augment_colors(x, augmentation)
        output[start : start + chunk_size] = x.sub_(mean).div_(std)
    return output


def vary_classes(pixels: Tensor, labels: Tensor, ways: int) -> Tensor:
    """Class augmentation: images with the same label get the same rotation and channel order.

    Args:
        pixels: (B, H, W, 3).
        labels: (B,), from 0 to `ways` - 1.
        ways: The number of classes.

    Returns:
        (B, H, W, 3).
    """
    rotations = torch.randint(4, (ways,), device=pixels.device)[labels]  # (B,)
    channel_orders = torch.rand(ways, 3, device=pixels.device).argsort(1)[labels]  # (B, 3)
    return rotate90(pixels, rotations).gather(3, channel_orders[:, None, None].expand_as(pixels))


def rotate90(pixels: Tensor, rotations: Tensor) -> Tensor:
    """Rotates each image of `pixels` (B, H, W, 3) by 90° times its entry of `rotations` (B,)."""
    rotated = torch.stack([pixels.rot90(k, (1, 2)) for k in range(4)])  # (4, B, H, W, 3)
    return rotated[rotations, torch.arange(len(pixels), device=pixels.device)]


def sample_uniform(x: Tensor, low: float, high: float) -> Tensor:
    """Returns (B,): a number between `low` and `high` for each image of `x` (B, ...)."""
    return x.new_empty(len(x)).uniform_(low, high)


def random_crop(x: Tensor, size: int, config: AugmentationConfig) -> Tensor:
    """Crops, resizes, flips and rotates with one affine map: (B, 3, H, W) -> (B, 3, size, size)."""
    area = sample_uniform(x, config.min_area, 1)
    # A crop fits inside the image only if its aspect ratio is between area and 1 / area.
    max_log_aspect = (-area.log()).clamp(max=math.log(config.max_aspect))
    aspect = (sample_uniform(x, -1, 1) * max_log_aspect).exp()
    width = (area * aspect).sqrt()  # as a fraction of the image
    height = (area / aspect).sqrt()
    center_x = sample_uniform(x, -1, 1) * (1 - width)
    center_y = sample_uniform(x, -1, 1) * (1 - height)
    if config.flip:
        width = torch.where(sample_uniform(x, 0, 1) < 0.5, -width, width)
    angle = sample_uniform(x, -config.rotation, config.rotation).deg2rad()
    cos, sin = angle.cos(), angle.sin()

    # The crop's axes and centre in the input's coordinates, each (B, 2, 1, 1).
    x_axis = torch.stack([width * cos, width * sin], 1).view(-1, 2, 1, 1)
    y_axis = torch.stack([-height * sin, height * cos], 1).view(-1, 2, 1, 1)
    center = torch.stack([center_x, center_y], 1).view(-1, 2, 1, 1)
    positions = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=x.device, dtype=x.dtype)
    grid = center + x_axis * positions + y_axis * positions[:, None]  # (B, 2, size, size)
    grid = grid.permute(0, 2, 3, 1)
    return F.grid_sample(x, grid, padding_mode="reflection", align_corners=False)


def to_grayscale(x: Tensor) -> Tensor:
    """(B, 3, H, W) -> luminance (B, 1, H, W)."""
    red, green, blue = x.split(1, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def blend(x: Tensor, other: Tensor, factor: Tensor) -> Tensor:
    """Interpolates images (B, 3, H, W): `other` where `factor` (B,) is 0, and `x` where it is 1.

    Larger factors extrapolate away from `other`.
    """
    factor = factor.view(-1, 1, 1, 1)
    return (x * factor).add_(other * (1 - factor)).clamp_(0, 1)


def augment_colors(x: Tensor, config: AugmentationConfig) -> Tensor:
    """Applies colour jitter, hue rotation, channel shuffling and greyscale to (B, 3, H, W)."""
    if config.jitter:
        low, high = 1 - config.jitter, 1 + config.jitter
        x = (x * sample_uniform(x, low, high).view(-1, 1, 1, 1)).clamp_(max=1)  # brightness
        mean_luminance = to_grayscale(x).mean((2, 3), keepdim=True)
        x = blend(x, mean_luminance, sample_uniform(x, low, high))  # contrast
        x = blend(x, to_grayscale(x), sample_uniform(x, low, high))  # saturation
    if config.hue:
        # Rodrigues' formula rotates each colour about the grey axis of the RGB cube.
        angle = sample_uniform(x, -config.hue, config.hue).view(-1, 1, 1, 1) * math.tau
        on_axis = x.mean(1, keepdim=True)
        cross_product = (x.roll(1, 1) - x.roll(-1, 1)) / math.sqrt(3)
        x = (on_axis + (x - on_axis) * angle.cos() + cross_product * angle.sin()).clamp_(0, 1)
    if config.shuffle_channels:
        is_shuffled = sample_uniform(x, 0, 1)[:, None] < config.shuffle_channels  # (B, 1)
        sort_keys = torch.rand(len(x), 3, device=x.device) * is_shuffled  # zeros keep the order
        channel_orders = sort_keys.argsort(dim=1, stable=True)
        x = x[torch.arange(len(x), device=x.device)[:, None], channel_orders]
    if config.grey:
        keeps_color = sample_uniform(x, 0, 1) >= config.grey
        x = blend(x, to_grayscale(x), keeps_color.to(x.dtype))
    return x

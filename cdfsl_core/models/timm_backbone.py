"""A timm model with the interface of our ResNet."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from cdfsl_core.data.augment import MEAN, STD
from cdfsl_core.errors import InputError
from cdfsl_core.models.resnet import BLOCK_COUNT
from cdfsl_core.models.timm_blocks import Layer, apply_layers, split_into_blocks

NO_BLOCKS_REASON = "its layers are not a chain of at least four stages"


class TimmBackbone(nn.Module):
    """Maps images that are normalised with MEAN and STD, like every backbone's, to features.

    Every block's output has the shape (B, channels, h, w). A transformer's tokens are a map of
    (tokens, 1). Where the model's own pooling is more than a mean, block 4 includes it and gives a
    map of 1 x 1. So the mean of block 4's map is always the model's feature vector.

    Args:
        network: A timm model without its classifier.
        mean: The mean of each channel in the model's own normalisation.
        std: The standard deviation of each channel.
        image_size: The side of the input.
        frozen_blocks: How many of the first blocks keep their weights and BatchNorm statistics.
        update_statistics: Whether the other blocks train with batch statistics. By default they
            keep the pre-trained ones, since statistics of one narrow domain distort the features.

    Attributes:
        has_blocks: Whether blocks 1 to 3 exist. If not, block 4 is the whole model.
        layouts: The model's own layout after blocks 0 to 3: "NCHW", "NHWC" or "NLC" for tokens.
        widths: The number of channels after each block.
        num_features: The length of a feature vector.
        use_bfloat16: Whether the blocks run in bfloat16. Accelerated training sets it.
    """

    def __init__(
        self,
        network: Any,
        mean: Sequence[float],
        std: Sequence[float],
        image_size: int,
        frozen_blocks: int = 0,
        update_statistics: bool = False,
    ) -> None:
        super().__init__()
        self.network: Any = network.eval()
        self.use_bfloat16 = False
        input_mean, input_std, own_mean, own_std = torch.tensor([MEAN, STD, mean, std]).view(
            4, 3, 1, 1
        )
        self.input_scale = nn.Buffer(input_std / own_std, persistent=False)
        self.input_shift = nn.Buffer((input_mean - own_mean) / own_std, persistent=False)

        with torch.no_grad():
            x = torch.randn(1, 3, image_size, image_size)
            blocks = split_into_blocks(network, x)
            self.has_blocks = blocks is not None
            self.blocks: list[list[Layer]] = blocks or [[], [], [], [self.network.forward_features]]
            self.layouts = ["NCHW"]
            self.widths = []
            for block in self.blocks[:-1]:
                x = apply_layers(block, x)
                self.layouts.append(get_layout(network, x) if block else "NCHW")
                self.widths.append(to_maps(x, self.layouts[-1]).shape[1])
            x = apply_layers(self.blocks[-1], x)
            self.num_features = self.network.forward_head(x).shape[1]
            self.widths.append(self.num_features)
        self.pools_by_mean = is_mean_pooling(self.network.forward_head, x)

        self.eval_mode_modules: list[nn.Module] = []
        self.freeze_blocks(frozen_blocks)
        if not update_statistics:
            batch_norms = nn.BatchNorm1d, nn.BatchNorm2d
            self.eval_mode_modules += [m for m in network.modules() if isinstance(m, batch_norms)]
        self.train()

    def freeze_blocks(self, count: int) -> None:
        """Freezes the first `count` blocks, so that autograd records nothing before the others."""
        if count == 0:
            return
        if count == BLOCK_COUNT:
            self.eval_mode_modules = [self.network]
        else:
            layers = [layer for block in self.blocks[:count] for layer in block]
            self.eval_mode_modules = [layer for layer in layers if isinstance(layer, nn.Module)]
        for module in self.eval_mode_modules:
            module.requires_grad_(False)
        for parameter in self.network.parameters(recurse=False):  # position and class embeddings
            parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Sets the training mode. Frozen blocks and statistics stay in evaluation mode."""
        super().train(mode)
        for module in self.eval_mode_modules:
            module.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> (B, num_features)."""
        return self.forward_features(images).mean((2, 3))

    def forward_features(self, images: Tensor, blocks: int = BLOCK_COUNT) -> Tensor:
        """(B, 3, H, W) -> the output of block number `blocks`, (B, channels, h, w)."""
        if 0 < blocks < BLOCK_COUNT and not self.has_blocks:
            raise InputError(f"This backbone has no block {blocks}: {NO_BLOCKS_REASON}.")
        x = images
        for number in range(blocks + 1):
            x = self.forward_block(x, number)
        return x

    def forward_block(self, x: Tensor, number: int) -> Tensor:
        """Applies block `number` (1 to 4, or 0 for the normalisation) to (B, channels, h, w)."""
        if number == 0:
            return x * self.input_scale + self.input_shift
        if not self.use_bfloat16:
            return self.apply_block(x, number)
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            x = self.apply_block(x, number)
        return x.float() if number == BLOCK_COUNT else x

    def apply_block(self, maps: Tensor, number: int) -> Tensor:
        """Applies block `number` (1 to 4) to `maps`, converting to the model's layout and back."""
        x = from_maps(maps, self.layouts[number - 1])
        x = apply_layers(self.blocks[number - 1], x)
        if number < BLOCK_COUNT:
            return to_maps(x, self.layouts[number])
        return x if self.pools_by_mean else self.network.forward_head(x)[..., None, None]


def get_layout(network: nn.Module, x: Tensor) -> str:
    """Returns the layout of `x`, an output of one of the stages of the timm model `network`."""
    if x.dim() == 3:
        return "NLC"
    return "NHWC" if getattr(network, "output_fmt", None) == "NHWC" else "NCHW"


def to_maps(x: Tensor, layout: str) -> Tensor:
    """`x` in `layout` -> (B, channels, h, w), with w = 1 for tokens."""
    if layout == "NLC":
        x = x.unsqueeze(2)
    return x if layout == "NCHW" else x.movedim(-1, 1)


def from_maps(maps: Tensor, layout: str) -> Tensor:
    """The inverse of `to_maps`."""
    x = maps if layout == "NCHW" else maps.movedim(1, -1)
    return x.squeeze(2) if layout == "NLC" else x


def is_mean_pooling(head: Layer, features: Any) -> bool:
    """Returns whether `head` only averages maps (B, channels, h, w) shaped like `features`."""
    if not isinstance(features, Tensor) or features.dim() != 4:
        return False
    maps = torch.randn(features.shape)
    with torch.enable_grad():
        pooled = head(maps)
    means = maps.mean((2, 3))
    has_parameters = pooled.requires_grad
    return (
        not has_parameters
        and pooled.shape == means.shape
        and torch.allclose(pooled, means, atol=1e-5)
    )

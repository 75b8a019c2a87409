"""ResNet-10 (ME-D2N) and ResNet-18 (DAPN), at any width."""

import torch
from torch import Tensor, nn

from cdfsl_core.settings import BackboneConfig

BLOCK_COUNT = 4


def create_conv_bn(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Sequential:
    """Returns a padded convolution without bias, followed by batch normalisation."""
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


class ResidualUnit(nn.Module):
    """Two 3x3 convolutions and a shortcut. `stride` is 1 or 2."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.first = create_conv_bn(in_channels, out_channels, 3, stride)
        self.second = create_conv_bn(out_channels, out_channels, 3)
        self.shortcut = (
            nn.Identity() if stride == 1 else create_conv_bn(in_channels, out_channels, 1)
        )
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        """(B, in_channels, h, w) -> (B, out_channels, h / stride, w / stride)."""
        # Slicing equals a strided 1x1 convolution, whose CPU gradient is wrong for few channels.
        shortcut = self.shortcut(x if self.stride == 1 else x[..., ::2, ::2])
        residual = self.second(self.first(x).relu_())
        return (residual + shortcut).relu_()


class ResNet(nn.Module):
    """A stem and four blocks.

    Args:
        depth: 10 for one residual unit in each block, or 18 for two.
        config: The width and the kind of stem.

    Attributes:
        widths: The number of filters in each block.
        num_features: The length of a feature vector.
        use_bfloat16: Whether the convolutions run in bfloat16. Accelerated training sets it.
    """

    def __init__(self, depth: int, config: BackboneConfig) -> None:
        super().__init__()
        width = config.width
        self.widths = [width, 2 * width, 4 * width, 8 * width]
        self.num_features = self.widths[-1]
        self.use_bfloat16 = False
        if config.small_stem:
            self.stem = nn.Sequential(create_conv_bn(3, width, 3, 2), nn.ReLU(inplace=True))
        else:
            self.stem = nn.Sequential(
                create_conv_bn(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
            )
        self.blocks = nn.ModuleList()
        in_channels = width
        for out_channels in self.widths:
            units = [ResidualUnit(in_channels, out_channels, stride=out_channels // in_channels)]
            if depth == 18:
                units.append(ResidualUnit(out_channels, out_channels))
            self.blocks.append(nn.Sequential(*units))
            in_channels = out_channels

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> (B, num_features)."""
        return self.forward_features(images).mean((2, 3))

    def forward_features(self, images: Tensor, blocks: int = BLOCK_COUNT) -> Tensor:
        """(B, 3, H, W) -> the output of block number `blocks`, (B, filters, h, w)."""
        x = images
        for number in range(blocks + 1):
            x = self.forward_block(x, number)
        return x

    def forward_block(self, x: Tensor, number: int) -> Tensor:
        """Applies block `number` (1 to 4, or 0 for the stem) to (B, filters, h, w)."""
        block = self.blocks[number - 1] if number else self.stem
        if not self.use_bfloat16:
            return block(x)
        # CUDA graphs cannot capture autocast's cache of converted weights.
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            x = block(x)
        # Heads and losses subtract nearly equal numbers, so they get float32.
        return x.float() if number == BLOCK_COUNT else x

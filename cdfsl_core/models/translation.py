"""A small CycleGAN's networks (Zhu et al., 2017), which translate images between two styles."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 16


def create_conv_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    """Returns a 3x3 convolution, instance normalisation and a leaky ReLU."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False),
        nn.GroupNorm(out_channels, out_channels),
        nn.LeakyReLU(0.2),
    )


class ImageTranslator(nn.Module):
    """An encoder and a decoder whose output is added to the image. It starts as the identity."""

    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Sequential(
            create_conv_block(3, WIDTH, stride=2), create_conv_block(WIDTH, 2 * WIDTH, stride=2)
        )
        self.residual_blocks = nn.ModuleList(
            create_conv_block(2 * WIDTH, 2 * WIDTH) for _ in range(2)
        )
        self.decode = create_conv_block(2 * WIDTH, WIDTH)
        self.output = nn.Conv2d(WIDTH + 3, 3, 3, padding=1, padding_mode="replicate")
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> (B, 3, H, W)."""
        x = self.encode(images)  # (B, 2 * WIDTH, H / 4, W / 4)
        for block in self.residual_blocks:
            x = x + block(x)
        x = self.decode(F.interpolate(x, scale_factor=2))
        x = F.interpolate(x, images.shape[2:], mode="bilinear")
        return images + self.output(torch.cat([x, images], 1))  # the image restores fine detail


def create_patch_discriminator() -> nn.Sequential:
    """Returns a network from images (B, 3, H, W) to a logit for each patch, (B, 1, H/4, W/4)."""
    return nn.Sequential(
        nn.Conv2d(3, WIDTH, 4, stride=2, padding=1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(WIDTH, 2 * WIDTH, 4, stride=2, padding=1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(2 * WIDTH, 1, 3, padding=1),
    )

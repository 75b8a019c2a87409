"""FWT (Tseng et al., 2020): random scales and shifts of the features imitate other domains.

The standard deviations are the paper's fixed ones. Learning them takes several source domains.
"""

import torch
from torch import Tensor, nn

from cdfsl_core.methods.base import MethodContext
from cdfsl_core.methods.teachers import MBase, StNet
from cdfsl_core.models.resnet import ResidualUnit

GAMMA_STD = 0.3
BETA_STD = 0.5


class FeatureWiseTransform(nn.Module):
    """In training, scales and shifts each channel by one random amount for the whole batch."""

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, h, w) -> (B, C, h, w)."""
        if not self.training:
            return x
        gamma, beta = torch.randn(2, x.shape[1], 1, 1, dtype=x.dtype, device=x.device)
        return (1 + GAMMA_STD * gamma) * x + BETA_STD * beta


class FWT(StNet):
    """St-Net with a feature-wise transform at the end of each branch of a residual unit."""

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        units = [module for module in self.backbone.modules() if isinstance(module, ResidualUnit)]
        for unit in units:
            for branch in (unit.second, unit.shortcut):
                if isinstance(branch, nn.Sequential):  # an identity shortcut gets none
                    branch.append(FeatureWiseTransform())


class MergedFWT(FWT):
    """FWT with M-base's data and schedule."""

    training_splits = MBase.training_splits
    schedule_key = MBase.schedule_key
    config_keys = MBase.config_keys

"""A method's backbone, which is our ResNet or a timm model, and which methods take which."""

from typing import Any

import torch
from torch import nn

from cdfsl_core.errors import InputError
from cdfsl_core.methods.base import Method
from cdfsl_core.methods.competitors.fwt import FWT
from cdfsl_core.methods.competitors.wave_san import WaveSAN
from cdfsl_core.methods.me_d2n import MeD2N
from cdfsl_core.methods.ours import Ours
from cdfsl_core.models import timm_models
from cdfsl_core.models.resnet import BLOCK_COUNT, ResNet
from cdfsl_core.models.timm_backbone import NO_BLOCKS_REASON, TimmBackbone
from cdfsl_core.settings import BackboneConfig, Settings

RESNET_DEPTHS = {"me-d2n": 10, "dapn": 18}  # by family
# The presets' rates of about 1e-3 suit training from scratch. These give the usual rates of
# fine-tuning: 1e-4 for a network with BatchNorm, and 1e-5 for others, such as transformers.
BATCH_NORM_LR_SCALE = 0.1
OTHER_LR_SCALE = 0.01


def use_timm_backbone(settings: Settings, name: str) -> Settings:
    """Returns `settings` for fine-tuning the pre-trained timm model `name`, which it downloads.

    It sets `backbone.name`, sets `images.size` to the model's own, skips source pre-training, and
    lowers `backbone.lr_scale` if that is at its default.

    Raises:
        InputError: The model is unknown, unavailable or unsuitable.
    """
    timm_name = timm_models.get_full_timm_name(name)
    with torch.random.fork_rng(devices=[]):
        network, image_size = timm_models.load_timm_model(timm_name)
    has_batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    lr_scale = BATCH_NORM_LR_SCALE if has_batch_norm else OTHER_LR_SCALE
    changes: dict[str, Any] = {
        "backbone.name": timm_name,
        "images.size": image_size,
        "pretrain.steps": 0,
    }
    if settings.backbone.lr_scale == 1:
        changes["backbone.lr_scale"] = lr_scale
    return settings.change(changes)


def create_backbone(
    method_class: type[Method],
    settings: Settings,
    architecture: dict[str, Any] | None = None,
    pretrained: bool = False,
) -> Any:
    """Returns the `ResNet` or the `TimmBackbone` that `settings.backbone` describes.

    Args:
        method_class: The method that will use it.
        settings: Its settings.
        architecture: A stored result of `describe_architecture`, which avoids the model hub.
        pretrained: Whether a timm model gets its downloaded weights instead of random ones.

    Raises:
        InputError: The method or a setting does not fit the backbone.
    """
    config, size = settings.backbone, settings.images.size
    if config.name is None:
        if config != BackboneConfig(config.width, config.small_stem):
            raise InputError(
                "backbone.frozen_blocks, backbone.lr_scale and backbone.update_statistics apply "
                "to a pre-trained timm model. Add --backbone NAME."
            )
        return ResNet(RESNET_DEPTHS[method_class.family], config)

    architecture = architecture or timm_models.describe_architecture(config.name)
    with torch.random.fork_rng(devices=[]):  # the method's new weights do not depend on this
        if pretrained:
            network, _ = timm_models.load_timm_model(
                timm_models.get_full_timm_name(config.name), size
            )
        else:
            network = timm_models.create_timm_model(architecture, size)
        mean, std = architecture["mean"], architecture["std"]
        backbone = TimmBackbone(
            network, mean, std, size, config.frozen_blocks, config.update_statistics
        )
    if problem := describe_incompatibility(method_class, settings, backbone):
        raise InputError(
            f"{method_class.__name__} cannot use the backbone {config.name}: {problem}"
        )
    return backbone


def describe_incompatibility(
    method_class: type[Method], settings: Settings, backbone: TimmBackbone
) -> str | None:
    """Returns why `method_class` cannot use `backbone` with `settings`, and the remedy, or None."""
    if issubclass(method_class, FWT):
        return "it adds layers inside the built-in ResNet's residual units. Leave out --backbone."
    if issubclass(method_class, WaveSAN) and (not backbone.has_blocks or "NLC" in backbone.layouts):
        return "it swaps the styles of feature maps between stages. Choose a CNN, such as a ResNet."
    if backbone.has_blocks:
        return None
    if 0 < settings.backbone.frozen_blocks < BLOCK_COUNT:
        return f"{NO_BLOCKS_REASON}. Set backbone.frozen_blocks to 0 or 4."
    if issubclass(method_class, MeD2N) and settings.student.gated_blocks > 1:
        return f"{NO_BLOCKS_REASON}. Set student.gated_blocks=1, which gates only its features."
    if issubclass(method_class, Ours):
        return f"it reads block 3, and {NO_BLOCKS_REASON}. Choose another model, such as a ResNet."
    return None

"""Dividing a timm model's layers into four blocks, so that methods can address them like ResNet's.

Blocks 2 to 4 are the model's last three stages, or a vision transformer's last three layers.
Block 1 is everything before them.
"""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
lazy from timm.models import VisionTransformer

from cdfsl_core.models.resnet import BLOCK_COUNT

Layer = Callable[[Tensor], Tensor]


def split_into_blocks(network: Any, images: Tensor) -> list[list[Layer]] | None:
    """Returns four lists of layers that together compute `network.forward_features`.

    Args:
        network: A timm model in evaluation mode.
        images: An input (B, 3, H, W), on which the result is verified.

    Returns:
        The lists, or None unless the model is a chain of at least four stages.
    """
    stage_names = [stage["module"] for stage in getattr(network, "feature_info", [])]
    if len(stage_names) < BLOCK_COUNT:
        return None
    named_layers = list_layers(network)
    layers, expected = record_layer_calls(network, list(named_layers.values()), images)
    if not layers:
        return None
    if isinstance(network, VisionTransformer):
        layers.insert(1, network._pos_embed)  # adds the class token; it is not a module

    boundaries = [0]
    for stage_name in stage_names[-BLOCK_COUNT:-1]:
        indices = [
            layers.index(layer)
            for name, layer in named_layers.items()
            if layer in layers and are_nested_names(name, stage_name)
        ]
        if max(indices, default=-1) < boundaries[-1]:
            return None
        boundaries.append(max(indices) + 1)
    boundaries.append(len(layers))

    try:
        is_equivalent = torch.equal(apply_layers(layers, images), expected)
    except Exception:  # the model computes something between its layers, on which they rely
        return None
    if not is_equivalent:
        return None
    return [layers[start:stop] for start, stop in pairwise(boundaries)]


def apply_layers(layers: list[Layer], x: Tensor) -> Tensor:
    """Returns the result of applying each of `layers` in turn to `x`."""
    for layer in layers:
        x = layer(x)
    return x


def list_layers(network: nn.Module) -> dict[str, nn.Module]:
    """Returns the children of `network` by dotted name, with containers replaced by their items."""
    layers: dict[str, nn.Module] = {}
    for name, child in network.named_children():
        if isinstance(child, nn.ModuleList) or type(child).forward is nn.Sequential.forward:
            layers |= {f"{name}.{key}": item for key, item in child.named_children()}
        else:
            layers[name] = child
    return layers


def record_layer_calls(
    network: Any, layers: list[nn.Module], images: Tensor
) -> tuple[list[Layer], Tensor]:
    """Runs `network.forward_features(images)`.

    Returns:
        Those of `layers` that it called, in order, or none if one took a second argument. And
        the features.
    """
    called_layers: list[Layer] = []
    argument_counts = []

    def record_call(layer: nn.Module, args: tuple, kwargs: dict) -> None:
        called_layers.append(layer)
        argument_counts.append(sum(value is not None for value in (*args, *kwargs.values())))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(record_call, with_kwargs=True))
        features = network.forward_features(images)
    return called_layers if set(argument_counts) == {1} else [], features


def are_nested_names(first: str, second: str) -> bool:
    """Returns whether two dotted names are equal, or one names a submodule of the other."""
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")

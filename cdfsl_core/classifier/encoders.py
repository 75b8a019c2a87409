"""Frozen backbones for the classifier: a timm model, an image-text model, or a run's backbone."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
lazy from timm.models import VisionTransformer  # a slow import, which runs do not need

from cdfsl_core.classifier.clip_models import (
    CLIP_PREFIX,
    ClipImageEncoder,
    embed_texts,
    load_clip_model,
)
from cdfsl_core.classifier.feature_groups import FeatureGroup
from cdfsl_core.classifier.precision import use_float32
from cdfsl_core.data.augment import MEAN, STD
from cdfsl_core.models.timm_models import load_timm_model, resolve_timm_name
from cdfsl_core.runs import load_run
from cdfsl_core.runs.config import METADATA_FILENAME
from cdfsl_core.utils.device import select_device

PATCH_WEIGHT = 0.5  # of a transformer's central patches, relative to its class token
RUN_PRIOR_MEDIAN = 7  # a small backbone's cosines vary more, so they need a lower weight
PREPROCESSING_VERSION = 1  # part of the fingerprint that saved classifiers store


@dataclass(frozen=True)
class Encoder:
    """A frozen backbone with its preprocessing.

    Attributes:
        name: The name by which `load_encoder` finds it.
        network: Maps images (B, 3, size, size) to features (B, D).
        groups: The slices of those D features. The last one ends at D.
        size: The side of the network's input, in pixels.
        stored_size: The side that images are resized to, before the centre crop to `size`.
        mean: The mean of each channel, for normalisation.
        std: The standard deviation of each channel.
        embed_texts: For an image-text model, maps T texts to unit vectors (T, e).
        mirror: Whether D more features follow: their mean with those of the horizontal flip.
    """

    name: str
    network: nn.Module
    groups: tuple[FeatureGroup, ...]
    size: int
    stored_size: int
    mean: tuple[float, ...] = MEAN
    std: tuple[float, ...] = STD
    embed_texts: Callable[[Sequence[str]], Tensor] | None = None
    mirror: bool = False

    @property
    def device(self) -> torch.device:
        """The device of the network."""
        return next(self.network.parameters()).device

    def __call__(self, pixels: Tensor) -> Tensor:
        """Maps uint8 `pixels` (B, stored_size, stored_size, 3) to features (B, D) on the CPU."""
        margin = (self.stored_size - self.size) // 2
        crop = slice(margin, margin + self.size)
        with torch.no_grad(), use_float32(self.device.type):
            x = pixels[:, crop, crop].to(self.device) / 255
            x = (x - x.new_tensor(self.mean)) / x.new_tensor(self.std)
            x = x.permute(0, 3, 1, 2)  # (B, 3, size, size)
            features = self.network(x)
            if self.mirror:
                mirror_mean = (features + self.network(x.flip(-1))) / 2
                features = torch.cat([features, mirror_mean], dim=1)
            return features.cpu()

    def add_mirror_view(self) -> Encoder:
        """Returns this encoder with `mirror`, and with each group for both halves of its output.

        Averaging lowers the features' variance, but would merge classes such as "left" and "right".
        As separate groups, the held-out supports decide between the two.
        """
        plain = [replace(group, prior_median=group.prior_median / 2) for group in self.groups]
        averaged = [
            replace(group.shift(plain[-1].stop), name=f"{group.name}, flip-averaged")
            for group in plain
        ]
        return replace(self, groups=(*plain, *averaged), mirror=True)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and the preprocessing. It does not depend on `name`."""
        preprocessing = (PREPROCESSING_VERSION, self.size, self.stored_size, *self.mean, *self.std)
        digest = hashlib.sha256(repr(preprocessing).encode())
        for _, tensor in sorted(self.network.state_dict().items()):
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:32]


class TokenAndPatchPooling(nn.Module):
    """Concatenates the class token of the transformer `vit` and the mean of its central patches."""

    def __init__(self, vit: nn.Module) -> None:
        super().__init__()
        self.vit: Any = vit

    def forward(self, images: Tensor) -> Tensor:
        """Maps `images` (B, 3, H, W) to features (B, 2d), for the token width d."""
        tokens = self.vit.forward_features(images)  # (B, prefix + h*w, d)
        h, w = self.vit.patch_embed.grid_size
        patches = tokens[:, -h * w :].unflatten(1, (h, w))  # (B, h, w, d)
        margin = round(h / 5)
        central = patches[:, margin : h - margin, margin : w - margin].mean((1, 2))  # (B, d)
        class_token = self.vit.forward_head(tokens, pre_logits=True)  # (B, d)
        return torch.cat([F.normalize(class_token), PATCH_WEIGHT * F.normalize(central)], dim=1)


def load_encoder(model: str | Path, device: str | torch.device | None = None) -> Encoder:
    """Loads a backbone in float32, without advancing the global random number generator.

    Args:
        model: A run's directory, a shipped run such as "icons/dapn", `open-clip:OWNER/NAME`, or a
            timm model as `NAME`, `timm/NAME` or `hf-hub:OWNER/NAME`. An existing path takes
            precedence.
        device: The argument of `select_device`.

    Returns:
        The encoder, in evaluation mode.

    Raises:
        InputError: If the model is unknown, unavailable or unsuitable.
    """
    directory = Path(model).expanduser()
    with torch.random.fork_rng(devices=[]), use_float32():
        if isinstance(model, str) and not directory.exists():
            if model.startswith(CLIP_PREFIX):
                return create_clip_encoder(model, select_device(device))
            if timm_name := resolve_timm_name(model):
                return create_timm_encoder(timm_name, select_device(device))
        run = load_run(model, device)
    is_shipped = not (directory / METADATA_FILENAME).exists()
    name = directory.as_posix() if is_shipped else str(directory.resolve())
    backbone, image_config = run.model.backbone, run.model.settings.images
    groups = (FeatureGroup(name, 0, backbone.num_features, RUN_PRIOR_MEDIAN),)
    return Encoder(name, backbone, groups, image_config.size, image_config.stored_size)


@lru_cache(maxsize=2)  # cross-validation fits many classifiers on the same models
def create_timm_encoder(name: str, device: torch.device) -> Encoder:
    """Returns the encoder for the timm model `name`, on `device`."""
    network, size = load_timm_model(name)
    mean, std = (tuple(network.pretrained_cfg[key]) for key in ("mean", "std"))
    width = network.head_hidden_size
    groups: tuple[FeatureGroup, ...] = (FeatureGroup(name, 0, width),)
    if isinstance(network, VisionTransformer):
        patches_end = width + network.embed_dim
        groups += (FeatureGroup(f"{name}, with central patches", 0, patches_end, 1, 1),)
        network = TokenAndPatchPooling(network)
    return Encoder(name, network.to(device).eval(), groups, size, size, mean, std)


@lru_cache(maxsize=1)
def create_clip_encoder(name: str, device: torch.device) -> Encoder:
    """Returns the encoder for the image-text model `name`, with its image tower on `device`."""
    model, tokenizer = load_clip_model(name)
    config = model.visual.preprocess_cfg
    size = config["size"][0]
    embedding_end = model.visual.output_dim
    token_end = embedding_end + model.visual.transformer.width
    patches_end = token_end + model.visual.transformer.width
    groups = (
        FeatureGroup(name, 0, embedding_end, 4.5, 0.8, matches_text=True),
        FeatureGroup(f"{name}, intermediate token", embedding_end, token_end, 0.1, 2),
        FeatureGroup(f"{name}, intermediate patches", token_end, patches_end, 1, 1.2),
    )
    network = ClipImageEncoder(model.visual).to(device).eval()
    mean, std = tuple(config["mean"]), tuple(config["std"])
    return Encoder(
        name, network, groups, size, size, mean, std, partial(embed_texts, model, tokenizer)
    )

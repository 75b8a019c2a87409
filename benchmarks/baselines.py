"""The plain implementation of each job, written as the papers' released code does it."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import open_clip
import timm
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision import transforms

from benchmarks.inputs import RNG
from benchmarks.timing import Job
from cdfsl_core.classifier.clip_models import CLIP_PREFIX
from cdfsl_core.data.augment import MEAN, STD
from cdfsl_core.data.batches import Batch, Episode
from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.methods import Method
from cdfsl_core.settings import Settings
from cdfsl_core.utils.defaults import CLIP_MODEL, DINOV2_MODEL
from tests import literal

TO_NORMALIZED_TENSOR = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]


def copy_without_channels_last(model: Method) -> Method:
    """Returns a copy of `model` in the standard memory layout."""
    return copy.deepcopy(model).to(memory_format=torch.contiguous_format)


def make_contiguous(batch: Batch) -> Batch:
    """Returns a batch of episodes with its images in the standard memory layout."""
    return {name: episode.map_items(Tensor.contiguous) for name, episode in batch.items()}


def take_step(optimizer: torch.optim.Optimizer, compute_loss: Callable[[], Tensor]) -> None:
    """Takes one step of `optimizer` on the result of `compute_loss`."""
    optimizer.zero_grad()
    compute_loss().backward()
    optimizer.step()


def create_literal_student_step(student: Method, batch: Batch) -> Job:
    """Returns a job that trains a copy of `student` on `batch`, straight from the equations."""
    model = copy_without_channels_last(student)
    compute_loss = partial(literal.compute_student_loss, model, make_contiguous(batch))
    return partial(take_step, torch.optim.Adam(model.parameters()), compute_loss)


def load_episode_with_pil(sampler: EpisodeSampler, settings: Settings) -> Episode:
    """Returns a random episode of images, opening and augmenting each file on its own."""
    config = settings.augmentation
    aspect_range = (1 / config.max_aspect, config.max_aspect)
    steps = [transforms.RandomResizedCrop(settings.images.size, (config.min_area, 1), aspect_range)]
    if config.jitter:
        steps.append(transforms.ColorJitter(config.jitter, config.jitter, config.jitter))
    transform = transforms.Compose(
        [*steps, transforms.RandomHorizontalFlip(), *TO_NORMALIZED_TENSOR]
    )
    paths = sampler.images.image_names
    episode = sampler(RNG)
    images = [transform(Image.open(paths[index]).convert("RGB")) for index in episode.items]
    return replace(episode, items=torch.stack(images))


@torch.no_grad()
def classify_with_plain_loop(supports: list[Path], labels: Tensor, queries: list[Path]) -> Tensor:
    """Returns the queries' nearest prototypes, from both default backbones in batches of 16.

    Each image is decoded and resized once, for both backbones.
    """
    dinov2 = timm.create_model(DINOV2_MODEL, pretrained=True, num_classes=0, img_size=224).eval()
    clip = open_clip.create_model(CLIP_MODEL.replace(CLIP_PREFIX, "hf-hub:")).eval()
    resize = transforms.Compose(
        [transforms.Resize((224, 224), Image.BICUBIC), transforms.ToTensor()]
    )
    normalize_dinov2 = transforms.Normalize(
        dinov2.pretrained_cfg["mean"], dinov2.pretrained_cfg["std"]
    )
    normalize_clip = transforms.Normalize(clip.visual.image_mean, clip.visual.image_std)
    paths = [*supports, *queries]
    features = []
    for start in range(0, len(paths), 16):
        images = [ImageOps.exif_transpose(Image.open(path)) for path in paths[start : start + 16]]
        x = torch.stack([resize(image.convert("RGB")) for image in images])
        parts = [dinov2(normalize_dinov2(x)), clip.encode_image(normalize_clip(x))]
        features.append(torch.cat([torch.nn.functional.normalize(part) for part in parts], dim=1))
    support, query = torch.cat(features).split([len(supports), len(queries)])
    prototypes = torch.stack([support[labels == label].mean(0) for label in labels.unique()])
    return torch.cdist(query, prototypes).argmin(1)

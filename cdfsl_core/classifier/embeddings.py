"""From images to feature vectors, one batch at a time."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cdfsl_core.classifier.color_features import COLOR_GROUPS, compute_color_features
from cdfsl_core.classifier.embedding_cache import read_embeddings, write_embeddings
from cdfsl_core.classifier.encoders import Encoder
from cdfsl_core.classifier.feature_groups import FeatureGroup
from cdfsl_core.classifier.precision import use_float32
from cdfsl_core.data.images import load_image
from cdfsl_core.errors import InputError
from cdfsl_core.utils.progress import tqdm

ImageSource = str | Path | Image.Image
PixelsBySize = dict[int, np.ndarray]  # uint8 (size, size, 3) for each size
THREAD_COUNT = min(8, os.cpu_count() or 1)  # each thread holds one full-size image
MAX_BATCH_SIZE = 128
CPU_BATCH_PIXELS = 8 * 224**2  # for every four threads; larger batches overflow the CPU's cache
ACCELERATOR_BATCH_PIXELS = 64 * 224**2


@dataclass(frozen=True)
class FeatureExtractor:
    """Concatenates the features of each of `encoders`, and then the colour features."""

    encoders: tuple[Encoder, ...]

    @property
    def sizes(self) -> list[int]:
        """The distinct sides, in ascending order, that images are resized to."""
        return sorted({encoder.stored_size for encoder in self.encoders})

    @property
    def groups(self) -> list[FeatureGroup]:
        """The slices of the concatenated feature vector."""
        groups: list[FeatureGroup] = []
        for part in [*(encoder.groups for encoder in self.encoders), COLOR_GROUPS]:
            offset = groups[-1].stop if groups else 0
            groups += [group.shift(offset) for group in part]
        return groups

    @property
    def batch_size(self) -> int:
        """The number of images in a batch, for the encoders' device and input size."""
        pixel_count = ACCELERATOR_BATCH_PIXELS
        if self.encoders[0].device.type == "cpu":
            pixel_count = CPU_BATCH_PIXELS * math.ceil(torch.get_num_threads() / 4)
        return min(MAX_BATCH_SIZE, math.ceil(pixel_count / self.sizes[-1] ** 2))

    @property
    def uses_every_core(self) -> bool:
        """Whether inference leaves no core for decoding, which would then stall its threads."""
        is_cpu = self.encoders[0].device.type == "cpu"
        return is_cpu and torch.get_num_threads() >= (os.cpu_count() or 1)

    @use_float32()
    def __call__(self, pixels: Mapping[int, Tensor], use_cache: bool = True) -> Tensor:
        """Returns features (B, D), given uint8 `pixels` (B, size, size, 3) for each of `sizes`."""
        parts = []
        for encoder in self.encoders:
            batch = pixels[encoder.stored_size]
            parts.append(encode_with_cache(encoder, batch) if use_cache else encoder(batch))
        parts.append(compute_color_features(pixels[self.sizes[-1]]))
        return torch.cat(parts, dim=1)


def compute_cache_key(encoder: Encoder, pixels: np.ndarray) -> bytes:
    """Returns a hash of `encoder`'s fingerprint and of `pixels`, so no entry can become stale."""
    prefix = f"{encoder.fingerprint} mirror={encoder.mirror}"
    return hashlib.sha256(prefix.encode() + pixels.tobytes()).digest()


def encode_with_cache(encoder: Encoder, pixels: Tensor) -> Tensor:
    """Returns `encoder(pixels)`, computing only the images that the cache lacks."""
    keys = [compute_cache_key(encoder, image) for image in pixels.numpy()]
    values = read_embeddings(keys)
    missing_indices = {key: index for index, key in enumerate(keys) if key not in values}
    if missing_indices:
        features = encoder(pixels[list(missing_indices.values())]).numpy()
        computed = {key: row.tobytes() for key, row in zip(missing_indices, features, strict=True)}
        write_embeddings(computed)
        values |= computed
    return torch.from_numpy(np.stack([np.frombuffer(values[key], np.float32) for key in keys]))


def decode_image(source: ImageSource, sizes: Sequence[int]) -> PixelsBySize | InputError:
    """Returns the pixels of `source` at each of `sizes`, or the error if it is unreadable."""
    try:
        return {size: np.asarray(load_image(source, size)) for size in sizes}
    except InputError as error:
        return error


def decode_batches(
    sources: Sequence[ImageSource], sizes: Sequence[int], batch_size: int, prefetch: bool = False
) -> Iterator[list[tuple[ImageSource, PixelsBySize | InputError]]]:
    """Yields each batch of `sources` with its `decode_image` results.

    With `prefetch`, the next batch is decoded while the caller processes this one.
    """
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        submitted_batches: Iterator[Any] = (
            zip(batch, pool.map(partial(decode_image, sizes=sizes), batch), strict=True)
            for batch in batched(sources, batch_size)  # noqa: B911 (the last may be shorter)
        )
        if prefetch:  # `pairwise` submits one batch ahead
            pairs = pairwise(chain(submitted_batches, [None]))
            submitted_batches = (results for results, _ in pairs)
        yield from map(list, submitted_batches)


def iterate_embeddings(
    extractor: FeatureExtractor,
    sources: Sequence[ImageSource],
    on_error: Callable[[InputError], None] | None = None,
) -> Iterator[tuple[list[ImageSource], Tensor]]:
    """Embeds images lazily, with at most two batches in memory.

    Args:
        extractor: The backbones.
        sources: Paths or PIL images.
        on_error: Called with the error of each unreadable image. By default, it is raised.

    Yields:
        The readable images of each batch, and their features (B, D).
    """
    prefetch = not extractor.uses_every_core
    with tqdm(desc="embedding", total=len(sources), leave=False, unit="image", delay=2) as bar:
        for batch in decode_batches(sources, extractor.sizes, extractor.batch_size, prefetch):
            readable_sources, images = [], []
            for source, result in batch:
                if not isinstance(result, InputError):
                    readable_sources.append(source)
                    images.append(result)
                elif on_error:
                    on_error(result)
                else:
                    raise result
            if images:
                pixels = {
                    size: torch.from_numpy(np.stack([image[size] for image in images]))
                    for size in extractor.sizes
                }
                yield readable_sources, extractor(pixels)
            bar.update(len(batch))


def embed_images(extractor: FeatureExtractor, sources: Sequence[ImageSource]) -> Tensor:
    """Returns the features (B, D) of `sources`, or raises the first `InputError`."""
    empty = torch.zeros(0, extractor.groups[-1].stop, dtype=torch.float32, device="cpu")
    return torch.cat([empty, *(features for _, features in iterate_embeddings(extractor, sources))])

"""Synthetic data and untrained models. No timing depends on what the images show."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.loading import BatchLoader
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.data.splits import Splits
from cdfsl_core.methods import Method
from cdfsl_core.presets import preset
from cdfsl_core.runs.run import create_untrained_model
from cdfsl_core.settings import Settings
from cdfsl_core.utils.device import select_device

RNG = np.random.default_rng(0)


def get_me_d2n_settings(image_size: int) -> Settings:
    """Returns the paper's episodes, with the tutorial's network at 32 px and the paper's above."""
    settings = preset("tutorial" if image_size == 32 else "paper", "me-d2n")
    return settings.change({"images.size": image_size, "queries": 16, "test_queries": 15})


@contextmanager
def temporary_directory() -> Iterator[Path]:
    """Yields a temporary directory, and points the package at an empty cache in it."""
    with TemporaryDirectory() as directory:
        os.environ["CDFSL_CACHE"] = f"{directory}/.cache"
        yield Path(directory)


def write_jpeg_files(
    directory: Path, class_count: int, image_count: int, size: tuple[int, int]
) -> Path:
    """Fills class directories with distinct JPEG files of smooth shapes and some noise."""
    rng = np.random.default_rng(0)
    noise = Image.effect_noise(size, 40).convert("RGB")
    for class_index in range(class_count):
        class_directory = directory / f"{class_index:03}"
        class_directory.mkdir(parents=True)
        for index in range(image_count):
            shapes = Image.fromarray(rng.integers(256, size=(9, 12, 3), dtype=np.uint8))
            image = Image.blend(shapes.resize(size), noise, 0.1)
            image.save(class_directory / f"{index:04}.jpg", quality=90)
    return directory


def create_array_set(array: np.ndarray, class_count: int) -> ImageSet:
    """Returns the images of `array` (images, H, W, 3) as a set of equally large classes."""
    contents = dict.fromkeys(map(str, range(class_count)), [""] * (len(array) // class_count))
    return ImageSet("synthetic images", contents, lambda names: array)


def create_noise_set(class_count: int, image_count: int, settings: Settings) -> ImageSet:
    """Returns a set with `image_count` noise images in each class."""
    size = settings.images.stored_size
    shape = (class_count * image_count, size, size, 3)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return create_array_set(pixels, class_count)


def build_untrained_model(method: str, settings: Settings, images: ImageSet) -> Method:
    """Returns a model on the best device that is ready to train, with `images` as every split."""
    data = Splits(images, images, images, images, images, images, origin={})
    return create_untrained_model(method, settings, data).to(select_device())


def load_batch(model: Method) -> Batch:
    """Returns a random batch as `model.compute_loss` takes it."""
    return BatchLoader(model.device, model.settings.images.size)(model.sample_batch(RNG))

"""Small models and data for quick tests."""

from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image

from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.loading import BatchLoader
from cdfsl_core.data.splits import load_splits
from cdfsl_core.methods import METHODS, get_method
from cdfsl_core.presets import preset
from cdfsl_core.runs.run import create_untrained_model
from cdfsl_core.tutorial import save_class_directories

TINY = {f"{entry.model.get_schedule_key()}.steps": 2 for entry in METHODS.values()} | {
    "backbone.width": 4,
    "queries": 2,
    "head.projection": 8,
    "head.width": 4,
    "pretrain.batch": 8,
    "joint.batch": 8,
    "ours.batch": 8,
    "protonet.source_ways": 5,
    "prototypes.source_ways": 5,
    "prototypes.auxiliary_ways": 5,
    "dapn.discriminator_width": 8,
}


def make_test_settings(method, changes=None):
    entry = get_method(method)
    return preset("tutorial", entry.model.family).change(TINY | entry.fixed | (changes or {}))


def build_untrained_model(method, changes=None):
    """A tiny model on the icons, ready to train, with untrained earlier stages."""
    settings = make_test_settings(method, changes)
    return create_untrained_model(method, settings, load_splits(settings))


def load_batch(model, seed=0):
    """One step's batch as `compute_loss` takes it."""
    loader = BatchLoader(model.device, model.settings.images.size)
    return loader(model.sample_batch(np.random.default_rng(seed)))


def compute_losses(model, progress=0.5):
    """The losses of one step, always with the same random numbers."""
    torch.manual_seed(0)
    return model.compute_loss(load_batch(model), progress)


def write_noise_classes(directory, class_sizes, seed=0):
    """Writes a class directory of noise images for each of `class_sizes`, and returns `directory`.

    Directories written with different seeds share no image, and their file sizes differ.
    """
    rng = np.random.default_rng(seed)
    for class_name, image_count in class_sizes.items():
        (directory / class_name).mkdir(parents=True)
        for index in range(image_count):
            pixels = rng.integers(256, size=(24 + seed, 32, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(directory / class_name / f"{index:02}.png")
    return directory


def get_file_names(images, class_name):
    """Returns the base names of the files of `class_name` in the set `images`."""
    return [Path(name).name for name in images.contents[class_name]]


def write_empty_classes(directory, names, images=1):
    """Class directories of empty image files, for tests that decode nothing."""
    for name in names:
        (directory / name).mkdir(parents=True)
        for i in range(images):
            (directory / name / f"{i:03}.jpg").touch()
    return directory


def make_class_sizes(prefix, count, size):
    return {f"{prefix}{i:02}": size for i in range(count)}


def write_icon_directories(directory, names=None):
    """`support` and `queries` of four validation classes, and `auxiliary` of ten others."""
    validation, auxiliary = (
        load_icon_set("validation"),
        load_icon_set("auxiliary").subsample_per_class(5),
    )
    selected = validation.select_classes(validation.classes[:4])
    selected.classes = names or selected.classes
    save_class_directories(selected, directory / "support", range(5))
    save_class_directories(selected, directory / "queries", range(5, 13))
    save_class_directories(
        auxiliary.select_classes(auxiliary.classes[:10]), directory / "auxiliary", range(5)
    )
    return directory


def save_with_exif_rotation(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.rotate(90, expand=True).save(path, exif=exif, quality=95)


def save_transparent(image, path):
    pixels = np.array(image.convert("RGBA"))
    pixels[pixels[..., 0] == 255] = 0  # transparent black where it was white
    Image.fromarray(pixels).save(path)


IMAGE_FORMS = {
    "rotated.jpg": save_with_exif_rotation,
    "transparent.png": save_transparent,
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path, quality=95),
    "palette.png": lambda image, path: image.quantize().save(path),
    "grey16.png": lambda p, path: Image.fromarray(
        np.asarray(p)[..., 0].astype(np.uint16) * 257
    ).save(path),
    "phone.HEIC": lambda image, path: image.save(path, quality=95),
    "web.webp": lambda image, path: image.save(path, lossless=True),
    "really-a-png.jpg": lambda image, path: image.save(path, "PNG"),
}

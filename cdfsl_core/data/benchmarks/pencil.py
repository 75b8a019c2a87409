"""Photographs as pencil drawings. DAPN's own filter is unreleased, so scores are not comparable."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from cdfsl_core.data.cache import get_file_versions, load_cached_images
from cdfsl_core.data.images import load_image

NOISE_OFFSET = 16.0  # added to both sides of the ratio, to suppress noise in dark regions


def apply_pencil_filter(photograph: Image.Image) -> Image.Image:
    """An RGB image that is dark where `photograph` is darker than its local mean, else white."""
    gray = photograph.convert("L")
    local_mean = gray.filter(ImageFilter.GaussianBlur(photograph.width / 32))
    ratio = (np.asarray(gray) + NOISE_OFFSET) / (np.asarray(local_mean) + NOISE_OFFSET)  # (H, W)
    ratio = np.minimum(ratio, 1)
    return Image.fromarray((255 * ratio * ratio).astype(np.uint8)).convert("RGB")


def decode_pencil_files(paths: Sequence[str], size: int) -> np.ndarray:
    """The image files `paths` as pencil drawings: a cached (N, size, size, 3) uint8 array."""

    def load_drawing(path: str) -> Image.Image:
        return apply_pencil_filter(load_image(path, size))

    return load_cached_images(paths, size, load_drawing, get_file_versions(paths), variant="pencil")

"""The embedded icons: black-and-white source classes and colour target classes."""

import json
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image

from cdfsl_core.data.cache import load_cached_images
from cdfsl_core.data.images import load_image
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.utils.storage import SHIPPED_DIRECTORY

ICON_DIRECTORY = SHIPPED_DIRECTORY / "icons"
ICON_SIZE = 32  # the width and height of an icon, in pixels
COLUMNS = 50  # a split is one sprite sheet, with this many icons in each row


@cache
def load_icon_set(split: str, size: int = ICON_SIZE) -> ImageSet:
    """The icons of `split`, a key of `index.json`, at `size` x `size` pixels.

    `validation_twins` and `novel_twins` are black-and-white drawings of the validation and novel
    classes. Nothing trains on them: they let a probe compare domains with the classes held equal.
    """
    contents = json.loads((ICON_DIRECTORY / "index.json").read_bytes())[split]
    all_names = [name for names in contents.values() for name in names]
    index_by_name = {name: index for index, name in enumerate(all_names)}

    def decode(names: Sequence[str]) -> np.ndarray:
        sheet = np.asarray(load_image(ICON_DIRECTORY / f"{split}.png"))  # (height, width, 3)
        grid = sheet.reshape(-1, ICON_SIZE, COLUMNS, ICON_SIZE, 3).swapaxes(1, 2)
        tiles = grid.reshape(
            -1, ICON_SIZE, ICON_SIZE, 3
        )  # (rows * COLUMNS, ICON_SIZE, ICON_SIZE, 3)
        if size == ICON_SIZE:
            return tiles[[index_by_name[name] for name in names]]

        def resize_icon(name: str) -> Image.Image:
            return load_image(Image.fromarray(tiles[index_by_name[name]]), size)

        return load_cached_images(names, size, resize_icon, load_icon_set(split).fingerprint)

    return ImageSet(f"icons ({split.replace('_', ' ')})", contents, decode)

"""Tasks that are constructed from the black-and-white icons, each to show one mechanism.

They say when a mechanism can help, and nothing about real domains. The pixels come from integer
arithmetic and a fixed seed, so they are the same on every machine.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.data.splits import Splits, load_splits
from cdfsl_core.errors import InputError
from cdfsl_core.settings import Settings

CONSTRUCTED = "constructed"  # the origin of a constructed domain
COLOR_LIMIT = 224  # every channel of a colour is below it, so that no icon is white on white
FACTORIAL_COLORS = [  # red, green, blue, yellow, magenta and cyan
    (200, 20, 20),
    (20, 200, 20),
    (20, 20, 200),
    (200, 200, 20),
    (200, 20, 200),
    (20, 200, 200),
]
GRID_PERIOD, GRID_LINE_WIDTH = 8, 2  # in pixels
GRID_COLOR = (0, 120, 255)


def create_array_set(
    name: str, contents: Mapping[str, Sequence[str]], pixels: np.ndarray
) -> ImageSet:
    """Returns the set `name`, whose `pixels` (images, H, W, 3) are in the order of `contents`."""
    image_names = [image_name for names in contents.values() for image_name in names]
    pixels_by_name = dict(zip(image_names, pixels, strict=True))
    return ImageSet(name, contents, lambda names: np.stack([pixels_by_name[n] for n in names]))


def tint_icons(pixels: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Replaces black in `pixels` (B, H, W, 3) with `colors` (B, 3). White stays white."""
    ink = 255 - pixels.astype(np.int32)
    absorption = 255 - colors[:, None, None]  # (B, 1, 1, 3)
    return (255 - ink * absorption // 255).astype(np.uint8)


def create_tinted_set(
    icons: ImageSet, random_shapes: float = 0, random_colors: float = 0
) -> ImageSet:
    """Gives each class of `icons` a colour of its own, then randomises one cue in some images.

    Args:
        icons: Black-and-white icons.
        random_shapes: The probability that an image gets the shape of a random icon of the set.
        random_colors: The probability that an image gets a random colour.

    Returns:
        A set with the classes and image names of `icons`.
    """
    rng = np.random.RandomState(len(icons))  # each split has its own size, and so its own colours
    class_colors = rng.randint(COLOR_LIMIT, size=(len(icons.classes), 3))
    other_colors = rng.randint(COLOR_LIMIT, size=(len(icons), 3))
    other_shapes = rng.permutation(len(icons))
    thresholds = rng.uniform(size=len(icons))

    shapes = np.where(thresholds < random_shapes, other_shapes, np.arange(len(icons)))
    has_random_color = thresholds[:, None] < random_colors  # (images, 1)
    colors = np.where(has_random_color, other_colors, class_colors[icons.labels.numpy()])
    pixels = tint_icons(icons.array[shapes], colors)
    return create_array_set(f"tinted {icons.name}", icons.contents, pixels)


def create_factorial_set(icons: ImageSet) -> ImageSet:
    """Returns the first icon of each class of `icons`, in each of FACTORIAL_COLORS in turn."""
    shapes = icons.array[icons.starts].repeat(len(FACTORIAL_COLORS), axis=0)
    colors = np.tile(FACTORIAL_COLORS, (len(icons.classes), 1))
    contents = {name: [f"{name} {color}" for color in FACTORIAL_COLORS] for name in icons.classes}
    return create_array_set(f"recoloured {icons.name}", contents, tint_icons(shapes, colors))


def overlay_grid(icons: ImageSet) -> ImageSet:
    """Returns `icons` as if drawn on graph paper, whose grid has a random offset in each image."""
    rng = np.random.RandomState(len(icons))
    offsets = rng.randint(GRID_PERIOD, size=(len(icons), 2, 1))
    positions = np.arange(icons.array.shape[1]) + offsets  # (images, 2, H): rows, then columns
    is_line = positions % GRID_PERIOD < GRID_LINE_WIDTH
    is_grid = is_line[:, 0, :, None] | is_line[:, 1, None, :]  # (images, H, W)
    grid_color = np.array(GRID_COLOR, np.uint16)
    background = np.where(is_grid[..., None], grid_color, 255)  # (images, H, W, 3)
    pixels = (icons.array * background // 255).astype(np.uint8)
    return create_array_set(f"{icons.name} on a grid", icons.contents, pixels)


def remove_labels(images: ImageSet, image_count: int) -> ImageSet:
    """Returns a fixed sample of at most `image_count` of `images`, as one class."""
    pooled = ImageSet(images.name, {"unlabelled": images.image_names}, images.decode)
    return pooled.subsample_per_class(image_count)


def create_conflict_splits(settings: Settings, conflict: float = 1) -> Splits:
    """Returns tinted icons, whose source classes need shape and whose target classes need colour.

    Args:
        settings: Gives the image size and the number of auxiliary images per class.
        conflict: The probability that a source image has a random colour, and that a target image
            has a random shape. At 0, both cues identify a class in both domains. At 1, each
            domain's cue is noise in the other.

    Raises:
        InputError: `conflict` is not between 0 and 1.
    """
    if not 0 <= conflict <= 1:
        raise InputError(f"conflict={conflict} is wrong: give a probability from 0 to 1.")
    size = settings.images.stored_size
    icons = load_icon_set("source", size)
    auxiliary_classes = icons.classes[::3]
    source_classes = [name for name in icons.classes if name not in auxiliary_classes]

    def tint_source(images: ImageSet) -> ImageSet:
        return create_tinted_set(images, random_colors=conflict)

    def tint_target(images: ImageSet) -> ImageSet:
        return create_tinted_set(images, random_shapes=conflict)

    auxiliary_pool = tint_target(icons.select_classes(auxiliary_classes, "icons (auxiliary)"))
    return Splits(
        source=tint_source(icons.select_classes(source_classes)),
        source_validation=tint_source(load_icon_set("source_validation", size)),
        source_test=tint_source(load_icon_set("source_test", size)),
        auxiliary=auxiliary_pool.subsample_per_class(settings.auxiliary.images),
        validation=tint_target(load_icon_set("validation_twins", size)),
        novel=tint_target(load_icon_set("novel_twins", size)),
        origin={"source": CONSTRUCTED, "target": CONSTRUCTED},
    )


def create_unlabelled_splits(
    settings: Settings, transform: Callable[[ImageSet], ImageSet]
) -> Splits:
    """Returns the ordinary source icons, and a target without labels to train on.

    Args:
        settings: Gives the image size, and in `auxiliary.images` the total number of target images
            for training. They are transformed source icons.
        transform: Turns black-and-white icons into the target domain.
    """
    size = settings.images.stored_size
    icons = load_splits(settings)
    return replace(
        icons,
        auxiliary=remove_labels(transform(icons.source), settings.auxiliary.images),
        validation=transform(load_icon_set("validation_twins", size)),
        novel=transform(load_icon_set("novel_twins", size)),
        origin=icons.origin | {"target": CONSTRUCTED},
    )


def create_grid_splits(settings: Settings) -> Splits:
    """Returns a pure style shift: the target is black icons on a blue grid, without labels."""
    return create_unlabelled_splits(settings, overlay_grid)


def create_color_splits(settings: Settings) -> Splits:
    """Returns black source icons, and an unlabelled target of colour classes on random shapes.

    So the cue that separates the domains is also the one that separates the target's classes.
    """
    return create_unlabelled_splits(settings, partial(create_tinted_set, random_shapes=1))

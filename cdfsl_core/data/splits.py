"""A source and a target data set, divided into splits that share no class and no image."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cdfsl_core.data.benchmarks.layouts import split_by_index
from cdfsl_core.data.benchmarks.registry import BENCHMARKS
from cdfsl_core.data.class_names import get_class_key
from cdfsl_core.data.directories import (
    PARTS,
    Contents,
    decode_files,
    find_class_files,
    find_split_directories,
)
from cdfsl_core.data.duplicates import Duplicate, DuplicateIndex, format_duplicates
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.lists import DAPN_LISTS, find_list_file, read_family, select_listed_images
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.errors import InputError, make_unknown_name_error
from cdfsl_core.settings import Settings

log = logging.getLogger(__name__)

ICONS = "icons"
SOURCE_SPLITS = ("source", "source_validation", "source_test")
TARGET_SPLITS = ("auxiliary", "validation", "novel")


@dataclass(frozen=True)
class Splits:
    """The six splits of a source and a target data set.

    Attributes:
        source: Many labelled images from the source domain, for training.
        source_validation: Source classes for choosing settings. Empty if the source is undivided.
        source_test: Source classes for the final score. Empty if the source is undivided.
        auxiliary: A few labelled images from the target domain, for training.
        validation: Target classes for choosing settings.
        novel: Target classes for the final score.
        origin: The name or absolute path of the "source" and the "target" data set.
    """

    source: ImageSet
    source_validation: ImageSet
    source_test: ImageSet
    auxiliary: ImageSet
    validation: ImageSet
    novel: ImageSet
    origin: dict[str, str]


def load_splits(
    settings: Settings,
    source: str | Path = ICONS,
    target: str | Path = ICONS,
    auxiliary: str | Path | None = None,
) -> Splits:
    """Loads a source and a target data set, without shared classes and duplicate images.

    Args:
        settings: Gives the stored image size and the number and draw of the auxiliary images.
        source: "icons", a benchmark's name, a directory of class directories or a list file.
        target: The same choices as `source`.
        auxiliary: A list file of target images, to use instead of sampling the auxiliary split.

    Returns:
        The splits. Benchmarks and the icons keep all their images, and are decoded on first use.
        Other data are decoded here, to compare their pixels.

    Raises:
        InputError: If a data set or the list `auxiliary` is missing or malformed.
    """
    source = resolve_data_set(source)
    target = resolve_data_set(target)
    size = settings.images.stored_size
    images_per_class = settings.auxiliary.images

    source_sets = load_source_splits(source, size)
    target_sets = load_target_splits(target, size)
    if auxiliary:
        target_sets[0] = load_auxiliary_list(Path(auxiliary).expanduser(), target, target_sets[0])
        if target_sets[0].sizes.max() > images_per_class:
            log.warning(
                "Using %d images per class of %s (auxiliary.images).", images_per_class, auxiliary
            )
    excluded_classes = get_excluded_classes(target, get_source_classes(source_sets))
    target_sets = remove_shared_classes(target_sets, excluded_classes)

    # An image that both data sets have is dropped from the target, unless the target is published.
    index = DuplicateIndex()
    if not is_published(target):
        if is_published(source):
            add_to_index(index, source, source_sets)
        else:
            source_sets = remove_duplicates(index, source_sets)
        target_sets = remove_duplicates(index, target_sets)
    elif not is_published(source):
        add_to_index(index, target, target_sets)
        source_sets = remove_duplicates(index, source_sets)

    source_train, source_validation, source_test = source_sets
    auxiliary_pool, validation, novel = target_sets
    return Splits(
        source=source_train,
        source_validation=source_validation,
        source_test=source_test,
        auxiliary=draw_auxiliary_images(auxiliary_pool, settings),
        validation=validation,
        novel=novel,
        origin={"source": source, "target": target},
    )


def draw_auxiliary_images(pool: ImageSet, settings: Settings) -> ImageSet:
    """Returns `auxiliary.images` images of each class of `pool`, selected by `auxiliary.draw`."""
    config = settings.auxiliary
    draw = settings.seed if config.draw == "seed" else config.draw
    if draw == 0:
        return pool.subsample_per_class(config.images)
    rng = np.random.RandomState(draw)  # unlike a Generator's, its stream is fixed across versions
    contents = {}
    for class_name, names in pool.contents.items():
        indices = rng.permutation(len(names))[: config.images]
        contents[class_name] = [names[index] for index in sorted(indices)]
    return ImageSet(pool.name, contents, pool.decode)


# Reading a data set. Below, `data_set` is a value that `resolve_data_set` returned, and `size` is
# the side of the decoded images in pixels.


def resolve_data_set(data_set: str | Path) -> str:
    """Returns "icons" or a benchmark's name unchanged, and any other `data_set` as a full path.

    Raises:
        InputError: If `data_set` is neither a known name nor an existing path.
    """
    if data_set == ICONS:
        return ICONS
    path = Path(data_set).expanduser()
    if isinstance(data_set, str) and data_set in BENCHMARKS:
        benchmark = BENCHMARKS[data_set]
        if path.is_dir() and path.resolve() != benchmark.directory.resolve():
            log.warning(
                "'%s' is a named data set. For the directory here, write ./%s", data_set, data_set
            )
        if benchmark.caveat:
            log.info("%s is %s.", data_set, benchmark.caveat)
        return data_set
    if not path.exists():
        remedy = "Give a directory of class directories, a list file or a name in: cdfsl data list"
        hint = make_unknown_name_error("data set", str(data_set), [ICONS, *BENCHMARKS], remedy)
        raise InputError(f"There is no directory or file {data_set}. {hint}")
    if path.is_dir():
        return str(find_list_file(path.resolve()) or path.resolve())
    return str(path.parent.resolve() / path.name)


def is_published(data_set: str) -> bool:
    """Returns whether `data_set` is the icons or a benchmark, whose splits are fixed."""
    return data_set == ICONS or data_set in BENCHMARKS


def read_parts(data_set: str) -> list[Contents]:
    """Returns the train, val and test parts of `data_set`, or one part if it is undivided."""
    if data_set in BENCHMARKS:
        return BENCHMARKS[data_set].read_splits()
    path = Path(data_set)
    if path.is_file():
        return read_family(path)
    if directories := find_split_directories(path):
        return [find_class_files(directories[p]) if p in directories else {} for p in PARTS]
    return [find_class_files(path)]


def is_divided_by_class(parts: Sequence[Contents]) -> bool:
    """Returns False if `parts` is one part, or if its val and test only repeat train classes."""
    train, *held_out_parts = parts
    if not held_out_parts:
        return False
    train_classes = set(map(normalize_class_name, train))
    held_out_classes = {normalize_class_name(name) for part in held_out_parts for name in part}
    return not (held_out_classes and held_out_classes <= train_classes)


def merge_parts(parts: Sequence[Contents]) -> Contents:
    """Returns every class of `parts` once, under its first spelling, with all its images."""
    spellings: dict[str, str] = {}
    merged: Contents = {}
    for part in parts:
        for class_name, files in part.items():
            first_spelling = spellings.setdefault(normalize_class_name(class_name), class_name)
            merged.setdefault(first_spelling, []).extend(files)
    return merged


def create_image_set(data_set: str, split: str, contents: Contents, size: int) -> ImageSet:
    """Returns `contents` as a set named "`data_set` (`split`)", which decodes at `size` pixels."""
    decode = BENCHMARKS[data_set].decode if data_set in BENCHMARKS else decode_files
    return ImageSet(f"{data_set} ({split})", contents, partial(decode, size=size))


def load_source_splits(data_set: str, size: int) -> list[ImageSet]:
    """Returns the train, validation and test sets of `data_set`, which may hold duplicates.

    An undivided data set has only training classes.
    """
    if data_set == ICONS:
        return [load_icon_set(split, size) for split in SOURCE_SPLITS]
    parts = read_parts(data_set)
    if not is_divided_by_class(parts):
        if len(parts) > 1:
            log.info("%s has no held-out classes: only its train images are used.", data_set)
        parts = [parts[0], {}, {}]
    pairs = zip(PARTS, parts, strict=True)
    return remove_shared_classes([create_image_set(data_set, *pair, size) for pair in pairs])


def load_target_splits(data_set: str, size: int) -> list[ImageSet]:
    """Returns the auxiliary, validation and novel sets of `data_set`, which may hold duplicates.

    A data set that is not divided by class is split by class index.
    """
    if data_set == ICONS:
        return [load_icon_set(split, size) for split in TARGET_SPLITS]
    parts = read_parts(data_set)
    if len(parts) == 1:
        parts = split_by_index(parts[0])
    elif not is_divided_by_class(parts):
        parts = split_by_index(merge_parts(parts))
    elif data_set in BENCHMARKS and BENCHMARKS[data_set].uses_dapn_splits:
        _, validation, test = parts
        parts = [validation, {}, test]
    pairs = zip(TARGET_SPLITS, parts, strict=True)
    return [create_image_set(data_set, *pair, size) for pair in pairs]


def load_auxiliary_list(path: Path, target: str, auxiliary: ImageSet) -> ImageSet:
    """Returns the images that the list file `path` names.

    The list may name any image of a benchmark `target`, and otherwise any image of `auxiliary`.
    """
    candidates = BENCHMARKS[target].read_contents() if target in BENCHMARKS else auxiliary.contents
    return ImageSet(auxiliary.name, select_listed_images(path, candidates), auxiliary.decode)


# Keeping the splits disjoint


def normalize_class_name(name: str) -> str:
    """Returns the form in which names are compared: `Hot_Dog` and `hot dog` give `hot-dog`."""
    return get_class_key(name).casefold().replace("_", "-").replace(" ", "-")


def get_source_classes(source_sets: Sequence[ImageSet]) -> dict[str, list[str]]:
    """Returns the class names of the three `source_sets`, by split name."""
    pairs = zip(SOURCE_SPLITS, source_sets, strict=True)
    return {split: images.classes for split, images in pairs}


def get_excluded_classes(target: str, source_classes: Mapping[str, list[str]]) -> list[str]:
    """Returns the class names that `target` must not use, given `source_classes` by split name."""
    benchmark = BENCHMARKS.get(target)
    is_dapn_target = benchmark.uses_dapn_splits if benchmark else Path(target).name in DAPN_LISTS
    # DAPN's targets are the source's held-out classes in another style.
    splits = ["source"] if is_dapn_target else SOURCE_SPLITS
    excluded = {name for split in splits for name in source_classes.get(split, [])}
    aliases = benchmark.class_aliases if benchmark else {}
    aliased = [name for name, others in aliases.items() if excluded.intersection(others.split())]
    return [*excluded, *aliased]


def remove_shared_classes(
    image_sets: Sequence[ImageSet], excluded_classes: Iterable[str] = ()
) -> list[ImageSet]:
    """Returns `image_sets` without `excluded_classes` or the classes of an earlier set.

    The removed classes are logged.
    """
    used_names = set(map(normalize_class_name, excluded_classes))
    disjoint_sets = []
    for images in image_sets:
        shared = [name for name in images.classes if normalize_class_name(name) in used_names]
        if shared:
            log.warning(
                "Left out of %s, as another split has them: %s", images.name, ", ".join(shared)
            )
            images = images.select_classes([name for name in images.classes if name not in shared])
        used_names.update(map(normalize_class_name, images.classes))
        disjoint_sets.append(images)
    return disjoint_sets


def add_to_index(index: DuplicateIndex, data_set: str, image_sets: Sequence[ImageSet]) -> None:
    """Adds `image_sets`, which are splits of `data_set`, to `index`. No benchmark is decoded."""
    for images in image_sets:
        if data_set == ICONS:  # they have no files of their own
            index.filter_by_pixels(images)
        elif data_set not in BENCHMARKS:
            index.filter_images(images)
        elif BENCHMARKS[data_set].decode is decode_files:  # a pencil set shows other pixels
            index.add_files(images)


def filter_without_decoding(
    index: DuplicateIndex, data_set: str, images: ImageSet
) -> tuple[ImageSet, list[Duplicate]]:
    """Returns `images` without the copies that show without decoding its files, and the copies."""
    if data_set == ICONS:
        return index.filter_by_pixels(images)
    return index.filter_by_bytes(images)


def remove_duplicates(index: DuplicateIndex, image_sets: Sequence[ImageSet]) -> list[ImageSet]:
    """Returns `image_sets` without copies of earlier images or of those in `index`.

    The sets are added to `index`, and the number of dropped images is logged.
    """
    unique_sets = []
    for images in image_sets:
        unique_images, duplicates = index.filter_images(images)
        if duplicates:
            log.warning(
                "Duplicate images dropped from %s: %s", images.name, format_duplicates(duplicates)
            )
        unique_sets.append(unique_images)
    return unique_sets

"""The images on which a run may be tested."""

import logging
from collections.abc import Collection
from pathlib import Path

from cdfsl_core.data.benchmarks.layouts import split_by_index
from cdfsl_core.data.duplicates import DuplicateIndex, format_duplicates, list_file_sizes
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.data.splits import (
    TARGET_SPLITS,
    add_to_index,
    create_image_set,
    filter_without_decoding,
    get_excluded_classes,
    is_divided_by_class,
    is_published,
    load_source_splits,
    load_target_splits,
    merge_parts,
    normalize_class_name,
    read_parts,
    remove_duplicates,
    remove_shared_classes,
    resolve_data_set,
)
from cdfsl_core.errors import InputError, make_unknown_name_error
from cdfsl_core.runs.config import RunConfig

log = logging.getLogger(__name__)

EVALUATION_SPLITS = ("novel", "validation", "source")
TRAINING_SPLITS = ("source", "auxiliary")


def held_out(recipe: RunConfig, split: str = "novel", target: str | Path | None = None) -> ImageSet:
    """Returns the images to test a run on, without the classes and images that it trained on.

    Args:
        recipe: The run's configuration.
        split: "novel" or "validation" for classes of `target`, or "source" for the test classes
            of the run's source.
        target: "icons", a benchmark's name, a directory or a list file. Default: the run's target.

    Returns:
        That split of a target with fixed splits, such as a benchmark or the run's own target.
        Of any other target, "novel" is every class that the run has not trained on.

    Raises:
        InputError: If `split` is unknown, the data set is missing, or no class is left to test on.
    """
    images, _ = load_held_out_set(recipe, split, target)
    return images


def load_held_out_set(
    recipe: RunConfig, split: str, target: str | Path | None
) -> tuple[ImageSet, int]:
    """Returns the set that `held_out` describes, and the number of duplicates dropped from it."""
    if split not in EVALUATION_SPLITS:
        raise make_unknown_name_error("split", split, EVALUATION_SPLITS)
    if split == "validation" and recipe.is_selected_by_validation:
        log.warning("Validation classes selected a run's weights, so its score there is biased.")
    index = DuplicateIndex()
    if split == "source":
        if "source" not in recipe.origin:
            raise InputError(f"{recipe.title} has no source to score. Choose another --split.")
        data_set = resolve_data_set(recipe.origin["source"])
        images = load_source_test_set(recipe, data_set, index)
    else:
        data_set = resolve_data_set(target or recipe.origin["target"])
        if has_fixed_splits(recipe, data_set):
            images = load_fixed_split(recipe, split, data_set, index)
        else:
            images = load_unseen_classes(recipe, split, data_set, index)

    if is_published(data_set):
        _, duplicates = filter_without_decoding(index, data_set, images)
        if duplicates:
            summary = format_duplicates(duplicates)
            log.warning("Duplicate images kept in %s, as published: %s", images.name, summary)
        unique_images = images
    else:
        (unique_images,) = remove_duplicates(index, [images])
    if not unique_images.classes:
        raise InputError(
            f"{data_set} has no {split} classes that the run has not trained on. "
            "Choose another --target or --split."
        )
    return unique_images, len(images) - len(unique_images)


# Each of the next three functions also fills `index` with the images that its result must not have.


def load_source_test_set(recipe: RunConfig, source: str, index: DuplicateIndex) -> ImageSet:
    """Returns the test classes of `source`, or raises InputError if it has none."""
    *earlier_sets, images = load_source_splits(source, recipe.settings.images.stored_size)
    if not images.classes:
        raise InputError(
            f"The source {source} has no test classes. Divide its classes between train and test "
            "directories and train again, or choose another --split."
        )
    # As in `load_splits`, a source gives up shared images only to a published target.
    if not is_published(source) and is_published(recipe.origin["target"]):
        add_run_images(index, recipe, "target")
    add_to_index(index, source, earlier_sets)
    return remove_shared_classes([images], get_trained_classes(recipe, "source"))[0]


def load_fixed_split(recipe: RunConfig, split: str, target: str, index: DuplicateIndex) -> ImageSet:
    """Returns the `split` of `target` that `load_splits` gives, less what `recipe` trained on."""
    target_sets = load_target_splits(target, recipe.settings.images.stored_size)
    target_sets = target_sets[: TARGET_SPLITS.index(split) + 1]
    excluded_classes = get_excluded_classes(target, recipe.classes)
    *earlier_sets, images = remove_shared_classes(target_sets, excluded_classes)
    if not is_published(target):
        add_run_images(index, recipe, "source")
    add_to_index(index, target, earlier_sets)
    # The run may have trained on another target's auxiliary classes, under these names or aliases.
    trained_classes = get_excluded_classes(target, {"source": get_trained_classes(recipe, split)})
    return remove_shared_classes([images], trained_classes)[0]


def load_unseen_classes(
    recipe: RunConfig, split: str, target: str, index: DuplicateIndex
) -> ImageSet:
    """Returns the classes of `target` that `recipe` has not trained on.

    If `split` is "novel", these are all such classes, with their images from every part.
    If it is "validation", they are those of the val part, or else those of the split by index.
    """
    parts = read_parts(target)
    contents = merge_parts(parts)
    if split == "validation":
        has_validation_part = len(parts) > 1 and parts[1]
        contents = parts[1] if has_validation_part else split_by_index(contents)[1]
        log.warning(
            "%s is not this run's target, so --split novel also scores these validation classes. "
            "If you choose settings on them, report the score on other data.",
            target,
        )
    split_name = "all unseen classes" if split == "novel" else split
    images = create_image_set(target, split_name, contents, recipe.settings.images.stored_size)
    add_run_images(index, recipe, "source", recipe.classes.get("source", []))
    trained_classes = get_trained_classes(recipe, split)
    if "auxiliary" in recipe.classes or recipe.is_selected_by_validation:
        add_run_images(index, recipe, "target", trained_classes)
    return remove_shared_classes([images], trained_classes)[0]


def get_trained_classes(recipe: RunConfig, scored_split: str) -> list[str]:
    """Returns the names of the classes that `recipe` or one of its earlier stages trained on.

    Validation classes that selected its weights count too, unless they are the `scored_split`.
    """
    splits = list(TRAINING_SPLITS)
    if recipe.is_selected_by_validation and scored_split != "validation":
        splits.append("validation")
    return [name for split in splits for name in recipe.classes.get(split, [])]


def add_run_images(
    index: DuplicateIndex, recipe: RunConfig, domain: str, classes: Collection[str] | None = None
) -> None:
    """Adds one of a run's data sets to `index`, if that data set can still be read.

    Args:
        index: Receives the images.
        recipe: The run's configuration.
        domain: "source" or "target".
        classes: The classes to add. Default: all.
    """
    if domain not in recipe.origin:  # a frozen timm model has no source
        return
    data_set = recipe.origin[domain]
    load_sets = load_source_splits if domain == "source" else load_target_splits
    try:
        image_sets = load_sets(data_set, recipe.settings.images.stored_size)
        if classes is not None:
            image_sets = [
                images.select_classes([name for name in images.classes if name in classes])
                for images in image_sets
            ]
        add_to_index(index, data_set, image_sets)
    except InputError, OSError:
        log.info("Not checked for copies of the images of %s, which cannot be read.", data_set)


# Which targets keep their splits


def has_fixed_splits(recipe: RunConfig, target: str) -> bool:
    """Returns whether the run `recipe` is tested on a split of `target`, not on all its classes."""
    if is_published(target):
        return True
    if Path(target).is_file() and is_divided_by_class(read_parts(target)):
        return True  # a family of lists, the form in which benchmarks are published
    if "target" not in recipe.origin:
        # An official checkpoint does not name its target. Only a backbone has trained on none.
        return recipe.method != "resnet10"
    return is_training_target(recipe, target)


def is_training_target(recipe: RunConfig, target: str) -> bool:
    """Returns whether `target` is the target of `recipe`, at its first path, copied or moved."""
    origin = recipe.origin["target"]
    if is_published(origin):
        return False
    target_sets = load_matching_splits(recipe, target)
    if target_sets is None:
        return False
    if target == origin:
        return True
    origin_sets = load_matching_splits(recipe, origin)
    if origin_sets is not None:  # a copy has files of the same sizes
        return list(map(list_file_sizes, origin_sets)) == list(map(list_file_sizes, target_sets))
    # The original is gone, so only the recorded class names, or else its name, identify it.
    has_recorded_classes = any(split in recipe.classes for split in TARGET_SPLITS)
    return has_recorded_classes or Path(target).name == Path(origin).name


def load_matching_splits(recipe: RunConfig, target: str) -> list[ImageSet] | None:
    """Returns the splits of `target` if each has the classes that `recipe` records, else None."""
    try:
        target_sets = load_target_splits(target, recipe.settings.images.stored_size)
    except InputError, OSError:
        return None
    for split, images in zip(TARGET_SPLITS, target_sets, strict=True):
        recorded_classes = set(map(normalize_class_name, recipe.classes.get(split, [])))
        if not recorded_classes.issubset(map(normalize_class_name, images.classes)):
            return None
    return target_sets

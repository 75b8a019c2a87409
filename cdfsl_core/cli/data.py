"""The `cdfsl data` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cdfsl_core.errors import make_unknown_name_error
from cdfsl_core.utils.storage import get_data_directory
lazy from cdfsl_core.data import splits
lazy from cdfsl_core.data.benchmarks import download
lazy from cdfsl_core.data.benchmarks.registry import BENCHMARKS
lazy from cdfsl_core.data.duplicates import Duplicate, DuplicateIndex, format_duplicates
lazy from cdfsl_core.data.sets import ImageSet

DATA_HELP = "'icons', a data set's name, a directory of class directories or a list of images."
SOURCE_TITLES = ("source train", "source val", "source test")
IMAGE_SIZE = 32  # `describe` decodes only the icons, which have this size

app = typer.Typer(help="List, fetch and describe data sets.", no_args_is_help=True)


@app.command("list")
def list_data_sets() -> None:
    """Show the named data sets, and which of them are present."""
    print(f"In {get_data_directory()} (CDFSL_DATA):")
    print(f"{'name':24}{'classes':13}state")
    for name, benchmark in BENCHMARKS.items():
        if benchmark.find_layout() is not None:
            state = "present"
        elif benchmark.urls:
            state = "missing: can be downloaded"
        else:
            state = "missing: fetch it by hand"
        if benchmark.caveat:
            state += f" ({benchmark.caveat})"
        class_counts = "/".join(map(str, benchmark.class_counts))
        print(f"{name:24}{class_counts:13}{state}")


@app.command("get")
def download_data_set(
    name: Annotated[str, Argument(help="See: cdfsl data list")],
    archive: Annotated[
        list[Path] | None, Option(help="A file fetched by hand, to use instead. Repeatable.")
    ] = None,
) -> None:
    """Download a data set, check it and unpack it under CDFSL_DATA."""
    if name not in BENCHMARKS:
        raise make_unknown_name_error("data set", name, BENCHMARKS)
    download.download_benchmark(BENCHMARKS[name], [path.expanduser() for path in archive or []])


@app.command("describe")
def describe_data_set(
    data: Annotated[str, Argument(help=DATA_HELP)],
    source: Annotated[str, Option(help="The source to check it against.")] = "icons",
    names: Annotated[bool, Option("--names", help="Also name every class.")] = False,
) -> None:
    """Count each split's classes, images and duplicate files, and name classes of the source."""
    data = splits.resolve_data_set(data)
    source = splits.resolve_data_set(source)
    source_sets = splits.load_source_splits(data, IMAGE_SIZE)
    target_sets = splits.load_target_splits(data, IMAGE_SIZE)
    source_sets, source_duplicates = filter_duplicates(data, source_sets)
    target_sets, target_duplicates = filter_duplicates(data, target_sets)

    print(data)
    print(f"{'split':14}{'classes':>8}{'images':>10}  per class")
    titles = [*SOURCE_TITLES, *splits.TARGET_SPLITS]
    for title, images in zip(titles, [*source_sets, *target_sets], strict=True):
        size_range = f"{images.sizes.min()}-{images.sizes.max()}" if images.classes else "-"
        print(f"{title:14}{len(images.classes):8,}{len(images):10,}  {size_range}")
        if names and images.classes:
            print("  " + ", ".join(images.classes))

    print(f"Duplicate images, {'kept as published' if splits.is_published(data) else 'dropped'}:")
    print(f"  as a source: {format_duplicates(source_duplicates)}")
    print(f"  as a target: {format_duplicates(target_duplicates)}")
    print_shared_classes(source, data, target_sets)


def filter_duplicates(
    data_set: str, image_sets: list[ImageSet]
) -> tuple[list[ImageSet], list[Duplicate]]:
    """Finds the duplicate files in `image_sets`, the splits of `data_set`, without decoding them.

    Returns:
        The sets, without the duplicates unless `data_set` is published, and the duplicates.
    """
    index = DuplicateIndex()
    unique_sets = []
    duplicates = []
    for images in image_sets:
        unique_images, set_duplicates = splits.filter_without_decoding(index, data_set, images)
        unique_sets.append(unique_images)
        duplicates += set_duplicates
    return image_sets if splits.is_published(data_set) else unique_sets, duplicates


def print_shared_classes(source: str, target: str, target_sets: list[ImageSet]) -> None:
    """Prints the classes of `target_sets`, the splits of `target`, that `source` also has."""
    source_classes = splits.get_source_classes(splits.load_source_splits(source, IMAGE_SIZE))
    excluded_classes = splits.get_excluded_classes(target, source_classes)
    excluded_names = set(map(splits.normalize_class_name, excluded_classes))
    print(f"Classes that the source {source} also has, and that a target leaves out:")
    for split, images in zip(splits.TARGET_SPLITS, target_sets, strict=True):
        shared = [c for c in images.classes if splits.normalize_class_name(c) in excluded_names]
        print(f"  {split}: {', '.join(shared) or 'none'}")

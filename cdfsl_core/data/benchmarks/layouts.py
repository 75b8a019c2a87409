"""Readers for the named data sets' directory layouts, and the papers' class splits."""

import logging
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

from scipy.io import loadmat

from cdfsl_core.data.directories import PARTS, Contents, list_subdirectories, scan_class_directories
from cdfsl_core.data.list_files import read_entries
from cdfsl_core.data.lists import read_family
from cdfsl_core.data.sets import subsample_names
from cdfsl_core.errors import InputError
from cdfsl_core.utils.storage import SHIPPED_DIRECTORY

log = logging.getLogger(__name__)
Reader = Callable[[Path], Contents]
Splitter = Callable[[Contents], list[Contents]]  # into train, val and test
MINI_IMAGENET_CLASS_SIZE = 600
PLANTAE_CLASS_SIZE = 600


def read_mat(path: Path, key: str) -> Any:
    """The variable `key` in the MATLAB file `path`."""
    try:
        return loadmat(path, squeeze_me=True)[key]
    except Exception as error:  # SciPy raises many exception types on a damaged file
        raise InputError(f"Cannot read '{key}' from {path} ({error}). Restore the file.") from None


def require_image(path: Path) -> str:
    """`path` as a string. Raises `InputError` if the file is missing."""
    if not path.is_file():
        raise InputError(f"The image {path} is missing. Unpack its data set again.")
    return str(path)


def read_cars(image_directory: Path) -> Contents:
    """Stanford Cars in class-number order, from `image_directory` and the devkit beside it."""
    root = image_directory.parent
    devkits = [root / "devkit", root, *root.glob("*/devkit")]
    devkit = next((path for path in devkits if (path / "cars_meta.mat").exists()), devkits[0])
    names = read_mat(devkit / "cars_meta.mat", "class_names")
    files = defaultdict(list)
    for *_, label, file_name in read_mat(devkit / "cars_train_annos.mat", "annotations"):
        files[label].append(require_image(image_directory / file_name))
    return {str(names[label - 1]): sorted(files[label]) for label in sorted(files)}


def read_flowers(image_directory: Path) -> Contents:
    """Flowers-102 from `image_directory` and the labels beside it. Class names are numbers."""
    files = defaultdict(list)
    labels = read_mat(image_directory.parent / "imagelabels.mat", "labels")
    for number, label in enumerate(labels, 1):
        files[f"{label:03}"].append(require_image(image_directory / f"image_{number:05}.jpg"))
    return dict(sorted(files.items()))


def read_sketches(directory: Path) -> Contents:
    """TU-Berlin from `directory`. "bear (animal)" becomes "bear_animal", as in other copies."""
    contents = {
        re.sub("[()]", "", name).replace(" ", "_"): files
        for name, files in scan_class_directories(directory).items()
    }
    return dict(sorted(contents.items()))


def read_imagenet(train_directory: Path, name: str) -> Contents:
    """The classes of the data set `name` from an ImageNet directory.

    Each class is read from `train_directory`, or else from `val` or `test` beside it. Other classes
    are ignored, and so are ImageNet's own flat `val` and `test` directories.
    """
    remaining = set(chain(*load_published_classes(name).values()))
    contents: Contents = {}
    for directory in (train_directory.with_name(part) for part in PARTS):
        if remaining and directory.is_dir():
            present = [path for path in list_subdirectories(directory) if path.name in remaining]
            contents |= scan_class_directories(directory, present)
            remaining -= contents.keys()
    return contents


def read_mini_imagenet(train_directory: Path) -> Contents:
    """mini-ImageNet from `train_directory`, reduced to 600 images a class if it is ImageNet's.

    Ravi's CSV files select the images if they are beside it. Otherwise they are a fixed sample.
    """
    contents = read_imagenet(train_directory, "mini-imagenet")
    oversized = [name for name, files in contents.items() if len(files) > MINI_IMAGENET_CLASS_SIZE]
    csv_paths = [train_directory.with_name(f"{part}.csv") for part in PARTS]
    if oversized and all(map(Path.is_file, csv_paths)):
        listed_names = defaultdict(set)
        for entry in chain(*map(read_entries, csv_paths)):
            listed_names[entry.name].add(entry.path.stem)
        for name in oversized:
            contents[name] = select_ravi_images(name, contents[name], listed_names[name])
    elif oversized:
        log.warning(
            "Sampling %d fixed images per class of %s. For mini-ImageNet's own images, put "
            "Ravi's train.csv, val.csv and test.csv beside that directory.",
            MINI_IMAGENET_CLASS_SIZE,
            train_directory,
        )
        for name in oversized:
            contents[name] = subsample_names(contents[name], MINI_IMAGENET_CLASS_SIZE)
    return contents


def select_ravi_images(wordnet_id: str, files: list[str], listed_stems: set[str]) -> list[str]:
    """The ImageNet `files` of the class `wordnet_id` that Ravi's `listed_stems` denote.

    "n0153282900000005" is the fifth of the files n01532829_<number>.JPEG, in order of <number>.
    """
    ordered = sorted(files, key=lambda file: (len(file), file))  # the numbers have no leading zeros
    file_by_stem = {f"{wordnet_id}{rank:08}": file for rank, file in enumerate(ordered, 1)}
    if not listed_stems or not file_by_stem.keys() >= listed_stems:
        raise InputError(
            f"The CSV files do not match the {len(files)} images in {Path(files[0]).parent}. "
            "Use Ravi's files with all of ImageNet's training images, or remove the CSV files."
        )
    return [file_by_stem[stem] for stem in sorted(listed_stems)]


def read_ravi_lists(train_csv_path: Path) -> Contents:
    """The classes of `train_csv_path` and of the two CSV files beside it."""
    return {name: files for part in read_family(train_csv_path) for name, files in part.items()}


def split_by_index(contents: Contents) -> list[Contents]:
    """ME-D2N's split of `contents`: even class indices train, 1 mod 4 validate, 3 mod 4 test."""
    classes = list(contents.items())
    return [dict(classes[0::2]), dict(classes[1::4]), dict(classes[3::4])]


def load_published_classes(name: str) -> dict[str, list[str]]:
    """The class names in each published split of the data set `name`."""
    splits = tomllib.loads((SHIPPED_DIRECTORY / "class_splits.toml").read_text("utf-8"))[name]
    return {part: class_names.split() for part, class_names in splits.items()}


def split_as_published(contents: Contents, name: str) -> list[Contents]:
    """Splits `contents` by the class lists of the data set `name`, or by names like "val-007"."""
    return [
        {
            class_name: contents[class_name]
            for class_name in sorted(contents)
            if class_name in class_names or class_name.startswith(f"{part}-")
        }
        for part, class_names in load_published_classes(name).items()
    ]


def split_plantae(contents: Contents) -> list[Contents]:
    """Splits the 200 largest classes of `contents`, each reduced to a fixed sample of 600 images.

    The authors ordered the classes by size and broke ties in an unknown way. So the 99 classes of
    their auxiliary list keep their indices (0, 2, ... 196), and the other 101 fill the gaps.
    """
    listed = [name for name in load_published_classes("plantae")["train"] if name in contents]
    unlisted = [name for name in contents if name not in listed]
    largest = sorted(unlisted, key=lambda name: len(contents[name]))[-101:]
    interleaved = chain(*zip(listed, largest, strict=False), largest[99:])
    return split_by_index(
        {name: subsample_names(contents[name], PLANTAE_CLASS_SIZE) for name in interleaved}
    )

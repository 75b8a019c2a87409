"""List files as data sets, and as a selection from a data set's images."""

import filecmp
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from cdfsl_core.data.class_names import get_class_key
from cdfsl_core.data.directories import Contents, list_subdirectories, validate_single_label
from cdfsl_core.data.list_files import Entry, parse_path, read_entries
from cdfsl_core.data.list_paths import resolve_entries
from cdfsl_core.data.sets import normalize_nfc
from cdfsl_core.errors import InputError

DAPN_LISTS = ("val_new_domain.txt", "", "test_new_domain_fsl.txt")  # no validation classes
FAMILIES = [  # lists in one directory, one for each split
    ("base.json", "val.json", "novel.json"),
    ("train.csv", "val.csv", "test.csv"),
    ("train.txt", "val.txt", "test.txt"),
    DAPN_LISTS,
]
AUXILIARY_REMEDY = "Give a list that was made for this target, or leave out --auxiliary."


def find_list_file(directory: Path) -> Path | None:
    """The first list in `directory`, if it has one complete family and no class directories."""
    complete_families = [
        family
        for family in FAMILIES
        if all((directory / name).is_file() for name in family if name)
    ]
    if len(complete_families) == 1 and len(list_subdirectories(directory)) <= 1:
        return directory / complete_families[0][0]
    return None


def read_family(path: Path) -> list[Contents]:
    """The three splits of the family that the list `path` is in. Any other list is one split."""
    names = next((family for family in FAMILIES if path.name in family), [path.name])
    files = [path.parent / name for name in names]
    return [read_list(file) if file.is_file() else {} for file in files]


def read_list(path: Path) -> Contents:
    """The classes of the list file `path` in the order of their labels, with their local files.

    Raises:
        InputError: The list is malformed, a file is missing, or a file has two labels.
    """
    entries = read_entries(path)
    files_by_label = defaultdict(set)
    for entry, file in zip(entries, resolve_entries(path, entries), strict=True):
        files_by_label[entry.label].add(str(file))
    names = get_class_names(entries)
    contents = {names[label]: sorted(files_by_label[label]) for label in sorted(files_by_label)}
    validate_single_label(contents, path)
    return contents


def get_class_names(entries: list[Entry]) -> dict[int | str, str]:
    """A distinct name for each label: the listed name, else its directory's, else its number."""
    listed_names = {entry.label: entry.name for entry in entries}
    directory_names = {entry.label: entry.path.parent.name for entry in entries}
    for names in (listed_names, directory_names):
        if len(set(map(get_class_key, names.values())) - {""}) == len(names):
            return names
    return {label: f"{name} {label}".strip() for label, name in directory_names.items()}


def select_listed_images(path: Path, among: Mapping[str, Sequence[str]]) -> Contents:
    """Selects the images that a list names from a data set.

    A file matches by its stem and its last directories, so a re-encoded or moved copy matches too.

    Args:
        path: The list file.
        among: The data set's image files by class.

    Returns:
        The listed files, in the classes and the order of `among`.

    Raises:
        InputError: An entry does not match exactly one file, or the two disagree on the classes.
    """
    candidates_by_stem = defaultdict(list)
    for class_name, files in among.items():
        for file in files:
            candidates_by_stem[normalize_path(file).stem].append((class_name, file))
    selected: Contents = defaultdict(list)
    label_pairs = set()  # (label in the list, class name in the data set)
    for entry in read_entries(path):
        candidates = candidates_by_stem[normalize_path(str(entry.path)).stem]
        class_name, file = find_best_match(path, entry, candidates)
        selected[class_name].append(file)
        label_pairs.add((entry.label, class_name))
    labels = {label for label, _ in label_pairs}
    if not len(labels) == len(selected) == len(label_pairs):  # the mapping must be one-to-one
        raise InputError(
            f"{path} sorts its images into other classes than the target does. {AUXILIARY_REMEDY}"
        )
    return {
        class_name: [file for file in files if file in selected[class_name]]
        for class_name, files in among.items()
        if class_name in selected
    }


def find_best_match(
    list_path: Path, entry: Entry, candidates: list[tuple[str, str]]
) -> tuple[str, str]:
    """The one (class name, file) of `candidates` that `entry` of the list `list_path` denotes."""
    listed_file = list_path.parent / entry.path
    if listed_file.is_file():  # then only this file matches, or a copy of it
        candidates = [pair for pair in candidates if filecmp.cmp(listed_file, pair[1], False)]
    listed = normalize_path(str(entry.path))
    scores = {pair: score_match(listed, normalize_path(pair[1])) for pair in candidates}
    min_score = (1 if listed.parent.name else 0, False)
    best_score = max([min_score, *scores.values()])
    matches = [pair for pair, score in scores.items() if score == best_score]
    if len(matches) != 1:
        raise InputError(
            f"{list_path} lists {entry.path}, and the target has {len(matches)} such auxiliary "
            f"images. {AUXILIARY_REMEDY}"
        )
    return matches[0]


def normalize_path(text: str) -> PurePosixPath:
    """The path in `text`, with separators and Unicode form normalised for comparison."""
    return parse_path(normalize_nfc(text))


def score_match(first: PurePosixPath, second: PurePosixPath) -> tuple[int, bool]:
    """How many trailing directories two paths share, and whether their extensions are equal."""
    shared_count = 0
    for first_name, second_name in zip(first.parts[-2::-1], second.parts[-2::-1], strict=False):
        if first_name != second_name:
            break
        shared_count += 1
    return shared_count, first.suffix == second.suffix

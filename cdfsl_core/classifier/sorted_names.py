"""Names for sorted directories and files that stay distinct on Linux, macOS and Windows."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator
from itertools import count
from pathlib import Path

from cdfsl_core.data.directories import UNLABELLED_DIRECTORY_NAME, is_hidden_path
from cdfsl_core.data.sets import normalize_nfc

MAX_NAME_BYTES = 200  # most file systems allow 255, which leaves room for a suffix
MAX_EXTENSION_LENGTH = 8
# Characters that some file system forbids, and dots and spaces at the ends, which hide a
# directory or which Windows drops.
FORBIDDEN_CHARACTERS = re.compile(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]|\A[. ]|[. ]\Z')
WINDOWS_DEVICE_NAME = re.compile(
    r"(?i)(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[\d¹²³]) *(\.|\Z)"
)


def fold_name(name: str) -> str:
    """Returns a string that is equal for names that a case-insensitive file system confuses."""
    return normalize_nfc(name.upper().casefold())


def truncate_name(name: str) -> str:
    """Returns the start of `name`, in whole characters, that fits in `MAX_NAME_BYTES`."""
    name = name[:MAX_NAME_BYTES]
    while len(os.fsencode(name)) > MAX_NAME_BYTES:
        name = name[:-1]
    return name


def iterate_suffixes(content: bytes) -> Iterator[str]:
    """Yields "-" with a short hash of `content`, and then that with "-2", "-3" and so on."""
    suffix = f"-{hashlib.sha256(content).hexdigest()[:8]}"
    yield suffix
    yield from (f"{suffix}-{number}" for number in count(2))


def iterate_names(name: str, content: bytes) -> Iterator[str]:
    """Yields the names that a copy of the file `name` with `content` may have, the best first."""
    yield name
    stem, extension = os.path.splitext(name)
    if len(extension) > MAX_EXTENSION_LENGTH:
        stem, extension = name, ""
    for suffix in iterate_suffixes(content):
        yield truncate_name(stem) + suffix + extension


def sanitize_label(label: str) -> str:
    """Returns a portable, visible directory name that resembles `label`."""
    name = truncate_name(FORBIDDEN_CHARACTERS.sub("_", normalize_nfc(label)))
    if not name or WINDOWS_DEVICE_NAME.match(name) or is_hidden_path(Path(name)):
        return f"_{name}"
    return name


def iterate_directory_names(label: str, existing_names: Collection[str]) -> Iterator[str]:
    """Yields the names that the directory of `label` may have, the best first.

    A label whose suffixed name is among `existing_names` keeps it.
    """
    name = sanitize_label(label)
    suffixes = iterate_suffixes(label.encode(errors="surrogatepass"))
    suffixed_name = name + next(suffixes)
    if name == normalize_nfc(label) and suffixed_name not in existing_names:
        yield name
    yield suffixed_name
    yield from (name + suffix for suffix in suffixes)


def assign_directory_names(
    labels: Collection[str | None], output_directory: Path
) -> dict[str | None, str]:
    """Chooses a distinct directory for each label, and the same one in every later run.

    Args:
        labels: The distinct labels. None stands for unlabelled images.
        output_directory: The existing parent, whose class directories are reused.

    Returns:
        The directory name of each label and of None.
    """
    entries = list(output_directory.iterdir())
    occupied = {fold_name(path.name) for path in entries}
    # A link may lead anywhere, such as into the supports.
    reusable = {normalize_nfc(p.name): p.name for p in entries if p.is_dir() and not p.is_symlink()}
    names: dict[str | None, str] = {None: UNLABELLED_DIRECTORY_NAME}
    assigned = {fold_name(UNLABELLED_DIRECTORY_NAME)}
    text_labels = [label for label in labels if label is not None]
    # Labels that are valid names go first, so that no other label's suffix takes their name.
    for label in sorted(text_labels, key=lambda label: (sanitize_label(label) != label, label)):
        for name in iterate_directory_names(label, reusable):
            key = fold_name(name)
            if key not in assigned and (name in reusable or key not in occupied):
                names[label] = reusable.get(name, name)
                assigned.add(key)
                break
    return names

"""Writing the review page: one HTML file with its data, thumbnails, style and script."""

import base64
import hashlib
import io
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from cdfsl_core.data.images import load_thumbnail
from cdfsl_core.errors import InputError
from cdfsl_core.utils.escaping import FORMULA_PREFIXES
from cdfsl_core.utils.output_paths import check_writable_directory
from cdfsl_core.utils.progress import tqdm
from cdfsl_core.utils.storage import atomic_write

SIGNATURE = b"<!doctype html>\n<!-- cdfsl review page -->\n"  # how `page.html` starts
LARGE_THUMBNAIL_COUNT = 1000  # the most doubtful queries, which are the ones that get inspected
LARGE_THUMBNAIL_SIZE = 256
SMALL_THUMBNAIL_SIZE = 128
THUMBNAIL_QUALITY = 60
MAX_THREAD_COUNT = 8  # each thread may hold one full-size image


@dataclass(frozen=True)
class ReviewRow:
    """The prediction for one query.

    Attributes:
        path: The query's file.
        label: The predicted label, or None if the query was rejected.
        confidence: The probability of the most probable class.
        alternatives: The labels to offer, most probable first. They may include `label`.
        is_unfamiliar: Whether the query is unlike every class.
        nearest_path: The most similar support of the most probable class. It need not exist.
    """

    path: Path
    label: str | None
    confidence: float
    alternatives: tuple[str, ...]
    is_unfamiliar: bool
    nearest_path: Path | None


def check_report_path(path: Path) -> None:
    """Raises `InputError` unless `path` is a writable HTML path: new, empty or an earlier page."""
    path = path.expanduser()
    if path.exists() and not is_replaceable(path):
        raise InputError(f"{path} exists and is not a review page. Give another file name.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A browser would not open {path}. Give a name that ends in .html.")
    check_writable_directory(path.resolve().parent)


def is_replaceable(path: Path) -> bool:
    """Whether the existing `path` is an empty file, or one that `write_report` wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) in (SIGNATURE, b"")


def write_report(path: Path, rows: Sequence[ReviewRow], class_names: Sequence[str]) -> None:
    """Writes the review page atomically. An unreadable image gets a placeholder.

    Args:
        path: The HTML file.
        rows: The predictions, in any order.
        class_names: Every label of the classifier.

    Raises:
        InputError: If `check_report_path` refuses `path`, or it cannot be written.
    """
    check_report_path(path)
    data = json.dumps(build_page_data(rows, class_names), separators=(",", ":"))
    resources = Path(__file__).parent
    page = Template((resources / "page.html").read_text("utf-8")).substitute(
        style=(resources / "page.css").read_text("utf-8"),
        script="".join((resources / name).read_text("utf-8") for name in ("sheet.js", "page.js")),
        data=data.replace("<", "\\u003c"),  # so that no name can close the <script> element
    )
    with atomic_write(path.expanduser().resolve()) as temporary_path:
        temporary_path.write_bytes(page.encode())


def build_page_data(rows: Sequence[ReviewRow], class_names: Sequence[str]) -> dict[str, Any]:
    """Returns what `page.js` reads: `rows` with the doubtful first, supports and `class_names`."""
    rows = list({row.path.absolute(): row for row in rows}.values())  # a query may be named twice
    rows.sort(key=lambda row: (row.label is not None, not row.is_unfamiliar, row.confidence))
    support_paths = list(dict.fromkeys(row.nearest_path for row in rows if row.nearest_path))
    support_indices = {path: index for index, path in enumerate(support_paths)}
    images = describe_images(
        [*support_paths, *(row.path for row in rows)],
        large_count=len(support_paths) + LARGE_THUMBNAIL_COUNT,
    )
    supports, queries = images[: len(support_paths)], images[len(support_paths) :]

    classes = [str(name) for name in class_names]
    for query, row in zip(queries, rows, strict=True):
        # A decision is stored under this key. It applies to any page with the same image and
        # classes, but not to another image under a reused file name.
        identity = json.dumps([query["path"], get_file_size(row.path), sorted(classes)])
        query["key"] = hashlib.sha256(identity.encode()).hexdigest()[:16]
        query["label"] = None if row.label is None else str(row.label)
        query["confidence"] = round(float(row.confidence), 4)
        query["alternatives"] = [str(label) for label in row.alternatives]
        query["isUnfamiliar"] = bool(row.is_unfamiliar)
        query["supportIndex"] = support_indices[row.nearest_path] if row.nearest_path else None
    return {
        "classNames": classes,
        "formulaPrefixes": FORMULA_PREFIXES,
        "supports": supports,
        "queries": queries,
    }


def get_file_size(path: Path) -> int | None:
    """Returns the size of the file `path` in bytes, or None if it is missing."""
    return path.stat().st_size if path.is_file() else None


def describe_images(paths: Sequence[Path], large_count: int) -> list[dict[str, Any]]:
    """Returns `describe_image` of `paths`, with large thumbnails for the first `large_count`."""
    sizes = [
        LARGE_THUMBNAIL_SIZE if index < large_count else SMALL_THUMBNAIL_SIZE
        for index in range(len(paths))
    ]
    with ThreadPoolExecutor(min(MAX_THREAD_COUNT, os.cpu_count() or 1)) as pool:
        images = pool.map(describe_image, paths, sizes)
        return list(tqdm(images, "thumbnails", len(paths), leave=False, unit="image", delay=2))


def describe_image(path: Path, size: int) -> dict[str, Any]:
    """Returns the absolute `path`, its URL, and a base64 WebP thumbnail of `size` px or None."""
    path = path.absolute()  # the downloaded sheet must work from any directory
    description = {"path": str(path), "url": path.as_uri(), "thumbnail": None}
    try:
        thumbnail = load_thumbnail(path, size)
    except InputError:
        return description
    buffer = io.BytesIO()
    thumbnail.save(buffer, "WEBP", quality=THUMBNAIL_QUALITY, method=2)
    return description | {"thumbnail": base64.b64encode(buffer.getvalue()).decode()}

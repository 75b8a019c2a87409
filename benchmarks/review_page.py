"""Measures the review page of 10,000 queries: its size, and the time to write and to open it.

Usage: python benchmarks/review_page.py DIRECTORY...
"""

import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from cdfsl_core import list_images
from cdfsl_core.classifier.review import ReviewRow, write_report

QUERY_COUNT = 10_000
CLASS_COUNT = 100


def make_rows(paths: list[Path], class_names: list[str]) -> list[ReviewRow]:
    """Returns an arbitrary prediction for each of `paths`, whose first images act as supports."""
    rows = []
    for index, path in enumerate(paths):
        class_index = index % len(class_names)
        labels = tuple(class_names[class_index - rank] for rank in range(3))
        rows.append(
            ReviewRow(path, labels[0], index / len(paths), labels, False, paths[class_index])
        )
    return rows


def measure_open_seconds(report_path: Path) -> float:
    """Returns the time that Chromium takes to show the first image of `report_path`."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(report_path.as_uri())
        page.wait_for_selector("article img")
        return time.perf_counter() - start


def main() -> None:
    """Prints the measurements for the images in the directories on the command line."""
    paths = [Path(str(path)) for path in list_images(sys.argv[1:])[:QUERY_COUNT]]
    class_names = [f"class {index}" for index in range(CLASS_COUNT)]
    with TemporaryDirectory() as directory:
        report_path = Path(directory, "review.html")
        start = time.process_time()
        write_report(report_path, make_rows(paths, class_names), class_names)
        print(f"{len(paths)} queries written in {time.process_time() - start:.1f} s of CPU time")
        print(f"{report_path.stat().st_size / 1e6:.1f} MB")
        print(f"Opened in {measure_open_seconds(report_path):.1f} s")


if __name__ == "__main__":
    main()

"""Run notebooks from a fresh kernel and save their outputs. For maintainers.

    python scripts/run_notebooks.py NOTEBOOK...

Three kinds of output are removed: widgets, which need a kernel; the empty output of a finished
progress bar; and the output of a collapsed solution cell, which would reveal the solution.
"""

import sys
import time
from pathlib import Path

import nbformat
from nbclient import execute

WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
IGNORE_OUTPUT_TAG = "nbval-ignore-output"


def should_keep_output(output: nbformat.NotebookNode) -> bool:
    """Returns False if `output` is a widget or an empty display."""
    if "data" not in output:  # a stream or an error
        return True
    return bool(output.data) and WIDGET_MIME_TYPE not in output.data


def filter_outputs(cell: nbformat.NotebookNode) -> None:
    """Removes the outputs that are not saved from the code cell `cell`, in place."""
    cell.outputs = [output for output in cell.outputs if should_keep_output(output)]
    if cell.metadata.get("jupyter", {}).get("source_hidden"):
        cell.outputs = []
        cell.metadata.tags = sorted({*cell.metadata.get("tags", []), IGNORE_OUTPUT_TAG})


def run_notebook(path: Path) -> None:
    """Executes the notebook at `path` in its own directory, and overwrites it with the result."""
    notebook = nbformat.read(path, as_version=4)
    execute(notebook, str(path.parent), record_timing=False, coalesce_streams=True)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            filter_outputs(cell)
    nbformat.write(notebook, path)


def main(*paths: str) -> None:
    """Runs the notebooks at `paths`, and prints the duration of each."""
    for path in map(Path, paths):
        start_time = time.monotonic()
        run_notebook(path)
        print(f"{path.name}: {time.monotonic() - start_time:.0f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Writes figures/: each figure and table, and the README.md that indexes them."""

import csv
import shlex
from pathlib import Path

from matplotlib.figure import Figure

from cdfsl_core.data.splits import load_splits
from cdfsl_core.errors import InputError
from cdfsl_core.experiments.records import SHIPPED_RECORDS
from cdfsl_core.experiments.registry import EXPERIMENTS, ICON_EXPERIMENTS, get_experiment
from cdfsl_core.experiments.results import Results
from cdfsl_core.experiments.runner import run_experiments
from cdfsl_core.methods import Method
from cdfsl_core.plots.style import use_style
from cdfsl_core.reports import tables
from cdfsl_core.reports.items import ReportInputs, ReportItem
from cdfsl_core.reports.sections import (
    constructed,
    dapn,
    extensions,
    imagenet,
    me_d2n,
    overview,
    photographs,
)
from cdfsl_core.stages import Trainer
from cdfsl_core.utils.progress import tqdm
from cdfsl_core.utils.storage import atomic_write

SECTIONS = {
    "Overview": overview.generate_items,
    "ME-D2N": me_d2n.generate_items,
    "DAPN": dapn.generate_items,
    "Constructed tasks": constructed.generate_items,
    "Beyond the papers": extensions.generate_items,
    "Photographs": photographs.generate_items,
    "An ImageNet backbone": imagenet.generate_items,
}
INDEX_FILENAME = "README.md"
HEADING = "# Figures and tables of cdfsl\n"
INTRODUCTION = """
`cdfsl figures` (or `make figures`) generates this directory from the shipped records. The command
below each result measures it again.

Unless a caption says otherwise, a number is ours, in per cent, from 1,000 label-blind 5-way 5-shot
episodes. An accuracy is the mean over the seeds that its command names, and its 95% interval is
over episodes. A hollow marker is a single run. Published numbers have their own columns and panels,
and come from other data at a far larger scale.

The icons use the `tutorial` preset. `docs/results.md` gives the method, and
`cdfsl_core/shipped/icons/ATTRIBUTION.md` credits the icons' authors. The photographs use the
`laptop` preset. `docs/photographs.md` gives their method, and credits their data sets.
"""
MAX_INLINE_ROWS = 50  # a longer table is only linked
FORMAT_METADATA = {  # omit the fields that would differ between identical figures
    "png": {"Software": None},
    "pdf": {"CreationDate": None},
}


def save_figure(figure: Figure, stem: Path) -> None:
    """Saves `figure` as PNG and PDF, at the path `stem` with each suffix."""
    for file_format, metadata in FORMAT_METADATA.items():
        with atomic_write(stem.with_suffix(f".{file_format}")) as temporary_path:
            figure.savefig(temporary_path, format=file_format, dpi=150, metadata=metadata)


def save_table(table: tables.Table, path: Path) -> None:
    """Saves `table` as CSV at `path`."""
    with atomic_write(path) as temporary_path, temporary_path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(tables.format_cells(table))


def save_item(item: ReportItem, output_directory: Path) -> str:
    """Saves the files of `item` in `output_directory`, and returns its Markdown for the index."""
    paragraphs = [f"### {item.name}", item.caption]
    if item.figure:
        save_figure(item.figure, output_directory / item.name)
        paragraphs += [f"![{item.name}]({item.name}.png)", f"[PDF]({item.name}.pdf)"]
    if item.table:
        save_table(item.table, output_directory / f"{item.name}.csv")
        if not item.figure and len(item.table) <= MAX_INLINE_ROWS:
            markdown = tables.format_markdown(tables.apply_column_titles(item.table))
            paragraphs.append(markdown.rstrip())
        paragraphs.append(f"[CSV]({item.name}.csv)")
    if item.experiments:
        patterns = shlex.join(item.experiments.split())
        paragraphs.append(f"`cdfsl experiments --again --out runs {patterns}`")
    else:
        paragraphs.append("`cdfsl figures`")
    return "\n\n".join(paragraphs) + "\n"


def write_index(output_directory: Path, text: str) -> None:
    """Replaces the index of `output_directory` with `text`."""
    with atomic_write(output_directory / INDEX_FILENAME) as temporary_path:
        temporary_path.write_text(text)


def write_gallery(output_directory: Path, retrain: bool = False, device: str | None = None) -> None:
    """Writes every figure and table, and their index.

    Args:
        output_directory: A new or empty directory, or one that this function wrote before.
        retrain: Whether to first train and record the icons' experiments under `output_directory`,
            instead of using the shipped records. Repeating the call resumes the training.
        device: The device for the models. The default is chosen automatically.

    Raises:
        InputError: `output_directory` holds other files.
    """
    index_path = output_directory / INDEX_FILENAME
    marker = HEADING.strip().encode()
    is_gallery = index_path.is_file() and index_path.read_bytes().startswith(marker)
    if not is_gallery and any(output_directory.glob("[!.]*")):
        raise InputError(
            f"{output_directory} holds other files, which could be overwritten. "
            "Choose another --out directory."
        )
    data = load_splits(get_experiment("me-d2n").settings)
    stage_directory = output_directory / "runs" if retrain else None
    trainer = Trainer(data, device, stage_directory=stage_directory)
    if not is_gallery:
        write_index(output_directory, HEADING)  # so that an interrupted command can be repeated
    if retrain:
        run_experiments(ICON_EXPERIMENTS, output_directory, ignore_shipped=True, device=device)
    results = Results.load(output_directory / "records" if retrain else SHIPPED_RECORDS)

    def load_model(method: str) -> Method:
        return trainer.load_or_train(method, get_experiment(method).settings).model

    use_style()
    inputs = ReportInputs(results, data, load_model)
    parts = [HEADING + INTRODUCTION]
    for title, generate_items in tqdm(SECTIONS.items(), "figures", leave=False):
        parts.append(f"## {title}\n")
        parts += [save_item(item, output_directory) for item in generate_items(inputs)]
    unrecorded = [f"`{name}`" for name in EXPERIMENTS if name not in results.records]
    if unrecorded:
        parts.append("## Not recorded\n")
        parts.append(f"These experiments have no record: {', '.join(unrecorded)}.\n")
    write_index(output_directory, "\n".join(parts))

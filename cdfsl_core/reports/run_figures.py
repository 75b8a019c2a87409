"""The figures of one of the user's runs, for `cdfsl plot`."""

import logging
from pathlib import Path

import torch
from matplotlib.figure import Figure

from cdfsl_core.data.splits import load_splits
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation import analysis
from cdfsl_core.methods import Method
from cdfsl_core.methods.dapn import DAPN
from cdfsl_core.methods.me_d2n import MeD2N
from cdfsl_core.models.gate import TARGET
from cdfsl_core.plots.domains import plot_loss_weights, plot_tsne
from cdfsl_core.plots.me_d2n import plot_filter_counts, plot_gate_history
from cdfsl_core.plots.results import plot_curves, plot_validation_curve
from cdfsl_core.plots.style import add_title, temporary_style, wrap_label
from cdfsl_core.reports.gallery import FORMAT_METADATA, save_figure
from cdfsl_core.runs.checkpoints import History
from cdfsl_core.runs.run import Run, load_run
from cdfsl_core.utils.output_directory import replace_generated_files, validate_replaceable

log = logging.getLogger(__name__)
FIGURE_NAMES = ("curves", "validation", "loss_weights", "filter_counts", "gates", "tsne")
FILENAMES = [f"{name}.{suffix}" for name in FIGURE_NAMES for suffix in FORMAT_METADATA]
CURVE_TITLE_LENGTH = 26  # characters in a line


def select_curve_titles(history: History) -> dict[str, str]:
    """Returns a panel title for each metric in `history` that is a single number, by its key."""
    return {
        key: wrap_label(key, CURVE_TITLE_LENGTH)
        for row in history
        for key, value in row.items()
        if key not in ("step", "seconds") and isinstance(value, int | float)
    }


def plot_training(run: Run) -> dict[str, Figure]:
    """Returns the figures of `run` that need no images, by name."""
    model, history = run.model, run.history
    figures = {}
    if history:
        figures["curves"] = plot_curves(history, select_curve_titles(history))
    if run.validation_history:
        figures["validation"] = plot_validation_curve(run.validation_history)
    if isinstance(model, DAPN) and history and model.loss_names and model.settings.dapn.reweighting:
        figures["loss_weights"] = plot_loss_weights(history)
    if isinstance(model, MeD2N) and model.gates:
        figures["filter_counts"] = plot_filter_counts(analysis.count_filters(model))
        if history:
            figures["gates"] = plot_gate_history(history)
    return figures


def plot_domain_gap(run: Run, source: str | Path | None, target: str | Path | None) -> Figure:
    """Plots the t-SNE of `run`'s features of `source` and `target`, by default its own data."""
    origin = run.recipe.origin
    data = load_splits(run.recipe.settings, source or origin["source"], target or origin["target"])
    pair = analysis.select_domain_pair(data)
    panels = {
        title: analysis.compute_tsne(*features, pair[TARGET].labels)
        for title, features in analysis.extract_domain_features(run.model, pair).items()
    }
    return plot_tsne(panels)


def plot_run(
    run: str | Path,
    out: str | Path | None = None,
    *,
    source: str | Path | None = None,
    target: str | Path | None = None,
    method: str | type[Method] | None = None,
    device: str | torch.device | None = None,
) -> dict[str, Figure]:
    """Plots whichever of `FIGURE_NAMES` apply to a run's method.

    Args:
        run: A run's directory or a shipped run. An unfinished run gives its last checkpoint.
        out: If given, the directory in which to save each figure as PNG and PDF.
        source: The source data of the t-SNE. Default: the run's.
        target: The target data of the t-SNE. Default: the run's. If neither is given and the
            run's data cannot be read, the t-SNE is omitted with a warning.
        method: The class, or "module:Class", of a method that is not built in or installed.
        device: Where to compute the features. By default, the best device.

    Returns:
        The figures by name.

    Raises:
        InputError: The run or the given data is missing, or `out` has a file that would be lost.
    """
    if out is not None:
        validate_replaceable(Path(out).expanduser(), FILENAMES)
    loaded_run = load_run(run, device, unfinished=True, method=method)
    title = f"{loaded_run.recipe.title}: {run}"
    step_count = loaded_run.model.schedule.steps
    if loaded_run.history and loaded_run.history[-1]["step"] < step_count:
        title += f" (unfinished, step {loaded_run.history[-1]['step']} of {step_count})"

    with temporary_style():
        figures = plot_training(loaded_run)
        try:
            figures["tsne"] = plot_domain_gap(loaded_run, source, target)
        except (InputError, OSError) as error:
            if source or target or not figures:
                raise
            log.warning("No t-SNE. %s If the data has moved, add --source or --target.", error)
        for figure in figures.values():
            add_title(figure, title)
        if out is not None:
            with replace_generated_files(Path(out).expanduser(), FILENAMES) as staging:
                for name, figure in figures.items():
                    save_figure(figure, staging / name)
    return figures

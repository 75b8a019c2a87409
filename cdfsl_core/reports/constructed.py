"""The constructed tasks' figures and tables, from their records.

A `name` here lacks its seed, as in `experiments/constructed.py`. `keys` lead to a score in a
record, such as ("novel",) or ("gates", "source", "target gate").
"""

import operator
from collections.abc import Mapping
from functools import reduce

import numpy as np
from matplotlib.figure import Figure

from cdfsl_core.data.constructed import create_factorial_set
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.experiments.constructed import (
    COLOR_RUNS,
    CONFLICT_RUNS,
    FULL_CONFLICT,
    GRID_RUNS,
    IMAGE_COUNT_RUNS,
    list_seed_names,
)
from cdfsl_core.experiments.records import Record
from cdfsl_core.experiments.results import Results, compute_seed_interval
from cdfsl_core.experiments.statistics import compute_paired_margin, summarize_accuracies
from cdfsl_core.plots.constructed import add_sweep, plot_color_fractions, plot_factorial_maps
from cdfsl_core.plots.domains import plot_tsne
from cdfsl_core.plots.results import SPLIT_TITLES, add_seed_legend, plot_score_panels
from cdfsl_core.plots.style import GRAY, GREEN, METHOD_COLORS, RED, create_panels
from cdfsl_core.reports.tables import Table

ME, ME_D2N = CONFLICT_RUNS[FULL_CONFLICT].values()
OWN_AND_OTHER_GATE = {
    "source": ("source gate", "target gate"),
    "novel": ("target gate", "source gate"),
}
GRID_TITLES = {"source": "Source style", "novel": "Target style", "across": "Across the styles"}


def get_seed_values(results: Results, name: str, *keys: str) -> list[Record]:
    """Returns the entry at `keys` in the record of each seed of `name`."""
    records = [results.get_seed_records(seed_name)[0] for seed_name in list_seed_names(name)]
    return [reduce(operator.getitem, keys, record) for record in records]


def get_accuracies(results: Results, name: str, *keys: str) -> np.ndarray:
    """Returns the accuracies (seeds, episodes) of the score of `name` at `keys`."""
    return np.array([score["per_episode"] for score in get_seed_values(results, name, *keys)])


def compute_score(results: Results, name: str, *keys: str) -> Record:
    """Returns the "seeds", "accuracy" and "ci95" of the score of `name` at `keys`."""
    return summarize_accuracies(get_accuracies(results, name, *keys))


def create_margin_row(comparison: str, classes: str, a: np.ndarray, b: np.ndarray) -> Record:
    """Returns a table's row for accuracies `a` - `b` (seeds, episodes), paired in both."""
    margin, ci95 = compute_paired_margin(a, b, compute_seed_interval((a - b).mean(1)))
    return {
        "comparison": comparison,
        "episodes": classes,
        "accuracy": float(a.mean()),
        "its_accuracy": float(b.mean()),
        "margin": margin,
        "ci95": ci95,
        "seeds": len(a),
    }


def plot_run_scores(results: Results, runs: Mapping[str, str], titles: Mapping[str, str]) -> Figure:
    """Plots `runs` (label -> name), with a panel for each of `titles` (score's key -> title)."""
    panels = {
        title: {label: compute_score(results, name, key) for label, name in runs.items()}
        for key, title in titles.items()
    }
    return plot_score_panels(panels)


# Gates


def tabulate_gate_margins(results: Results) -> Table:
    """Returns ME-D2N's margin over ME, and the own gate's over the other, at full conflict."""
    table = []
    for split, gates in OWN_AND_OTHER_GATE.items():
        methods = (get_accuracies(results, name, split) for name in (ME_D2N, ME))
        table.append(create_margin_row("ME-D2N over ME", SPLIT_TITLES[split], *methods))
        paths = (get_accuracies(results, ME_D2N, "gates", split, gate) for gate in gates)
        table.append(create_margin_row("Own gate over the other", SPLIT_TITLES[split], *paths))
    return table


def plot_gate_scores(results: Results) -> Figure:
    """Plots both students at full conflict, and each of ME-D2N's paths alone."""
    panels = {}
    for split, title in SPLIT_TITLES.items():
        scores = {"ME": compute_score(results, ME, split)}
        scores["ME-D2N"] = compute_score(results, ME_D2N, split)
        for gate in ("source gate", "target gate", "no gate"):
            scores[f"ME-D2N, {gate}"] = compute_score(results, ME_D2N, "gates", split, gate)
        panels[f"{title} (constructed)"] = scores
    return plot_score_panels(panels)


def plot_activation_maps(results: Results) -> Figure:
    """Plots the maps of seed 0's most assigned source and target filters, at full conflict."""
    maps = np.array(get_seed_values(results, ME_D2N, "selectivity")[0]["maps"])
    shape_count, color_count = maps.shape[:2]
    images = create_factorial_set(load_icon_set("novel_twins")).array
    pixels = images.reshape(-1, color_count, *images.shape[1:])[:shape_count]
    return plot_factorial_maps(pixels, maps)


def get_color_fractions(results: Results) -> dict[str, np.ndarray]:
    """Returns the colour fractions of the "source" and "target" filters of every seed's student."""
    seeds = get_seed_values(results, ME_D2N, "selectivity")
    fractions = np.concatenate([seed["color_fraction"] for seed in seeds])
    is_target = np.concatenate([seed["target_probability"] for seed in seeds]) > 0.5
    return {"source": fractions[~is_target], "target": fractions[is_target]}


def plot_selectivity(results: Results) -> Figure:
    """Plots how much colour explains of each filter's response, by the filter's domain."""
    return plot_color_fractions(get_color_fractions(results))


def plot_conflict_sweep(results: Results) -> Figure:
    """Plots both students, and ME-D2N through each domain's wrong gate, against the conflict."""
    figure, axes = create_panels(7.4, 3.1, 1, 2, sharey=True)
    for ax, (split, (_, other_gate)) in zip(axes, OWN_AND_OTHER_GATE.items(), strict=True):
        for method in ("ME", "ME-D2N"):
            sweep = {
                percent: compute_score(results, runs[method], split)
                for percent, runs in CONFLICT_RUNS.items()
            }
            add_sweep(ax, sweep, method, METHOD_COLORS[method])
        sweep = {
            percent: compute_score(results, runs["ME-D2N"], "gates", split, other_gate)
            for percent, runs in CONFLICT_RUNS.items()
        }
        add_sweep(ax, sweep, "ME-D2N, wrong gate", GREEN, ":")
        ax.set(title=f"{SPLIT_TITLES[split]} (constructed)", xlabel="Conflict (%)")
        ax.set_xticks(list(CONFLICT_RUNS))
    axes[0].set(ylabel="Accuracy (%)", ylim=(0, 102))
    axes[0].legend(frameon=False, loc="lower left")
    add_seed_legend(figure)
    return figure


# Alignment


def tabulate_alignment_margins(results: Results) -> Table:
    """Returns the margins of domain confusion on the grid task."""
    table = []
    for key, title in GRID_TITLES.items():
        runs = (
            get_accuracies(results, GRID_RUNS[label], key) for label in ("DC", "No domain loss")
        )
        table.append(create_margin_row("DC over no domain loss", title, *runs))
    return table


def plot_alignment_scores(results: Results) -> Figure:
    """Plots the accuracy on the grid task with each set of domain losses."""
    figure = plot_run_scores(results, GRID_RUNS, GRID_TITLES)
    figure.suptitle("Icons on a grid (constructed)", fontsize=10)
    return figure


def plot_alignment_tsne(results: Results) -> Figure:
    """Plots seed 0's t-SNE on the grid task, without and with domain confusion."""
    panels = {
        f"{label} (constructed)": get_seed_values(results, GRID_RUNS[label], "maps", "after")[0]
        for label in ("No domain loss", "DC")
    }
    return plot_tsne(panels)


def plot_image_count_sweep(results: Results) -> Figure:
    """Plots seed 0's accuracy on the grid task against the number of target images."""
    figure, axes = create_panels(7.4, 2.7, 1, 2, sharey=True)
    baseline_label = f"No domain loss, {max(IMAGE_COUNT_RUNS):,} images"
    for ax, key in zip(axes, ("novel", "across"), strict=True):
        sweep = {
            count: get_seed_values(results, name, key)[0]
            for count, name in IMAGE_COUNT_RUNS.items()
        }
        add_sweep(ax, sweep, "DC (one seed)", RED)
        baseline = get_seed_values(results, GRID_RUNS["No domain loss"], key)[0]
        ax.axhline(baseline["accuracy"], color=GRAY, ls="--", label=baseline_label)
        ax.set(title=f"{GRID_TITLES[key]} (constructed)", xlabel="Unlabelled target images")
        ax.set_xscale("log")
        ax.set_xticks(list(sweep), [f"{count:,}" for count in sweep])
        ax.minorticks_off()
    axes[0].set_ylabel("Accuracy (%)")
    axes[0].legend(frameon=False, loc="lower right")
    return figure


def tabulate_discrimination_margins(results: Results) -> Table:
    """Returns the margins of L_ds over domain confusion alone, on the colour task."""
    table = []
    for label in list(COLOR_RUNS)[1:]:
        for split, title in SPLIT_TITLES.items():
            runs = (get_accuracies(results, COLOR_RUNS[run], split) for run in (label, "DC"))
            table.append(create_margin_row(f"{label} over DC", title, *runs))
    return table

"""The results on the icons as figures, shared by notebook 07 and `cdfsl figures`."""

from matplotlib.figure import Figure

from cdfsl_core.experiments import claims
from cdfsl_core.experiments.records import Record
from cdfsl_core.experiments.registry import (
    AUXILIARY_IMAGES,
    COMPARED,
    OUR_ABLATIONS,
    TSNE_SNAPSHOT_RUNS,
    get_name_at_shots,
)
from cdfsl_core.experiments.results import Results, get_training_minutes
from cdfsl_core.methods import get_method
from cdfsl_core.plots import comparisons, domains
from cdfsl_core.plots.results import add_seed_legend, plot_score_panels
from cdfsl_core.reports.tables import RECIPE_METHODS, TIMED_METHODS

Rows = dict[str, str]  # row label -> experiment name
Panels = dict[str, Rows]  # panel title -> rows


def create_method_rows(*methods: str, shots: int = 5) -> Rows:
    """Returns a row for the `shots`-shot experiment of each of `methods`, labelled by its title."""
    return {get_method(method).title: get_name_at_shots(shots, method) for method in methods}


def create_protocol_rows(name: str) -> Rows:
    """Returns a row for each combination of training and test protocol of the experiment `name`."""
    return {
        "Trained grouped, tested grouped": f"{name}.grouped",
        "Trained grouped, tested blind": f"{name}.grouped.test-blind",
        "Trained blind, tested grouped": f"{name}.test-grouped",
        "Trained blind, tested blind": name,
    }


HEADLINE_PANELS: Panels = {
    "ME-D2N's backbone": create_method_rows(
        "resnet10", "st-net", "tt-net", "m-base", "me", "me-d2n", "joint", "ours"
    ),
    "DAPN's backbone": create_method_rows(
        "resnet18", "protonet", "fsl", "fsl-dc", "dapn", "ours-18"
    ),
}
ME_D2N_ABLATION_PANELS: Panels = {
    "Modules": {"M-base": "m-base", "ME": "me", "ME + D2N": "me-d2n"},
    "Gated blocks": {
        "1": "me-d2n.gates1",
        "2": "me-d2n",
        "3": "me-d2n.gates3",
        "4": "me-d2n.gates4",
    },
    "Test paths": {"STD": "me-d2n:STD", "DSG": "me-d2n:DSG", "Both": "me-d2n"},
}
DAPN_ABLATION_PANELS: Panels = {
    "(a) Modules": {"FSL": "fsl", "DAA": "dapn.daa", "FSL+DAA": "dapn.no-arw", "Full": "dapn"},
    "(b) Losses, re-weighted": {"FSL": "dapn.no-daa", "FSL+DC": "fsl-dc", "FSL+DC+DS": "dapn"},
}
RECIPE_PANELS: Panels = {
    "Ablations of our recipe": {
        "Full": "ours",
        **{label: name for name, label in OUR_ABLATIONS.items()},
    },
    "For comparison": create_method_rows("joint", "me-d2n", "dapn"),
}
PROTOCOL_PANELS: Panels = {"ME-D2N, 1 shot": create_protocol_rows("me-d2n.1shot")}


def compute_scores(results: Results, rows: Rows) -> dict[str, Record]:
    """Returns the novel-class score in `results` for each label of `rows`."""
    return {label: results.compute_score(name) for label, name in rows.items()}


def plot_comparison(results: Results, panels: Panels, share_scale: bool = True) -> Figure:
    """Plots the accuracies in `results` of `panels`, on one accuracy axis if `share_scale`."""
    scores = {title: compute_scores(results, rows) for title, rows in panels.items()}
    return plot_score_panels(scores, share_scale)


def plot_competitors(results: Results, paper: str) -> Figure:
    """Plots the 1- and 5-shot `results` of the methods in `paper`'s main table, and our recipe."""
    methods = [*COMPARED[paper], RECIPE_METHODS[paper]]
    panels = {
        "1 shot": create_method_rows(*methods, shots=1),
        "5 shots": create_method_rows(*methods, shots=5),
    }
    return plot_comparison(results, panels, share_scale=False)


def plot_scorecard(results: Results, paper: str) -> Figure:
    """Plots the claims of `paper` ("me-d2n" or "dapn") that `results` measure."""
    rows = [
        row
        for row in claims.build_scorecard(results)
        if row["paper"] == claims.PAPER_TITLES[paper] and row["our_margin"] is not None
    ]
    return comparisons.plot_scorecard(rows)


def plot_auxiliary_image_counts(results: Results) -> Figure:
    """Plots `results` against auxiliary images per class. 0 is a method's source-only baseline."""
    lines: comparisons.ScoreLines = {}
    for method in ("me-d2n", "dapn", "ours"):
        lines[get_method(method).title] = {
            image_count: results.compute_score(method + variant)
            for variant, image_count in AUXILIARY_IMAGES.items()
        }
    lines["ME-D2N"][0] = results.compute_score("st-net")
    lines["DAPN"][0] = results.compute_score("protonet")
    figure = comparisons.plot_line_panels({"": lines}, "Auxiliary images per class")
    add_seed_legend(figure)
    return figure


def plot_accuracy_against_time(results: Results) -> Figure:
    """Plots each method's accuracy in `results` against its training time, for each backbone."""
    panels: dict[str, list[Record]] = {}
    for method in TIMED_METHODS:
        paper_title = claims.PAPER_TITLES[get_method(method).model.family]
        score = results.compute_score(method) | {"minutes": get_training_minutes(method)}
        panels.setdefault(f"{paper_title}'s backbone", []).append(score)
    return comparisons.plot_against_time(panels)


def plot_tsne_snapshots(results: Results) -> Figure:
    """Plots the t-SNE snapshots that `results` recorded during training, one row for each run."""
    panels = {
        f"{title}\nstep {row['step']}": row["map"]
        for title, name in TSNE_SNAPSHOT_RUNS.items()
        for row in results.records[name]["history"]
        if "map" in row
    }
    column_count = len(panels) // len(TSNE_SNAPSHOT_RUNS)
    return domains.plot_tsne(panels, column_count, panel_size=1.9)

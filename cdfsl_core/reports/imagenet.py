"""The results on an ImageNet backbone, shared by notebook 08 and `cdfsl figures`."""

from matplotlib.figure import Figure

from cdfsl_core.experiments import imagenet
from cdfsl_core.experiments.results import Results
from cdfsl_core.experiments.searches import list_searches, read_search
from cdfsl_core.methods import get_method
from cdfsl_core.reports.charts import Panels, plot_comparison
from cdfsl_core.reports.photographs import TARGET_PAPERS, TARGETS
from cdfsl_core.reports.tables import Table, tabulate_margins

PAPER_ROWS = {  # paper -> row label -> experiment, without its target
    "me-d2n": {
        "Frozen": "resnet10.imagenet",
        "Fine-tuned": "joint.imagenet",
        "Frozen, graph head": "graph-head.imagenet",
        "M-base": "m-base.imagenet",
        "ME": "me.imagenet",
        "ME-D2N": "me-d2n.imagenet",
        "Our recipe, no training": "ours.imagenet.untrained",
        "Our recipe": "ours.imagenet",
    },
    "dapn": {
        "Frozen": "resnet18.imagenet",
        "FSL": "fsl.imagenet",
        "DAPN": "dapn.imagenet",
        "Our recipe, no training": "ours-18.imagenet.untrained",
        "Our recipe": "ours-18.imagenet",
    },
}
PANELS: Panels = {
    TARGETS[target]: {label: f"{target}/{name}" for label, name in PAPER_ROWS[paper].items()}
    for target, paper in TARGET_PAPERS.items()
}
COMPARISONS = [  # pairs of row labels
    ("Fine-tuned", "Frozen"),
    ("Frozen, graph head", "Frozen"),
    ("M-base", "Frozen, graph head"),
    ("ME", "M-base"),
    ("ME-D2N", "ME"),
    ("ME-D2N", "Frozen"),
    ("FSL", "Frozen"),
    ("DAPN", "FSL"),
    ("Our recipe, no training", "Frozen"),
    ("Our recipe", "Our recipe, no training"),
]


def plot_accuracies(results: Results) -> Figure:
    """Plots the accuracies in `results` of `PANELS`, with an axis for each target."""
    figure = plot_comparison(results, PANELS, share_scale=False)
    figure.set_figwidth(11)  # inches; each panel has its own row labels
    return figure


def tabulate_gains(results: Results) -> Table:
    """Returns the paired margins in `results` of `COMPARISONS`, on each target that has both."""
    pairs = [
        (rows[first], rows[second])
        for rows in PANELS.values()
        for first, second in COMPARISONS
        if first in rows and second in rows
    ]
    return tabulate_margins(results, pairs)


def tabulate_searches() -> Table:
    """Returns each searched method's validation accuracy at each learning rate."""
    table = []
    for method in list_searches(imagenet.VARIANT):
        accuracies = read_search(f"{imagenet.VARIANT}/{method}")["validation"]
        columns = {f"lr_{rate}": accuracy for rate, accuracy in accuracies.items()}
        table.append({"method": get_method(method).title} | columns)
    return table

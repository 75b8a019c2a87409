"""The results on photographs as tables and figures, shared by notebook 08 and `cdfsl figures`."""

from matplotlib.figure import Figure

from cdfsl_core.experiments.registry import CARS_SCALES
from cdfsl_core.experiments.results import Results
from cdfsl_core.plots import comparisons, domains, me_d2n
from cdfsl_core.plots.results import plot_score_panels
from cdfsl_core.published import load_published_table
from cdfsl_core.reports.charts import (
    Panels,
    Rows,
    compute_scores,
    create_method_rows,
    create_protocol_rows,
)
from cdfsl_core.reports.tables import RECIPE_METHODS, Table, compute_score_columns, tabulate_margins

TARGETS = {"cars": "Cars", "cub2010": "CUB (2010)", "tu-berlin": "Sketches"}  # name -> title
TARGET_PAPERS = {"cars": "me-d2n", "cub2010": "me-d2n", "tu-berlin": "dapn"}  # whose methods ran
PAPER_ROWS = {
    "me-d2n": {
        **create_method_rows("resnet10", "st-net", "tt-net", "m-base", "me-d2n"),
        "Our recipe, one view": "ours.test-plain",
        "Our recipe, eight views": "ours",
    },
    "dapn": {
        **create_method_rows("resnet18", "protonet", "fsl", "dapn"),
        "Our recipe, one view": "ours-18.test-plain",
        "Our recipe, eight views": "ours-18",
        **create_method_rows("resnet10"),
        "Our recipe, ResNet-10, eight views": "ours",
    },
}
PUBLISHED_COLUMNS = {  # target -> the most similar published table, column and conditions
    "cars": (1, "Cars", "224 px, grouped"),
    "cub2010": (1, "CUB", "2011 edition, 224 px, grouped"),
    "tu-berlin": (2, "DomainNet", "DomainNet sketches, 84 px"),
}
# Paper -> its source-only baseline, and its baseline with the auxiliary images.
BASELINES = {"me-d2n": ("st-net", "m-base"), "dapn": ("protonet", "fsl")}
LEAK_PANELS: Panels = {
    "ME-D2N, CUB (2010), 1 shot": create_protocol_rows("cub2010/me-d2n.1shot"),
    "ME-D2N, CUB (2010), 5 shots": create_protocol_rows("cub2010/me-d2n"),
}
ST_NET_PANELS: Panels = {
    TARGETS[target]: {
        "Pre-trained, prototypes": f"{target}/resnet10",
        "Pre-trained, graph head": f"{target}/graph-head",
        "St-Net, prototypes": f"{target}/st-net.test-prototypes",
        "St-Net, graph head": f"{target}/st-net",
    }
    for target in ("cars", "cub2010")
}


def create_target_rows(target: str) -> Rows:
    """Returns a row for each method that was run on `target`, a key of `TARGETS`."""
    rows = PAPER_ROWS[TARGET_PAPERS[target]]
    return {title: f"{target}/{method}" for title, method in rows.items()}


def plot_against_published(results: Results, target: str) -> Figure:
    """Plots the 5-shot `results` on `target`, and the published accuracies in a second panel."""
    rows = create_target_rows(target)
    table_number, column, conditions = PUBLISHED_COLUMNS[target]
    published_table = load_published_table(TARGET_PAPERS[target], table_number)
    published_scores = {}
    for title in rows:
        if title in published_table:
            accuracy, ci95 = published_table[title][column]
            published_scores[title] = {"accuracy": accuracy, "ci95": ci95}
    panels = {
        f"Ours: {TARGETS[target]}\n64 px, blind": compute_scores(results, rows),
        f"Published\n{conditions}": published_scores,
    }
    return plot_score_panels(panels)


def tabulate_gains(results: Results) -> Table:
    """Returns paired margins from `results` for each target.

    The paper's method is compared with its two baselines. Our recipe is compared with that method
    on the same backbone, without and with its test steps, and with the pre-trained ResNet-10.
    """
    pairs = []
    for target, paper in TARGET_PAPERS.items():
        for baseline in BASELINES[paper]:
            pairs.append((f"{target}/{paper}", f"{target}/{baseline}"))
        for variant in (".test-plain", ""):
            pairs.append((f"{target}/{RECIPE_METHODS[paper]}{variant}", f"{target}/{paper}"))
        pairs.append((f"{target}/ours", f"{target}/resnet10"))
    return tabulate_margins(results, pairs)


def tabulate_cars_scales(results: Results) -> Table:
    """Returns the `results` on Cars for each image size and number of pre-training steps."""
    table = []
    for method in ("resnet10", "joint"):
        for (image_size, steps), variants in CARS_SCALES.items():
            row = {"method": method, "pixels": image_size, "pretraining_steps": steps}
            table.append(row | compute_score_columns(results, f"cars/{method}{variants}"))
    return table


def plot_size_against_steps(results: Results) -> Figure:
    """Plots the `results` on Cars against image size, with a line for each pre-training length."""
    titles = {
        "resnet10": "Pre-trained backbone\nsource images only",
        "joint": "Joint classifier\nsource and auxiliary images",
    }
    panels = {}
    for method, title in titles.items():
        lines: comparisons.ScoreLines = {}
        for (image_size, steps), variants in CARS_SCALES.items():
            scores = lines.setdefault(f"{steps:,} pre-training steps", {})
            scores[image_size] = results.compute_score(f"cars/{method}{variants}")
        panels[title] = lines
    return comparisons.plot_line_panels(panels, "Image size (px)")


def plot_filter_counts(results: Results) -> Figure:
    """Plots each domain's filter counts for the ME-D2N students on photographs in `results`."""
    counts = {}
    for target, title in TARGETS.items():
        if TARGET_PAPERS[target] == "me-d2n":
            for block, block_counts in results.records[f"{target}/me-d2n"]["filters"].items():
                counts[f"{title}\n{block}"] = block_counts
    return me_d2n.plot_filter_counts(counts)


def plot_tsne(results: Results) -> Figure:
    """Plots two t-SNEs from `results` for each target: ME-D2N's paths or DAPN's embedding."""
    layers = {  # paper -> the layer name and the title in each row
        "me-d2n": [("STD path", "ME-D2N, STD"), ("DSG path, own gates", "ME-D2N, DSG")],
        "dapn": [("before", "DAPN, before"), ("after", "DAPN, after")],
    }
    panels = {}
    for row in range(2):
        for target, paper in TARGET_PAPERS.items():
            layer_name, title = layers[paper][row]
            record = results.records[f"{target}/{paper}"]
            panels[f"{TARGETS[target]}: {title}"] = record["maps"][layer_name]
    return domains.plot_tsne(panels, column_count=len(TARGET_PAPERS), panel_size=2.4)

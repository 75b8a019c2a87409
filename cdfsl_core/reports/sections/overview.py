"""The data, the headline accuracies and the scorecard."""

from collections.abc import Iterator

from cdfsl_core.experiments import claims
from cdfsl_core.plots import images
from cdfsl_core.reports import charts, model_figures, tables
from cdfsl_core.reports.items import ReportInputs, ReportItem, create_comparison_item


def generate_items(inputs: ReportInputs) -> Iterator[ReportItem]:
    """Yields the section's items, computed from `inputs`."""
    results, data = inputs.results, inputs.data
    models = {"ME-D2N": inputs.load_model("me-d2n"), "DAPN": inputs.load_model("dapn")}
    yield ReportItem(
        "episode",
        "Both methods on the first test episode of novel classes. Boxes mark errors.",
        figure=model_figures.plot_predictions(models, data.novel),
        experiments="me-d2n dapn",
    )
    yield create_comparison_item(
        results,
        "accuracy",
        "Novel-class accuracy. St-Net to ME-D2N have a graph head, and are transductive.",
        charts.HEADLINE_PANELS,
    )
    yield ReportItem(
        "scorecard",
        "The papers' claims. A published margin is the mean over the paper's data sets, and is "
        "blank where the paper only plots it. Ours is paired, and its interval covers episodes and "
        "seeds. A claim holds if the interval is above 0, and is reversed if it is below. A claim "
        "of 'as good as' holds unless it is reversed.",
        table=claims.build_scorecard(results),
        experiments="icons",
    )
    splits = {"Source": data.source, "Auxiliary": data.auxiliary, "Novel": data.novel}
    yield ReportItem(
        "domains",
        "The source domain is black and white, and the target domain is in colour.",
        figure=images.plot_samples(splits),
    )
    yield ReportItem(
        "class_sizes",
        "The imbalance of the training data.",
        figure=images.plot_class_sizes(data),
    )
    yield ReportItem(
        "experiments",
        "Every experiment's accuracy in each domain. The photographs' commands are below.",
        table=tables.tabulate_accuracies(results),
        experiments="icons",
    )

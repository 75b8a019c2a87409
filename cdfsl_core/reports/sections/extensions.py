"""Experiments on the icons that neither paper has: protocols, training time and our recipe."""

from collections.abc import Iterator
from dataclasses import replace

from cdfsl_core.data.splits import ICONS
from cdfsl_core.experiments.registry import TSNE_SNAPSHOT_RUNS
from cdfsl_core.plots import tasks
from cdfsl_core.reports import charts, fairness, tables
from cdfsl_core.reports.items import (
    ReportInputs,
    ReportItem,
    create_comparison_item,
    format_patterns,
)


def generate_items(inputs: ReportInputs) -> Iterator[ReportItem]:
    """Yields the section's items, computed from `inputs`."""
    results = inputs.results
    yield ReportItem(
        "grouping",
        "Grouping queries by their labels reveals a label by elimination.",
        figure=tasks.draw_query_grouping(inputs.data.novel),
    )
    yield create_comparison_item(
        results,
        "protocols",
        "ME-D2N under each protocol. Grouped is the published one, and uses the queries' labels.",
        charts.PROTOCOL_PANELS,
    )
    default_count_experiments = ["st-net", "protonet", "me-d2n", "dapn", "ours"]
    yield ReportItem(
        "auxiliary_images",
        "Accuracy against auxiliary images per class. The points at 0 are St-Net and ProtoNet.",
        figure=charts.plot_auxiliary_image_counts(results),
        experiments="*.aux? " + format_patterns(results, default_count_experiments),
    )
    yield ReportItem(
        "training_time",
        "Accuracy against training time, including prerequisite stages. "
        "`scripts/measure_costs.py` extrapolates the times from steps on one processor.",
        figure=charts.plot_accuracy_against_time(results),
        table=tables.tabulate_training_times(results),
        experiments="icons",
    )
    yield ReportItem(
        "tsne_over_training",
        "t-SNE of the student's STD path and of DAPN's embedding, during training.",
        figure=charts.plot_tsne_snapshots(results),
        experiments=" ".join(TSNE_SNAPSHOT_RUNS.values()),
    )
    ablations = create_comparison_item(
        results,
        "recipe_ablations",
        "Our recipe without each component. The last three ablations share seed 0's weights.",
        charts.RECIPE_PANELS,
    )
    yield replace(ablations, table=tables.tabulate_our_ablations(results))
    yield ReportItem(
        "recipe_margins",
        "Our recipe against the best of the papers' methods on each backbone, and on either. Only "
        "our recipe has its test steps here.",
        table=tables.tabulate_margins(results, tables.select_strongest_baselines(results)),
        experiments="icons",
    )
    yield create_comparison_item(
        results,
        "recipe_test_steps",
        "The same weights without and with our recipe's test steps. With them, a published "
        "method's backbone is tested by prototypes, in place of its own head.",
        fairness.TEST_PANELS,
    )
    yield ReportItem(
        "recipe_equal_tests",
        "Our recipe against the better of the two retested methods on its backbone, tested alike.",
        table=fairness.tabulate_equal_tests(results),
        experiments="icons",
    )
    yield ReportItem(
        "learning_rates",
        "The competitors' validation accuracy by learning rate, from "
        "`scripts/search_settings.py`. A short run has an eighth of the steps.",
        table=fairness.tabulate_searches(ICONS),
    )
    yield ReportItem(
        "high_learning_rate",
        "ProtoNet and DAPN at three times the preset's learning rate, with seed 0.",
        table=tables.tabulate_margins(results, fairness.HIGH_RATE_PAIRS),
        experiments="protonet protonet.seed? dapn dapn.seed? *.high-lr",
    )

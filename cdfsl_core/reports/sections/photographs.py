"""The experiments with mini-ImageNet as the source."""

from collections.abc import Iterator

from cdfsl_core.experiments.registry import CARS_GRID
from cdfsl_core.reports import charts, fairness, photographs, tables
from cdfsl_core.reports.items import (
    ReportInputs,
    ReportItem,
    create_comparison_item,
    format_patterns,
)

TARGET_CAPTIONS = {
    "cars": "Cars, with the published auxiliary images, beside ME-D2N's Table 1.",
    "cub2010": "CUB, beside Table 1. Our edition has the same classes, cropped to the bird.",
    "tu-berlin": (
        "TU-Berlin's sketches, beside the most similar task in DAPN's Table 2. The first six "
        "rows share the ResNet-18."
    ),
}


def generate_items(inputs: ReportInputs) -> Iterator[ReportItem]:
    """Yields the section's items, computed from `inputs`."""
    results = inputs.results
    for target, caption in TARGET_CAPTIONS.items():
        rows = photographs.create_target_rows(target)
        yield ReportItem(
            f"photos_{target}",
            caption,
            figure=photographs.plot_against_published(results, target),
            table=tables.tabulate_experiments(results, rows),
            experiments=" ".join(rows.values()),
        )
    gains = photographs.tabulate_gains(results)
    compared = [row[column] for row in gains for column in ("experiment", "against")]
    yield ReportItem(
        "photos_gains",
        "Paired margins. Their intervals use the between-seed variance measured on the icons.",
        table=gains,
        experiments=format_patterns(results, compared),
    )
    yield create_comparison_item(
        results,
        "photos_st_net",
        "The backbone before and after St-Net's training, under each head.",
        photographs.ST_NET_PANELS,
        figure=charts.plot_comparison(results, photographs.ST_NET_PANELS, share_scale=False),
    )
    yield ReportItem(
        "photos_temperatures",
        "Validation accuracy by the temperature of the prototype losses. A short run has an eighth "
        "of the steps.",
        table=fairness.tabulate_searches("tu-berlin", "temperature"),
    )
    yield create_comparison_item(
        results,
        "photos_leak",
        "The label leak on photographs.",
        photographs.LEAK_PANELS,
        figure=charts.plot_comparison(results, photographs.LEAK_PANELS, share_scale=False),
    )
    yield ReportItem(
        "photos_cars_scale",
        "Image size against training length on Cars. The joint classifier trains for a quarter as "
        "many steps as the pre-training before it.",
        figure=photographs.plot_size_against_steps(results),
        table=photographs.tabulate_cars_scales(results),
        experiments=" ".join(CARS_GRID),
    )
    students = ["cars/me-d2n", "cub2010/me-d2n"]
    yield ReportItem(
        "photos_filters",
        "After ME-D2N's Fig. 4: the filters assigned to each domain.",
        figure=photographs.plot_filter_counts(results),
        table=tables.tabulate_filter_counts(results, students),
        experiments=" ".join(students),
    )
    yield ReportItem(
        "photos_tsne",
        "t-SNE of the source's training classes and the target's novel classes. The probe can use "
        "the difference in classes as well as the difference in domain.",
        figure=photographs.plot_tsne(results),
        experiments=" ".join([*students, "tu-berlin/dapn"]),
    )

"""The experiments that start from a ResNet-18 pre-trained on ImageNet."""

from collections.abc import Iterator

from cdfsl_core.reports import imagenet
from cdfsl_core.reports.items import ReportInputs, ReportItem, create_comparison_item


def generate_items(inputs: ReportInputs) -> Iterator[ReportItem]:
    """Yields the section's items, computed from `inputs`."""
    yield create_comparison_item(
        inputs.results,
        "imagenet_backbone",
        "Every method starts from an ImageNet ResNet-18 at 128 px. That is outside data, so these "
        "numbers are not comparable with the others.",
        imagenet.PANELS,
        imagenet.plot_accuracies(inputs.results),
    )
    yield ReportItem(
        "imagenet_gains",
        "Paired margins. Their intervals use the between-seed variance measured on the icons.",
        table=imagenet.tabulate_gains(inputs.results),
        experiments="imagenet",
    )
    yield ReportItem(
        "imagenet_learning_rates",
        "Validation accuracy at a quarter of the steps, from `scripts/search_settings.py`.",
        table=imagenet.tabulate_searches(),
    )

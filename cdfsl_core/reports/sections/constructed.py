"""Tasks that are constructed from the icons, so that the gates or the domain losses matter."""

from collections.abc import Iterator

from cdfsl_core.experiments.constructed import (
    COLOR_TASK,
    CONFLICT_TASKS,
    FULL_CONFLICT,
    GRID_RUNS,
    GRID_TASK,
)
from cdfsl_core.experiments.registry import get_experiment
from cdfsl_core.experiments.results import Results
from cdfsl_core.plots import images
from cdfsl_core.reports import constructed
from cdfsl_core.reports.items import ReportInputs, ReportItem


def generate_items(inputs: ReportInputs) -> Iterator[ReportItem]:
    """Yields the section's items, computed from `inputs`."""
    conflict = get_experiment(constructed.ME).load_splits()
    grid = get_experiment(GRID_RUNS["DC"]).load_splits()
    samples = {
        "Conflict: source": conflict.source_test,
        "Conflict: target": conflict.novel,
        "Grid: target": grid.novel,
    }
    yield ReportItem(
        "constructed_tasks",
        "Constructed tasks, with one class in each row. They show when a mechanism can help, and "
        "say nothing about real domains. A colour class keeps the name of the icons that it "
        "replaced. Every result in this section is 5-way 1-shot.",
        figure=images.plot_samples(samples, rows=4),
    )
    yield from _generate_gate_items(inputs.results)
    yield from _generate_alignment_items(inputs.results)


def _generate_gate_items(results: Results) -> Iterator[ReportItem]:
    yield ReportItem(
        "constructed_gates",
        "Constructed: the source's classes are shapes and the target's are colours. The last three "
        "rows are single paths. The table's intervals cover episodes and seeds.",
        figure=constructed.plot_gate_scores(results),
        table=constructed.tabulate_gate_margins(results),
        experiments=f"{CONFLICT_TASKS[FULL_CONFLICT]}/*",
    )
    yield ReportItem(
        "constructed_activations",
        "Constructed: the filter of block 3 that each domain's gate selects with the highest "
        "probability. A row has one shape, and a column has one colour.",
        figure=constructed.plot_activation_maps(results),
        experiments=f"{constructed.ME_D2N}.seed0",
    )
    yield ReportItem(
        "constructed_selectivity",
        "Constructed: every filter of block 3 in three students, over 44 shapes in 6 colours.",
        figure=constructed.plot_selectivity(results),
        experiments=f"{constructed.ME_D2N}.seed?",
    )
    yield ReportItem(
        "constructed_conflict",
        "Constructed: the conflict is the probability that a source image has a random colour, and "
        "that a target image has a random shape.",
        figure=constructed.plot_conflict_sweep(results),
        experiments="constructed/conflict*",
    )


def _generate_alignment_items(results: Results) -> Iterator[ReportItem]:
    yield ReportItem(
        "constructed_alignment",
        "Constructed: a style shift with 2,000 unlabelled target images. Episodes across the "
        "styles have source-style supports and target-style queries. The table's intervals cover "
        "episodes and seeds.",
        figure=constructed.plot_alignment_scores(results),
        table=constructed.tabulate_alignment_margins(results),
        experiments=f"{GRID_TASK}/*",
    )
    yield ReportItem(
        "constructed_tsne",
        "Constructed: t-SNE of the novel classes in both styles, after the embedding module.",
        figure=constructed.plot_alignment_tsne(results),
        experiments=f"{GRID_RUNS['No domain loss']}.seed0 {GRID_RUNS['DC']}.seed0",
    )
    yield ReportItem(
        "constructed_target_images",
        "Constructed: domain confusion against the total number of unlabelled target images.",
        figure=constructed.plot_image_count_sweep(results),
        experiments=f"{GRID_TASK}/*",
    )
    yield ReportItem(
        "constructed_discrimination",
        "Constructed: black source icons, and unlabelled target classes that are colours. "
        "× 10 scales the gradient of L_ds into the backbone. Intervals cover episodes and seeds.",
        table=constructed.tabulate_discrimination_margins(results),
        experiments=f"{COLOR_TASK}/*",
    )

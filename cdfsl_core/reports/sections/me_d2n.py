"""The figures and tables of the ME-D2N paper, on the icons."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from torch import Tensor

from cdfsl_core.data.splits import Splits
from cdfsl_core.evaluation import analysis
from cdfsl_core.experiments.registry import SEEDS
from cdfsl_core.experiments.results import Results
from cdfsl_core.methods.me_d2n import MeD2N
from cdfsl_core.plots import diagrams, domains, gate_diagram, me_d2n, me_d2n_diagrams
from cdfsl_core.plots.results import plot_both_domains
from cdfsl_core.reports import charts, model_figures, tables
from cdfsl_core.reports.items import (
    ReportInputs,
    ReportItem,
    create_comparison_item,
    format_main_table_patterns,
    format_patterns,
)

PAPER_TABLES = [  # name suffix, table number, shots, caption
    ("table1_1shot", 1, 1, "Table 1 at 1 shot. Our St-Net also fills the GNN row."),
    ("table1_5shot", 1, 5, "Table 1 at 5 shots."),
    ("table2", 2, 5, "Table 2: the source's test classes. A published column names a target."),
    ("table3", 3, 5, "Table 3: the two modules."),
    ("table4", 4, 5, "Table 4: the number of gated blocks, and the paths at test."),
]


def generate_items(inputs: ReportInputs) -> Iterator[ReportItem]:
    """Yields the section's items, computed from `inputs`."""
    student = cast(MeD2N, inputs.load_model("me-d2n"))
    yield from _generate_diagrams(inputs.data, student)
    yield from _generate_accuracies(inputs.results)
    yield from _generate_diagnostics(inputs.results, inputs.data, student)


def _generate_diagrams(data: Splits, student: MeD2N) -> Iterator[ReportItem]:
    yield ReportItem(
        "me_d2n_motivation",
        "After Fig. 1: two challenges, and ME-D2N's solution to each.",
        figure=me_d2n_diagrams.draw_motivation(data.source, data.auxiliary),
    )
    yield ReportItem(
        "me_d2n_stages",
        "After Fig. 2: train two teachers, distil them, and test the student alone.",
        figure=me_d2n_diagrams.draw_stages(data.source, data.auxiliary, data.novel),
    )
    yield ReportItem(
        "me_d2n_model",
        "The student's training step, for either domain.",
        figure=diagrams.draw_student(),
    )
    yield ReportItem(
        "me_d2n_decomposition",
        "After Fig. 3: eight filters of block 4, from the gate's logits to its masks.",
        figure=gate_diagram.draw_decomposition(cast(Tensor, student.gates["4"].logits)),
        experiments="me-d2n",
    )


def _generate_accuracies(results: Results) -> Iterator[ReportItem]:
    yield ReportItem(
        "me_d2n_targets",
        "Table 1's methods on the icons, and our recipe with its test steps.",
        figure=charts.plot_competitors(results, "me-d2n"),
        experiments=format_main_table_patterns(results, "me-d2n", 1, 5) + " ours*",
    )
    for suffix, table_number, shots, caption in PAPER_TABLES:
        if table_number <= 2:
            experiments = format_main_table_patterns(results, "me-d2n", shots)
        else:
            experiments = format_patterns(results, ["m-base", "me", "me-d2n"]) + " me-d2n.gates?"
        table = tables.tabulate_paper_table(results, "me-d2n", table_number, shots)
        yield ReportItem(f"me_d2n_{suffix}", caption, table=table, experiments=experiments)

    ablations = create_comparison_item(
        results, "me_d2n_ablations", "Tables 3 and 4 on the icons.", charts.ME_D2N_ABLATION_PANELS
    )
    yield replace(ablations, table=None)  # Tables 3 and 4 have these values
    yield ReportItem(
        "me_d2n_claims",
        "ME-D2N's claims, from the scorecard.",
        figure=charts.plot_scorecard(results, "me-d2n"),
        experiments="icons",
    )
    names = ["st-net", "tt-net", "m-base", "me", "me-d2n"]
    yield ReportItem(
        "me_d2n_both_domains",
        "The teachers, M-base and the students in each domain, for seed 0.",
        figure=plot_both_domains([results.records[name] for name in names]),
        experiments=" ".join(names),
    )


def _generate_diagnostics(results: Results, data: Splits, student: MeD2N) -> Iterator[ReportItem]:
    record = results.records["me-d2n"]
    yield ReportItem(
        "me_d2n_filter_counts",
        "After Fig. 4: the filters assigned to each domain. The figure is for seed 0.",
        figure=me_d2n.plot_filter_counts(record["filters"]),
        table=tables.tabulate_filter_counts(results, [f"me-d2n{suffix}" for suffix in SEEDS]),
        experiments=format_patterns(results, ["me-d2n"]),
    )
    yield ReportItem(
        "me_d2n_activations",
        "After Fig. 5: for each domain, the filter of block 3 with the highest gate probability.",
        figure=model_figures.plot_activations(student, analysis.select_domain_pair(data), block=3),
        experiments="me-d2n",
    )
    yield ReportItem(
        "me_d2n_edges",
        "The edge weights of the graph head's last layer.",
        figure=model_figures.plot_edges(student, data.novel),
        experiments="me-d2n",
    )
    yield ReportItem(
        "me_d2n_gates",
        "The gate probabilities over training.",
        figure=me_d2n.plot_gate_history(record["history"]),
        experiments="me-d2n",
    )
    yield ReportItem(
        "me_d2n_gate_swap",
        "The accuracy of the DSG path with each domain's gate, and of the STD path (no gate).",
        figure=me_d2n.plot_gate_swap(record["gates"]),
        table=tables.tabulate_gate_accuracies(record),
        experiments="me-d2n",
    )
    yield ReportItem(
        "me_d2n_tsne",
        "t-SNE of the student's paths, on the novel classes in both domains' styles. *Probe* is "
        "the accuracy of a linear domain classifier, and *mixing* the percentage of nearest "
        "neighbours from the other domain. Both are 50% for identical distributions.",
        figure=domains.plot_tsne(record["maps"]),
        experiments="me-d2n",
    )

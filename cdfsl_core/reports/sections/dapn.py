"""The figures and tables of the DAPN paper, on the icons."""

from collections.abc import Iterator

from cdfsl_core.data.splits import Splits
from cdfsl_core.evaluation import analysis
from cdfsl_core.experiments.registry import DIAGNOSTIC_RUNS, FIGURE_5, REVERSALS
from cdfsl_core.experiments.results import Results
from cdfsl_core.experiments.translations import ROW_TITLES, decode_translations
from cdfsl_core.plots import dapn_diagrams, diagrams, domains, images
from cdfsl_core.reports import charts, tables
from cdfsl_core.reports.items import (
    ReportInputs,
    ReportItem,
    create_comparison_item,
    format_main_table_patterns,
)


def generate_items(inputs: ReportInputs) -> Iterator[ReportItem]:
    """Yields the section's items, computed from `inputs`."""
    yield from _generate_diagrams(inputs.data)
    yield from _generate_accuracies(inputs.results)
    yield from _generate_diagnostics(inputs.results)


def _generate_diagrams(data: Splits) -> Iterator[ReportItem]:
    source, target = analysis.select_domain_pair(data)
    yield ReportItem(
        "dapn_settings",
        "After Fig. 1: the training and test data of four problem settings.",
        figure=dapn_diagrams.draw_problem_settings(source, target),
    )
    yield ReportItem(
        "dapn_model",
        "After Fig. 2: DAPN and its four losses.",
        figure=diagrams.draw_dapn(),
    )
    yield ReportItem(
        "dapn_examples",
        "After Fig. 3: the same classes in both domains.",
        figure=dapn_diagrams.plot_paired_classes(source, target),
    )


def _generate_accuracies(results: Results) -> Iterator[ReportItem]:
    yield ReportItem(
        "dapn_targets",
        "The methods of Tables 1 and 2 on the icons, and our recipe with its test steps.",
        figure=charts.plot_competitors(results, "dapn"),
        experiments=format_main_table_patterns(results, "dapn", 1, 5) + " ours-18*",
    )
    for number, shots in ((1, 1), (2, 5)):
        yield ReportItem(
            f"dapn_table{number}",
            f"Table {number}: {shots}-shot, from 5-shot runs.",
            table=tables.tabulate_paper_table(results, "dapn", number, shots),
            experiments=format_main_table_patterns(results, "dapn", shots),
        )
    yield create_comparison_item(
        results, "dapn_ablations", "After Fig. 4: both ablations.", charts.DAPN_ABLATION_PANELS
    )
    yield ReportItem(
        "dapn_claims",
        "DAPN's claims, from the scorecard.",
        figure=charts.plot_scorecard(results, "dapn"),
        experiments="icons",
    )


def _generate_diagnostics(results: Results) -> Iterator[ReportItem]:
    records = results.records
    figure_5_records = {title: records[name] for title, name in FIGURE_5.items()}
    yield ReportItem(
        "dapn_tsne",
        "After Fig. 5: t-SNE before and after the embedding module.",
        figure=domains.plot_embedding_comparison(figure_5_records),
        experiments=" ".join(FIGURE_5.values()),
    )
    translations = decode_translations(records["cycada"]["translations"])
    figure = images.plot_image_rows(translations, ROW_TITLES)
    figure.set_figwidth(figure.get_figwidth() + 0.6)  # inches, for the row titles
    yield ReportItem(
        "cycada_translations",
        "CyCADA's translations of novel classes, and their reconstructions.",
        figure=figure,
        experiments="cycada",
    )
    yield ReportItem(
        "dapn_weights",
        "Adaptive re-weighting.",
        figure=domains.plot_loss_weights(records["dapn"]["history"]),
        experiments="dapn",
    )
    yield ReportItem(
        "dapn_reversal",
        "Accuracy and domain alignment against the strength of the gradient reversal, with the "
        "discriminative loss at full strength.",
        figure=domains.plot_reversal_trade_off([records[name] for name in REVERSALS]),
        experiments=" ".join(REVERSALS),
    )
    yield ReportItem(
        "domain_gaps",
        "The probe accuracy and the neighbour mixing for every t-SNE.",
        table=tables.tabulate_domain_gaps(results),
        experiments=" ".join(name for name in DIAGNOSTIC_RUNS if name in records),
    )

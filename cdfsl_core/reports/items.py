"""An entry of figures/README.md, and the helpers that its sections share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from matplotlib.figure import Figure

from cdfsl_core.data.splits import Splits
from cdfsl_core.experiments.registry import COMPARED, get_name_at_shots
from cdfsl_core.experiments.results import Results, strip_path
from cdfsl_core.methods import Method
from cdfsl_core.reports import charts, tables


@dataclass(frozen=True)
class ReportInputs:
    """What the sections compute their items from.

    Attributes:
        results: The records of all experiments.
        data: The icons' splits.
        load_model: Returns the trained model of an experiment on the icons, given its name.
    """

    results: Results
    data: Splits
    load_model: Callable[[str], Method]


@dataclass(frozen=True)
class ReportItem:
    """A figure, a table or both.

    Attributes:
        name: The stem of its files, and its heading.
        caption: Markdown text.
        figure: Saved as PNG and PDF.
        table: Saved as CSV.
        experiments: Space-separated patterns for `cdfsl experiments` that measure it again.
    """

    name: str
    caption: str
    figure: Figure | None = None
    table: tables.Table | None = None
    experiments: str = ""


def format_patterns(results: Results, names: Iterable[str]) -> str:
    """Returns space-separated patterns for the experiments `names` and their seeds in `results`."""
    patterns = []
    for name in dict.fromkeys(map(strip_path, names)):
        patterns.append(name)
        if results.count_seeds(name) > 1:
            patterns.append(f"{name}.seed?")
    return " ".join(patterns)


def format_main_table_patterns(results: Results, paper: str, *shot_counts: int) -> str:
    """Returns `format_patterns` of `results` for `paper`'s main table, at each of `shot_counts`."""
    names = [
        get_name_at_shots(shots, method) for shots in shot_counts for method in COMPARED[paper]
    ]
    return format_patterns(results, names)


def create_comparison_item(
    results: Results, name: str, caption: str, panels: charts.Panels, figure: Figure | None = None
) -> ReportItem:
    """Returns an item with `name` and `caption` that plots and tabulates `results` for `panels`.

    `figure` replaces the default plot.
    """
    rows = {
        f"{title}: {label}": experiment
        for title, panel_rows in panels.items()
        for label, experiment in panel_rows.items()
    }
    return ReportItem(
        name,
        caption,
        figure=figure or charts.plot_comparison(results, panels),
        table=tables.tabulate_experiments(results, rows),
        experiments=format_patterns(results, rows.values()),
    )

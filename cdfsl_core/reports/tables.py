"""Tables computed from the records, as lists of rows. Published numbers have their own columns."""

import re
from collections.abc import Iterable
from string import Template
from typing import Any

from cdfsl_core.experiments.claims import TABLE_4_TITLES
from cdfsl_core.experiments.records import Record, compute_paired_difference
from cdfsl_core.experiments.registry import COMPARED, OUR_ABLATIONS, get_name_at_shots
from cdfsl_core.experiments.results import SPLITS, Results, get_training_minutes
from cdfsl_core.methods import get_method
from cdfsl_core.published import load_published_table
from cdfsl_core.utils.escaping import escape_latex

Table = list[dict[str, Any]]  # every row has the same keys, in the same order
RECIPE_METHODS = {"me-d2n": "ours", "dapn": "ours-18"}  # paper -> our recipe on its backbone
TIMED_METHODS = [*COMPARED["me-d2n"], *COMPARED["dapn"], "joint", *RECIPE_METHODS.values()]
SCORE_COLUMNS = ("accuracy", "ci95", "seeds")
COLUMN_TITLES = {  # CSV column -> displayed title, where the words of its name are not enough
    "ci95": "± (95%)",
    "icons_ci95": "± (95%)",
    "icons_seeds": "Seeds",
    "against": "Baseline",
    "its_accuracy": "Baseline accuracy",
    "seed0_margin": "Margin, seed 0",
    "seed0_ci95": "± (95%), episodes only",
    "probe": "Probe accuracy",
    "mixing": "Neighbour mixing",
}
MAX_LATEX_LABEL_LENGTH = 32  # characters
LATEX_TABLE = Template(r"""% Requires \usepackage{booktabs,graphicx}
\begin{table}
\centering
\caption{$caption}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{% shrinks it only if too wide
\begin{tabular}{$columns}
\toprule
$header
\midrule
$rows
\bottomrule
\end{tabular}}
\end{table}
""")


def format_cell(value: Any) -> str:
    """Returns `value` as text: a float with two decimals, and None as an empty string."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.2f}"
    return str(value)


def format_cells(table: Table) -> list[list[str]]:
    """Returns the header and then the rows of `table`, as text."""
    header = list(table[0])
    rows = [[format_cell(value) for value in row.values()] for row in table]
    return [header, *rows]


def format_column_title(column: str) -> str:
    """Returns the displayed title of a CSV `column`: "published_CUB" gives "Published CUB"."""
    title = COLUMN_TITLES.get(column, column.replace("_", " "))
    return title[0].upper() + title[1:]


def apply_column_titles(table: Table) -> Table:
    """Returns `table` with displayed titles as its keys, instead of the CSV column names."""
    return [{format_column_title(column): value for column, value in row.items()} for row in table]


def format_markdown(table: Table, pad: bool = False) -> str:
    """Returns `table` as Markdown. With `pad`, its columns also align as plain text."""
    header, *rows = format_cells(table)
    widths = [max(map(len, column)) if pad else 0 for column in zip(header, *rows, strict=True)]
    separator = ["-" * max(3, width) for width in widths]
    lines = []
    for cells in (header, separator, *rows):
        padded_cells = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append(f"| {' | '.join(padded_cells)} |\n")
    return "".join(lines)


def format_latex(table: Table, caption: str) -> str:
    """Returns a LaTeX table, with the plain text of `table` and `caption` escaped.

    The first column holds the row labels, and is wrapped if one exceeds `MAX_LATEX_LABEL_LENGTH`.
    """
    cells = format_cells(table)
    is_wrapped = any(len(row[0]) > MAX_LATEX_LABEL_LENGTH for row in cells)
    label_column = r"p{0.5\linewidth}" if is_wrapped else "l"
    lines = []
    for label, *values in cells:
        label = escape_latex(label)
        if is_wrapped:
            label = re.sub(r"[_/]", r"\g<0>\\allowbreak{}", label)  # a path has no spaces
            label = rf"\raggedright\hangindent=1em {label}"
        values = [re.sub(r"^-(?=\d)", "$-$", escape_latex(value)) for value in values]
        lines.append(" & ".join([label, *values]) + r" \\")
    return LATEX_TABLE.substitute(
        caption=escape_latex(caption),
        columns=label_column + "r" * (len(cells[0]) - 1),
        header=lines[0],
        rows="\n".join(lines[1:]),
    )


def compute_score_columns(results: Results, name: str, split: str = "novel") -> dict[str, Any]:
    """Returns the `SCORE_COLUMNS` of the experiment `name` on `split`, from `results`."""
    score = results.compute_score(name, split)
    return {column: score[column] for column in SCORE_COLUMNS}


def tabulate_accuracies(results: Results) -> Table:
    """Returns one row for each record of `results`. A split without a score has empty cells."""
    table = []
    for name, record in results.records.items():
        row = {"experiment": name, "seed": record["identity"]["seed"]}
        row |= {key: record[key] for key in ("shots", "protocol", "transductive", "device")}
        for split in SPLITS:
            score = record.get(split, {})
            row[f"{split}_accuracy"] = score.get("accuracy")
            row[f"{split}_ci95"] = score.get("ci95")
        table.append(row)
    return table


def tabulate_experiments(results: Results, rows: dict[str, str]) -> Table:
    """Returns the novel-class scores in `results` of `rows` (label -> experiment name)."""
    return [
        {"row": label, "experiment": name, **compute_score_columns(results, name)}
        for label, name in rows.items()
    ]


def tabulate_paper_table(results: Results, paper: str, table: int, shots: int = 5) -> Table:
    """Returns a published table, with our accuracy on the icons added to each row.

    Args:
        results: Our records.
        paper: "me-d2n" or "dapn".
        table: The table's number in the paper.
        shots: 1 or 5.
    """
    experiments = {  # published row title -> experiment name
        get_method(method).title: get_name_at_shots(shots, method) for method in COMPARED[paper]
    }
    if paper == "me-d2n":
        experiments |= {title: name for name, title in TABLE_4_TITLES.items()}
        experiments |= {"GNN": experiments["St-Net"], "ME": "me", "STD + DSG paths": "me-d2n"}
    split = "source" if (paper, table) == ("me-d2n", 2) else "novel"

    rows = []
    for title, cells in load_published_table(paper, table, shots).items():
        score = results.compute_score(experiments[title], split)
        row: dict[str, Any] = {"method": title}
        row |= {f"icons_{column}": score[column] for column in SCORE_COLUMNS}
        row |= {f"published_{data_set}": accuracy for data_set, (accuracy, _) in cells.items()}
        rows.append(row)
    return rows


def tabulate_margins(results: Results, pairs: Iterable[tuple[str, str]]) -> Table:
    """Returns the margin and both accuracies in `results` of (experiment, baseline) `pairs`."""
    table = []
    for name, baseline in pairs:
        margin, ci95 = results.compute_margin(name, baseline)
        row = {
            "experiment": name,
            "accuracy": results.compute_accuracy(name),
            "against": baseline,
            "its_accuracy": results.compute_accuracy(baseline),
            "margin": margin,
            "ci95": ci95,
            "seeds": results.count_seeds(name, baseline),
        }
        table.append(row)
    return table


def select_strongest_baselines(results: Results) -> list[tuple[str, str]]:
    """Pairs our recipe with the papers' best method in `results`, per backbone and overall.

    At 1 shot, ME-D2N and DAPN are each candidates twice: trained with 1 shot, and with 5.

    Returns:
        Distinct (our recipe, baseline) experiment names, at 5 shots and then at 1.
    """
    pairs = []
    for shots in (5, 1):
        all_baselines = []
        for paper, methods in COMPARED.items():
            baselines = [get_name_at_shots(shots, method) for method in methods]
            if shots == 1:
                baselines += [f"{paper}.1shot", f"{paper}.test-1shot"]
            recipe = get_name_at_shots(shots, RECIPE_METHODS[paper])
            pairs.append((recipe, results.select_best(baselines)))
            all_baselines += baselines
        pairs.append((get_name_at_shots(shots, "ours"), results.select_best(all_baselines)))
    return list(dict.fromkeys(pairs))


def tabulate_our_ablations(results: Results) -> Table:
    """Returns each ablation's margin over our full recipe, from `results`.

    The "seed0" columns compare seed 0 with seed 0, and their interval is over episodes only.
    """
    table = tabulate_margins(results, [(name, "ours") for name in OUR_ABLATIONS])
    for row in table:
        ablation = results.records[row["experiment"]]
        margin, ci95 = compute_paired_difference(ablation, results.records["ours"])
        row |= {"seed0_margin": margin, "seed0_ci95": ci95}
    return table


def tabulate_training_times(results: Results) -> Table:
    """Returns each compared method's training minutes, and its score in `results`."""
    return [
        {
            "method": method,
            "minutes": get_training_minutes(method),
            **compute_score_columns(results, method),
        }
        for method in TIMED_METHODS
    ]


def tabulate_domain_gaps(results: Results) -> Table:
    """Returns the probe accuracy and neighbour mixing of every t-SNE in `results`."""
    return [
        {"experiment": name, "features": layer, "probe": tsne["probe"], "mixing": tsne["mixing"]}
        for name, record in results.records.items()
        for layer, tsne in record.get("maps", {}).items()
    ]


def tabulate_gate_accuracies(record: Record) -> Table:
    """Returns the accuracy on each split with each gate, from a student's `record`."""
    return [
        {"classes": split, "path": gate, "accuracy": score["accuracy"], "ci95": score["ci95"]}
        for split, scores in record["gates"].items()
        for gate, score in scores.items()
    ]


def tabulate_filter_counts(results: Results, students: Iterable[str]) -> Table:
    """Returns each domain's filter count per gated block, for the `students` in `results`."""
    return [
        {"experiment": name, "block": block, "source": source, "target": target}
        for name in students
        for block, (source, target) in results.records[name]["filters"].items()
    ]

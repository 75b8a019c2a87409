"""The result of `cdfsl compare`: its statistics, and its tables and plot."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.experiments.statistics import (
    compute_paired_margin,
    compute_seed_error,
    pool_paired_seed_std,
    pool_seed_std,
    summarize_accuracies,
)
from cdfsl_core.methods import get_method
from cdfsl_core.plots.results import plot_margin_panels
from cdfsl_core.plots.style import add_title, temporary_style
from cdfsl_core.reports.gallery import FORMAT_METADATA, save_figure, save_table
from cdfsl_core.reports.run_groups import RunGroup, format_value
from cdfsl_core.reports.tables import Table, format_latex, format_markdown
from cdfsl_core.utils.escaping import escape_formula, escape_markdown
from cdfsl_core.utils.output_directory import replace_generated_files

FILENAMES = [f"comparison.{suffix}" for suffix in ("md", "csv", "tex", *FORMAT_METADATA)]
MARGIN_COLUMNS = ("margin", "margin_ci95", "margin_covers", "margin_episode_ci95")


@dataclass(frozen=True)
class Comparison:
    """Groups of runs, scored on the same episodes. The first group is the baseline.

    Attributes:
        groups: The rows.
        accuracies: Shots -> for each group, its accuracies (seeds, episodes) in per cent.
        sampler: The sampler of the episodes, at any one of those shots.
    """

    groups: list[RunGroup]
    accuracies: dict[int, list[np.ndarray]]
    sampler: EpisodeSampler

    @cached_property
    def table(self) -> Table:
        """The CSV's rows, unrounded: one for each number of shots and each group."""
        return [row for shots in self.accuracies for row in self.tabulate_shots(shots)]

    def depends_on_seed(self, index: int, shots: int) -> bool:
        """Returns False if the group `index` is frozen, or its seeds give the same accuracies."""
        accuracies = self.accuracies[shots][index]  # (seeds, episodes)
        has_equal_seeds = len(accuracies) > 1 and bool((accuracies == accuracies[0]).all())
        return not (has_equal_seeds or self.groups[index].runs[0].config.is_frozen)

    def compute_margin(self, index: int, shots: int) -> dict[str, Any]:
        """Returns the `MARGIN_COLUMNS` of the group `index` over the baseline, at `shots`."""
        if index == 0:
            return dict.fromkeys(MARGIN_COLUMNS)
        a, b = self.accuracies[shots][index], self.accuracies[shots][0]  # (seeds, episodes)
        # A group that no seed affects has no variance, and would dilute the pooled estimate.
        varying = {
            i: accuracies
            for i, accuracies in enumerate(self.accuracies[shots])
            if self.depends_on_seed(i, shots)
        }
        paired = {i: varying[i] for i in varying if self.groups[i].seeds == self.groups[0].seeds}
        seed_std: float | None
        if index in paired and 0 in paired and len(a) > 1:
            # Runs with the same seed share their earlier stages, whose variance cancels in a pair.
            seed_std, degrees_of_freedom = pool_paired_seed_std(list(paired.values()))
            covers = "episodes and paired seeds"
        else:
            seed_std, degrees_of_freedom = pool_seed_std(varying.values())
            covers = "episodes and unpaired seeds"

        margin, episode_ci95 = compute_paired_margin(a, b, seed_interval=0)
        seed_counts = [len(varying[i]) for i in (index, 0) if i in varying]
        if seed_std is None or not seed_counts:
            ci95, covers = episode_ci95, "episodes"
        else:
            # A few seeds estimate their variance poorly, so 1.96 would be too small.
            critical_value = stats.t.ppf(0.975, degrees_of_freedom)
            seed_interval = critical_value * compute_seed_error(seed_std, *seed_counts)
            _, ci95 = compute_paired_margin(a, b, seed_interval)
        return dict(zip(MARGIN_COLUMNS, (margin, ci95, covers, episode_ci95), strict=True))

    def tabulate_shots(self, shots: int) -> Table:
        """Returns the rows of `table` for one number of `shots`."""
        all_accuracies = self.accuracies[shots]
        names = dict.fromkeys(name for group in self.groups for name in group.differences)
        rows = []
        for index, (group, accuracies) in enumerate(zip(self.groups, all_accuracies, strict=True)):
            method = group.runs[0].config.method
            row = {
                "label": group.label,
                "method": method,
                "shots": shots,
                **summarize_accuracies(accuracies),
                "seed_std": pool_seed_std([accuracies])[0],
                **self.compute_margin(index, shots),
                "transductive": get_method(method).model.transductive,
                "protocol": self.sampler.protocol,
                "runs": "; ".join(run.name for run in group.runs),
            }
            for name in names:
                is_used = name in group.differences
                row[f"training.{name}"] = format_value(group.differences[name]) if is_used else None
            rows.append(row)
        return rows

    def describe_episodes(self) -> str:
        """Returns the data, the shape and the protocol of the episodes."""
        sampler = self.sampler
        episode_count = next(iter(self.accuracies.values()))[0].shape[1]
        return (
            f"{Path(sampler.images.name).name}: {len(sampler.images.classes)} classes, "
            f"{sampler.ways}-way, {sampler.queries} queries, {episode_count} episodes, "
            f"{sampler.protocol} protocol"
        )

    def format_caption(self) -> str:
        """Returns the plain text that says what the table's numbers are."""
        sentences = [
            f"Accuracy (%) on {self.describe_episodes()}.",
            "It is the mean over seeds, with a 95% interval over episodes.",
        ]
        if len(self.groups) > 1:
            sentences.append("A margin is the paired difference from the first row.")
            if all(row["margin_covers"] in (None, "episodes") for row in self.table):
                sentences.append("Its interval covers episodes only: no row has seeds that differ.")
            else:
                sentences.append("Its interval covers episodes and seeds.")
        if any(row["transductive"] for row in self.table):
            sentences.append("† Transductive.")
        return " ".join(sentences)

    def format_rows(self, escape: Callable[[str], str] = str) -> Table:
        """Returns the displayed table: a row for each group, with its label passed to `escape`."""
        rows: dict[str, dict[str, str]] = {}
        for score in self.table:
            cells = rows.setdefault(score["label"], {})
            cells["Method"] = escape(score["label"]) + (" †" if score["transductive"] else "")
            cells["Seeds"] = str(score["seeds"])
            cells[f"{score['shots']}-shot"] = f"{score['accuracy']:.2f} ± {score['ci95']:.2f}"
            if len(self.groups) > 1:
                margin = ""
                if score["margin"] is not None:
                    margin = f"{score['margin']:+z.2f} ± {score['margin_ci95']:.2f}"
                cells[f"{score['shots']}-shot margin"] = margin
        return list(rows.values())

    def to_markdown(self) -> str:
        """Returns the table and its caption as Markdown."""
        table = format_markdown(self.format_rows(escape_markdown), pad=True)
        return f"{table}\n{escape_markdown(self.format_caption())}\n"

    def to_latex(self) -> str:
        """Returns the table and its caption as LaTeX, for the packages booktabs and graphicx."""
        return format_latex(self.format_rows(), self.format_caption())

    def plot(self) -> Figure:
        """Plots the accuracies and the margins, with a row of panels for each number of shots."""
        panels: dict[str, Table] = {}
        for row in self.table:
            label = row["label"] + (" (transductive)" if row["transductive"] else "")
            score = row | {"label": label, "title": get_method(row["method"]).title}
            panels.setdefault(f"{row['shots']}-shot", []).append(score)
        with temporary_style():
            figure = plot_margin_panels(panels)
            add_title(figure, self.describe_episodes())
        return figure

    def save(self, out: str | Path) -> None:
        """Writes comparison.md, .csv, .tex, .png and .pdf in the directory `out`.

        Raises:
            InputError: One of these files exists, and is not as an earlier call wrote it.
        """
        csv_table = [
            {
                column: escape_formula(value) if isinstance(value, str) else value
                for column, value in row.items()
            }
            for row in self.table
        ]
        with replace_generated_files(Path(out).expanduser(), FILENAMES) as staging:
            (staging / "comparison.md").write_text(self.to_markdown())
            (staging / "comparison.tex").write_text(self.to_latex())
            save_table(csv_table, staging / "comparison.csv")
            with temporary_style():
                save_figure(self.plot(), staging / "comparison")

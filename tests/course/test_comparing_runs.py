"""The commands of docs/comparing-runs.md and docs/reproducing-the-papers.md work."""

import csv
import fnmatch
import glob
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from test_manual import read_snippets

from cdfsl_core.cli.app import app
from cdfsl_core.cli.train import create_settings, parse_assignment
from cdfsl_core.data.benchmarks.registry import BENCHMARKS
from cdfsl_core.experiments.registry import COMPARED
from cdfsl_core.methods import registry

TINY_SETTINGS = ["backbone.width=4", "pretrain.steps=2", "pretrain.batch=8", "fine_tune.steps=3"]
TINY_OPTIONS = {
    "train": [f"--set={assignment}" for assignment in TINY_SETTINGS],
    "compare": ["--episodes=20"],
    "plot": [],
}


def list_commands(script):
    """Returns the arguments of each `cdfsl` call of the shell `script`, with globs unexpanded."""
    stub = 'set -f; cdfsl() { echo "$@"; }\n'
    output = subprocess.check_output(["sh", "-c", stub + script], text=True)
    return [line.split() for line in output.splitlines()]


def test_an_outside_method_goes_through_seeds_and_a_sweep_to_latex_and_plots(
    cdfsl, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(registry, "EXTERNAL_METHODS", {})
    Path("my_module.py").write_text(read_snippets("add-a-method.md")[0])

    def run_as_new_process(*arguments):
        try:
            return cdfsl(*arguments)
        finally:
            sys.modules.pop("my_module", None)
            registry.EXTERNAL_METHODS.clear()

    outputs = {}
    for command, *words in list_commands(read_snippets("comparing-runs.md", "sh")[0]):
        arguments = [path for word in words for path in sorted(glob.glob(word)) or [word]]
        outputs[command] = run_as_new_process(command, *arguments, *TINY_OPTIONS[command])
        assert not outputs[command].startswith("Error"), outputs[command]

    assert outputs["compare"] == Path("tables/comparison.md").read_text()
    rows = list(csv.DictReader(Path("tables/comparison.csv").read_text().splitlines()))
    actual = [(row["shots"], row["training.fine_tune.lr"], row["seeds"]) for row in rows]
    sweep = [("0.0001", "2"), ("0.001", "2"), ("", "1")]
    assert actual == [(shots, *row) for shots in "15" for row in sweep]

    options = ["--method=my_module:FineTune", "--split=validation", "--episodes=20"]
    seed_runs = sorted(glob.glob("runs/lr0.001-*"))
    scores = [run_as_new_process("evaluate", run, "--json", *options) for run in seed_runs]
    expected = np.mean([json.loads(score)["accuracy"] for score in scores])
    assert float(rows[-2]["accuracy"]) == pytest.approx(expected, abs=0.006)
    latex = Path("tables/comparison.tex").read_text()
    assert re.search(rf"tune.lr=0.001 & 2 & .* & {rows[-2]['accuracy']} \$\\pm", latex)
    for stem in ("tables/comparison", "plots/curves", "plots/tsne"):
        assert np.asarray(Image.open(f"{stem}.png").convert("L")).std() > 10
        assert Path(f"{stem}.pdf").read_bytes().startswith(b"%PDF")

    assert "add --method my_module:FineTune" in run_as_new_process("compare", "runs/lr0.001-seed0")
    # A run from a notebook records its class under `__main__`.
    metadata_path = Path("runs/lr0.001-seed0/run.json")
    metadata_path.write_text(metadata_path.read_text().replace("my_module:", "__main__:"))
    output = run_as_new_process("compare", *seed_runs, *options)
    assert f"| FineTune | 2     | {rows[-2]['accuracy']} ±" in output


def test_the_papers_commands_train_every_compared_method_and_compare_each_run():
    commands = typer.main.get_command(app).commands
    _, *scripts = read_snippets("reproducing-the-papers.md", "sh")
    methods_by_run, compared_runs = {}, set()
    for command, *arguments in list_commands("".join(scripts)):
        options = commands[command].make_context(command, arguments).params
        if command == "train":
            assignments = dict(map(parse_assignment, options["assignments"] or []))
            create_settings(options["method"], options["preset"], {}, assignments)
            assert {options["source"], options["target"]} <= {*BENCHMARKS, None}
            methods_by_run[str(options["out"])] = options["method"]
            continue
        for pattern in options["runs"]:
            matches = fnmatch.filter(methods_by_run, pattern)
            assert matches, pattern
            compared_runs.update(matches)
    assert compared_runs == methods_by_run.keys()
    assert set(methods_by_run.values()) >= {*COMPARED["me-d2n"], *COMPARED["dapn"]}

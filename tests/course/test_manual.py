"""The manual's snippets run, and its tables agree with the code."""

import importlib
import re
import sys
from pathlib import Path

from cdfsl_core import evaluate
from cdfsl_core.data.benchmarks.registry import BENCHMARKS
from cdfsl_core.methods import registry

DOCS = Path(__file__).parents[2] / "docs"


def read_snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.+?)```", (DOCS / page).read_text(), re.S)


def test_the_page_on_adding_a_method_adds_one(cdfsl, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(registry, "EXTERNAL_METHODS", {})
    module_source, *python_calls = read_snippets("add-a-method.md")
    (tmp_path / "my_module.py").write_text(module_source)
    try:
        for command in read_snippets("add-a-method.md", "sh")[0].splitlines():
            output = cdfsl(*command.split()[1:])
        exec("\n".join(python_calls), {})
    finally:
        sys.modules.pop("my_module", None)
    assert float(re.search(r": ([\d.]+) ±", output)[1]) > 50  # chance is 20
    fine_tuned, distilled = (
        float(line.split()[0]) for line in capsys.readouterr().out.splitlines()
    )
    assert fine_tuned > 50 and distilled > 50


def test_both_papers_losses_train_from_a_data_loader():
    names = {}
    exec("\n".join(read_snippets("your-own-loop.md")), names)
    assert evaluate(names["student"], names["data"].validation, 20).accuracy > 50

    create_loader = names["create_loader"]
    names["create_loader"] = lambda images: [next(iter(create_loader(images)))] * 8
    for model in (names["student"], names["dapn"]):  # the loop overfits a repeated batch
        history = names["train"](model)
        assert history[-1] < 0.8 * history[0]


def test_the_public_names_exist_and_have_docstrings():
    rows = re.findall(r"^\| `(cdfsl_core.*?)` \| (.+) \|$", (DOCS / "python.md").read_text(), re.M)
    assert len(rows) > 10
    for module_name, names in rows:
        for name in re.findall(r"`(\w+)`", names):
            assert getattr(importlib.import_module(module_name), name).__doc__, name


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(read_snippets("python.md")), names)
    steps, auxiliary, trained, _ = capsys.readouterr().out.splitlines()
    assert steps == trained and "100 classes, 500 images" in auxiliary
    assert names["gain"].mean() > names["interval"](names["gain"])
    assert not any(tmp_path.glob("cache/stages/*"))  # it starts from the shipped backbone


def test_every_named_set_is_documented_with_its_split_and_address():
    page = (DOCS / "data-sets.md").read_text()
    for name, benchmark in BENCHMARKS.items():
        classes = "The same" if benchmark.caveat else " / ".join(map(str, benchmark.class_counts))
        assert re.search(rf"`{name}`[^|]*\| {classes} \|", page)
        assert all(part in page for url in benchmark.urls for part in url.rsplit("/", 1))

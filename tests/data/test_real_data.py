"""Checks on real data sets, which are only read. They are skipped without CDFSL_TEST_DATA.

That directory holds `mini-imagenet`, `cars`, `cub2010`, `flowers102` and `tu-berlin` as CDFSL_DATA
would (reduced images will do), and the published split and auxiliary lists under `lists`.
"""

import json
import os
import re
from pathlib import Path
from string import Template

import nbformat
import pytest
from helpers import TINY, make_test_settings

from cdfsl_core.data.benchmarks.layouts import load_published_classes
from cdfsl_core.data.list_files import read_entries
from cdfsl_core.data.splits import load_splits, load_target_splits
from cdfsl_core.runs import load_run
from cdfsl_core.runs.config import select_used_settings
from cdfsl_core.settings import Settings

DATA_DIRECTORY = Path(os.environ.get("CDFSL_TEST_DATA", "")).expanduser().absolute()
LIST_DIRECTORY = DATA_DIRECTORY / "lists"
NOTEBOOK_PATH = Path(__file__).parents[2] / "notebooks/08_real_photographs.ipynb"

pytestmark = pytest.mark.skipif(
    not os.environ.get("CDFSL_TEST_DATA"), reason="CDFSL_TEST_DATA is not set"
)


@pytest.fixture(autouse=True)
def use_real_data(isolated, tmp_path_factory, monkeypatch):
    """Gives all tests one cache, so that the source is decoded once."""
    monkeypatch.setenv("CDFSL_DATA", str(DATA_DIRECTORY))
    monkeypatch.setenv("CDFSL_CACHE", str(tmp_path_factory.getbasetemp() / "real_data_cache"))


def read_class_directories(list_name):
    entries = read_entries(LIST_DIRECTORY / list_name)
    return list(dict.fromkeys(entry.path.parent.name for entry in entries))


@pytest.mark.parametrize(
    ("name", "file_pattern"), [("tiered-imagenet", "{}.txt"), ("domainnet", "{}_classes.txt")]
)
def test_class_splits_equal_the_published_class_lists(name, file_pattern):
    for part, class_names in load_published_classes(name).items():
        text = (LIST_DIRECTORY / name / file_pattern.format(part)).read_text()
        assert class_names == sorted(text.replace("/", "").split())


def test_class_splits_equal_those_of_the_published_image_lists():
    for part, class_names in load_published_classes("mini-imagenet").items():
        entries = read_entries(LIST_DIRECTORY / f"mini-imagenet/{part}.csv")
        assert set(class_names) == {entry.label for entry in entries}

    plantae_classes = load_published_classes("plantae")["train"]
    assert read_class_directories("auxiliary/labled_base_plantae_5.json") == plantae_classes
    cub_classes = load_target_splits("cub2010", 32)[0].classes
    assert read_class_directories("auxiliary/labled_base_cub_5.json") == cub_classes[:99]
    pencil_classes = load_target_splits("mini-imagenet-pencil", 32)[0].classes
    assert sorted(read_class_directories("dapn/val_new_domain.txt")) == pencil_classes


def test_the_published_cars_list_names_only_auxiliary_classes():
    auxiliary_list = LIST_DIRECTORY / "auxiliary/labled_base_cars_5.json"
    data = load_splits(make_test_settings("tt-net"), target="cars", auxiliary=auxiliary_list)
    assert data.auxiliary.classes == load_target_splits("cars", 32)[0].classes[:97]
    assert (len(data.auxiliary), len(data.validation), len(data.novel)) == (485, 2009, 2027)


@pytest.mark.parametrize(
    ("target", "auxiliary_count", "novel_count"),
    [
        ("cars", 98, 49),
        ("cub2010", 100, 50),
        ("flowers102", 51, 25),
        ("tu-berlin", 115, 52),  # ten classes of each split are also in mini-ImageNet
        ("mini-imagenet-pencil", 16, 20),
    ],
)
def test_each_benchmark_trains_and_evaluates_by_name(
    target, auxiliary_count, novel_count, cdfsl, tmp_path
):
    run_directory = tmp_path / "run"
    options = ["--source=mini-imagenet", f"--target={target}", "--preset=tutorial", "--shots=1"]
    options += ["--set=backbone.width=4", "--set=pretrain.steps=1", "--set=joint.steps=1"]
    assert cdfsl("train", "joint", *options, "--out", run_directory) == ""
    assert len(load_run(run_directory).recipe.classes["auxiliary"]) == auxiliary_count
    result = json.loads(cdfsl("evaluate", run_directory, "--queries=2", "--episodes=200", "--json"))
    assert result["data"] == f"{target} (novel)"
    assert result["classes"] == len(result["per_class"]) == novel_count


def test_the_table_1_commands_of_notebook_08_run(cdfsl, tmp_path, monkeypatch, caplog):
    cells = nbformat.read(NOTEBOOK_PATH, 4).cells
    (script,) = (cell.source for cell in cells if "for shots in 1 5; do" in cell.source)
    variables = {"target": "cars", "shots": 1, "method": "me-d2n"}
    variables |= {name: tmp_path / name for name in ("teacher", "run")}
    test_settings = TINY | {"images.size": 32, "head.steps": 0}
    monkeypatch.chdir(LIST_DIRECTORY / "auxiliary")

    results = []
    for command in re.findall(r"^ +cdfsl (.+)", script.replace("\\\n", ""), re.MULTILINE):
        arguments = Template(command).substitute(variables).split()
        if arguments[0] == "train":
            used_names = test_settings.keys() & select_used_settings(arguments[1], Settings())
            options = [f"--set={name}={test_settings[name]}" for name in used_names]
            assert cdfsl(*arguments, *options) == ""
        else:
            results.append(json.loads(cdfsl(*arguments, "--episodes=5", "--json")))
    assert [(result["data"], result["protocol"]) for result in results] == [
        ("cars (novel)", "published")
    ] * 2
    assert f"Reusing st-net from {variables['teacher']}" in caplog.text

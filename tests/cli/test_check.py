"""The `cdfsl check` command."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import write_icon_directories
from PIL import Image

from cdfsl_core import list_images
from cdfsl_core.classifier.diagnosis import AccuracyEstimate


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(write_icon_directories(tmp_path, ["a", "b", "c", "青椒"]))


@pytest.fixture
def check(cdfsl):
    """A function that runs the command with the model icons/dapn, and returns its JSON."""
    return lambda *paths: json.loads(cdfsl("check", "--model=icons/dapn", "--json", *paths))


def test_the_interval_is_wilson_s():
    assert AccuracyEstimate(10, 10).interval == pytest.approx((10 / (10 + 1.96**2), 1), abs=1e-4)


def test_clean_examples_have_consistent_counts_and_no_findings(check):
    result = check("support", "queries")
    assert result["held_out"] == 52
    assert [row["examples"] for row in result["classes"]] == [13] * 4
    error_count = sum(row["count"] for row in result["confusions"])
    assert result["accuracy"] == pytest.approx(100 * (1 - error_count / 52), abs=0.01)
    assert result["interval"][0] < result["accuracy"] <= result["interval"][1]
    assert result["accuracy"] > 80
    assert result["suspects"] == result["duplicates"] == []


def test_a_mislabelled_example_is_named_by_both_commands(cdfsl, check, caplog):
    shutil.copy(list_images("queries/青椒")[2], "support/a/wrong.png")
    result = check("support")
    assert "support/a/wrong.png" in result["suspects"]
    assert len(result["suspects"]) <= 2
    assert ["a", "青椒"] in [row["labels"] for row in result["confusions"]]
    text = cdfsl("check", "--model=icons/dapn", "support")
    assert "support/a/wrong.png (a) looks like 青椒" in text
    cdfsl("predict", "--model=icons/dapn", "--support=support", "queries")
    assert f"Possibly mislabelled: {', '.join(result['suspects'])}." in caplog.text


def test_an_image_of_no_class_is_a_suspect(check):
    Image.new("RGB", (32, 32)).save("queries/b/black.png")
    expected = {"path": "queries/b/black.png", "label": "b", "likely_label": None}
    assert expected in check("support", "queries")["suspect_details"]


def test_copies_are_listed_and_do_not_change_the_estimate(check):
    expected = check("support")
    first, second, third = list_images("support/a")[:3]
    shutil.copy(first, "support/a/z-copy.png")
    shutil.copy(second, "support/b/z-conflict.png")
    Image.open(third).resize((300, 300), Image.LANCZOS).save("support/a/z-large.jpg", quality=95)
    result = check("support")
    assert {Path(row["path"]).name: row["original"]["path"] for row in result["duplicates"]} == {
        "z-copy.png": str(first),
        "z-conflict.png": str(second),
        "z-large.jpg": str(third),
    }
    assert result | {"duplicates": []} == expected


def test_one_example_per_class_gives_no_estimate(cdfsl, check):
    rows = [f"{path},{path.parent.name}\n" for path in list_images("support")[::5]]
    Path("sheet.csv").write_text("path,label\n" + "".join(rows), encoding="utf-8")
    result = check("sheet.csv")
    assert result["accuracy"] is result["ci95"] is None
    assert "Add a second example" in cdfsl("check", "--model=icons/dapn", "sheet.csv")
    Path("more.csv").write_text(f"path,label\n{list_images('queries/a')[0]},a\n")
    text = cdfsl("check", "--model=icons/dapn", "sheet.csv", "more.csv")
    assert "from 2 held-out examples. It omits the classes with one example (3 of 4)" in text

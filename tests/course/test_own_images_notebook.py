"""Notebook 09 labels the reader's images, in whichever layout they are."""

import csv
import shutil
from pathlib import Path

import nbformat
import pytest
from helpers import write_icon_directories

from cdfsl_core.classifier.review.report import SIGNATURE
from cdfsl_core.errors import InputError
from cdfsl_core.plots.style import temporary_style

NOTEBOOK_PATH = Path(__file__).parents[2] / "notebooks" / "09_your_own_images.ipynb"
CLASS_NAMES = ["ambulance", "baby", "baseball", "battery"]  # of `write_icon_directories`


def run_notebook(**settings):
    """Runs the code cells with `settings`, without a kernel, and returns their variables."""
    cells = nbformat.read(NOTEBOOK_PATH, as_version=4).cells
    settings_source, *sources = (cell.source for cell in cells if cell.cell_type == "code")
    variables = {}
    exec(settings_source, variables)
    assert settings.keys() <= variables.keys()
    variables |= {"SUPPORT": "support", "QUERIES": "queries", "OUTPUT_DIRECTORY": "output"}
    variables |= {"MODEL": "icons/dapn"} | settings
    with temporary_style():
        for source in sources:
            exec(source.removeprefix("%matplotlib inline"), variables)
    return variables


def read_labels(path="output/labels.csv"):
    with open(path, encoding="utf-8") as file:
        return {Path(row["path"]): row["label"] for row in csv.DictReader(file)}


def keep_supports(shots):
    for class_name, count in zip(CLASS_NAMES, shots, strict=True):
        for path in sorted(Path("support", class_name).iterdir())[count:]:
            path.unlink()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(write_icon_directories(tmp_path / "reader"))


@pytest.mark.parametrize("shots", [(1, 1, 1, 1), (1, 2, 3, 5)])
def test_queries_are_labelled_and_scored_at_any_shots(shots):
    keep_supports(shots)
    variables = run_notebook(AUXILIARY="auxiliary", REJECT=False)
    labels = read_labels()
    assert len(labels) == 32
    accuracy = sum(label == path.parent.name for path, label in labels.items()) / 32
    assert accuracy == variables["accuracy"] > 0.5
    assert Path("output/review.html").read_bytes().startswith(SIGNATURE)


def test_queries_of_one_class_are_scored():
    variables = run_notebook(QUERIES="queries/baby")
    assert variables["true_labels"].tolist() == ["baby"] * 8
    assert len(read_labels()) == 8


def test_a_sheet_labels_unlabelled_queries_around_an_unreadable_one(caplog):
    lines = [f"{path},{path.parent.name}" for path in Path("support").glob("*/*")]
    Path("sheet.csv").write_text("\n".join(["path,label", *lines]))
    shutil.copytree("queries/baseball", "new")
    expected_paths = set(Path("new").absolute().iterdir())
    Path("new/00.png").write_text("truncated")

    variables = run_notebook(SUPPORT="sheet.csv", QUERIES="new")
    labels = read_labels()
    assert labels.keys() == expected_paths
    assert list(labels.values()).count("baseball") > 4
    assert not variables["is_labelled"].any()
    assert "00.png" in caplog.text


def test_queries_are_used_without_support_and_the_output_defaults_to_the_cache(capsys, tmp_path):
    run_notebook(SUPPORT=None, QUERIES="queries/ambulance/", OUTPUT_DIRECTORY=None)
    labels = read_labels(tmp_path / "cache/notebook-09/output/labels.csv")
    assert labels.keys() == set(Path("queries/ambulance").absolute().iterdir())
    assert "compared with the icon classes" in capsys.readouterr().out
    assert {path.name for path in Path().iterdir()} == {"auxiliary", "queries", "support"}


def test_unfamiliar_queries_are_unlabelled_and_edited_labels_are_not_overwritten():
    variables = run_notebook(QUERIES="auxiliary")
    rejected_count = list(read_labels().values()).count("")
    assert rejected_count == variables["is_unfamiliar"].sum() > 0

    Path("output/labels.csv").write_text("edited")
    with pytest.raises(InputError, match="labels.csv was edited"):
        run_notebook()
    assert Path("output/labels.csv").read_text() == "edited"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"QUERIES": "empty"}, "no images below .*empty. Correct QUERIES"),
        ({"QUERIES": "missing"}, "no images below .*missing. Correct QUERIES"),
        ({"QUERIES": "damaged"}, "No image below .*damaged is readable"),
        ({"QUERIES": None}, "Set QUERIES"),
        ({"SUPPORT": "empty"}, "empty has no class directories"),
    ],
)
def test_unusable_directories_are_named_in_the_error(settings, message):
    Path("empty").mkdir()
    Path("damaged").mkdir()
    Path("damaged/photo.jpg").touch()
    with pytest.raises(InputError, match=message):
        run_notebook(**settings)
    assert not Path("output").exists()

"""`path,label` sheets, as spreadsheets and `cdfsl predict` write them."""

import logging
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cdfsl_core import FewShotClassifier, list_images
from cdfsl_core.classifier.labelled_images import collect_labelled_images
from cdfsl_core.errors import InputError

EXPECTED = {"1.png": "cat", "2.png": "dog"}


def write_image(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (8, 8), value).save(path, "PNG")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working directory, with the images `shop/images/1.png` to `4.png`."""
    for number in range(1, 5):
        write_image(tmp_path / f"shop/images/{number}.png", number)
    monkeypatch.chdir(tmp_path)


def read_sheet(content, *other_entries):
    sheet_path = Path("shop/labels.csv")
    sheet_path.write_bytes(os.fsencode(content))
    examples = collect_labelled_images([*other_entries, sheet_path], None, "supports")
    files, labels = examples.images, examples.labels
    return {Path(file).name: label for file, label in zip(files, labels.tolist(), strict=True)}


SHEETS = {
    "plain": "path,label\nimages/1.png,cat\nimages/2.png,dog",
    "Excel": "\ufeffPath,Label,,\r\nimages\\1.png,cat,,\r\n,,,\r\n.\\images\\2.png,dog,,x\r\n",
    "semicolons": "sep=;\nlabel;note, or two;path\ncat;a, b;images/1.png\ndog;;images/2.png\n",
    "tabs and CR": "File name\tClass\rimages/1.png\tcat\rimages/2.png\tdog\r",
    "Numbers title": "Table 1\n\npath,label\nimages/1.png,cat\nimages/2.png,dog\n",
    "spaces": ' path , label\n images/1.png , cat \n "images/2.png", "dog"\n',
    "extra columns": ",image,class,path,label\n0,a,b,images/1.png,cat\n1,a,b,images/2.png,dog\n",
    "no header": "images/1.png,cat\nimages/2.png,dog\n",
    "no header, reordered": "cat;images/1.png\ndog;images/2.png\n",
    "other names": "Fotos\nTier;Datei\ncat;images/1.png\ndog;images/2.png\n",
    "joined files": "path,label\nimages/1.png,cat\n\ufeffpath,label\nimages/2.png,dog\n",
    "repeated row": "path,label\nimages/1.png,cat\nimages/2.png,dog\nimages/1.png,Cat\n",
    "working directory": "path,label\nshop/images/1.png,cat\nshop/images/2.png,dog\n",
    "bare names": "path,label\n1.png,cat\n2.png,dog\n",
    "other machine": "path,label\nC:\\shop\\images\\1.png,cat\nC:\\shop\\images\\2.png,dog\n",
    "sorted --top rows": "path;label;confidence\nimages/1.png;dog;0,1\nimages/2.png;dog;80 %\n"
    "images/1.png;cat;0,9\nimages/2.png;cat;0,2\nimages/3.png;;0,6\nimages/3.png;cat;0,4\n",
    "unreviewed": "path,label,review_status\nimages/1.png,cat,confirmed\nimages/2.png,dog,\n"
    "images/3.png,dog,unreviewed\n",
}


@pytest.mark.parametrize("name", SHEETS)
def test_every_form_of_a_sheet_gives_the_same_labels(name):
    assert read_sheet(SHEETS[name]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\nimages/1.png,cat\n\nimages/9.png,dog", r"1 of the 2 .*9\.png \(row 4\)"),
        ("path,label\nC:/a/images/1.png,a\nC:/a/images/9.png,b", r"1 of the 2 .*\(row 3\)"),
        ("path,label\nimages/1.png,cat\n,dog", "Row 3 .* no path"),
        ("path,label\nimages/1.png,cat, black", "Row 2 .* more cells"),
        ('path,label\nimages/1.png,"cat\nimages/2.png,dog', "Row 2 .* quotes"),
        ("path,label\nimages/1.png,#N/A", "Row 2 .* formula error"),
        ("path,label\nimages/1.png,cat\nimages/1.png,dog", "'cat' in row 2 and 'dog' in row 3"),
        ("path,label\nimages/1.png,crème".encode("cp1252"), "Row 2 .*'CSV UTF-8'"),
        ("path,label\nimages/1.png,cat".encode("utf-16"), "not a CSV sheet in UTF-8"),
        ("images/1.png,cat,black\nimages/2.png,dog,white", "which columns"),
        ("path,label,label\nimages/1.png,cat,dog", "which columns"),
        ("path,confidence\nimages/1.png,0.5\nimages/2.png,0.6", "which columns"),
        ("", "which columns"),
        ("path,label\n", "fewer than two classes"),
    ],
)
def test_a_malformed_sheet_is_refused_with_its_row(content, message):
    with pytest.raises(InputError, match=message):
        read_sheet(content)


def test_labels_stay_text(caplog):
    labels = ["007", "NA", "1e3", "7"]
    rows = [f"images/{number}.png,{label}" for number, label in enumerate(labels, 1)]
    assert list(read_sheet("\n".join(rows)).values()) == labels
    assert "separate classes '007' and '7'" in caplog.text


def test_rows_with_an_empty_label_are_skipped_with_a_message(caplog):
    caplog.set_level(logging.INFO)
    assert read_sheet(SHEETS["plain"] + "\nimages/3.png, \ndeleted.png\n") == EXPECTED
    assert "Skipped 2 row(s) of shop/labels.csv with an empty label: 4, 5." in caplog.text


def test_file_names_are_matched_literally_and_then_in_either_unicode_form():
    for value, name in enumerate(["a\\b.png", "a/b.png", "e\u0301.png", "\udce9.png", "scan"]):
        write_image(Path("shop", name), value)
    labels = read_sheet("path,label\na\\b.png,a\n\u00e9.png,b\n\udce9.png,c\nscan,d")
    assert labels == {"a\\b.png": "a", "e\u0301.png": "b", "\udce9.png": "c", "scan": "d"}


def test_paths_that_exist_in_both_directories_are_ambiguous():
    write_image(Path("images/1.png"), 100)
    Path("shop/labels.csv").write_text(SHEETS["plain"])
    files = collect_labelled_images("shop/labels.csv", None, "supports").images
    assert files == ["shop/images/1.png", "shop/images/2.png"]
    write_image(Path("images/2.png"), 101)
    with pytest.raises(InputError, match=r"Row 2 .* may mean .*shop/images/1\.png or"):
        read_sheet(SHEETS["plain"])


def test_sheets_merge_with_directories_and_each_other():
    write_image(Path("examples/Cat/a.png"), 100)
    write_image(Path("examples/Cat/b.png"), 150)
    Path("empty.csv").write_text("path,label\nshop/images/4.png,\n")
    Path("more.csv").write_text("path,label\nshop/images/3.png,dog\nshop/images/2.png,dog\n")
    labels = read_sheet(SHEETS["plain"], "examples", "empty.csv", "more.csv")
    assert labels == dict.fromkeys(["a.png", "b.png", "1.png"], "Cat") | dict.fromkeys(
        ["2.png", "3.png"], "dog"
    )


def test_a_sheet_fits_the_classifier_of_its_directories(classifier, root):
    rows = [f"{file},{file.parent.name}" for file in list_images(root / "support")]
    Path("labels.csv").write_text("\n".join(rows))
    fitted = FewShotClassifier("icons/dapn").fit("labels.csv")
    queries = list_images(root / "queries")
    np.testing.assert_allclose(fitted.predict_proba(queries), classifier.predict_proba(queries))


def test_the_output_of_predict_is_a_sheet(cdfsl, root):
    expected = {}
    directories = sorted((root / "support").iterdir())
    for directory, label in zip(directories, ["=1+1", "-1", "@a", 'b,"c"'], strict=True):
        expected[shutil.copy(next(directory.iterdir()), f"+{label}.png")] = label
        directory.rename(directory.with_name(label))
    options = ["--model", "icons/dapn", "--support", root / "support", "--top", 3]
    assert read_sheet(cdfsl("predict", *options, *expected)) == expected

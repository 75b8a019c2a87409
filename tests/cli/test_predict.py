"""The `cdfsl predict` command, end to end."""

import csv
import io
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import write_icon_directories
from PIL import Image, ImageOps

from cdfsl_core import FewShotClassifier, list_images
from cdfsl_core.classifier import embeddings
from cdfsl_core.cli.prediction_csv import write_predictions
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.images import load_image
from cdfsl_core.tutorial import save_class_directories
from cdfsl_core.utils.escaping import escape_formula

CLASS_NAMES = ["007", "=NA", "cre\u0300me, brûlée", "青椒"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(write_icon_directories(tmp_path, CLASS_NAMES))


@pytest.fixture
def predict(cdfsl):
    """A function that runs the command with the model icons/dapn, and returns its CSV rows."""

    def run_predict(*arguments):
        output = cdfsl("predict", "--model=icons/dapn", *arguments)
        similarity_header = ",similarity" if "--reject" in arguments else ""
        assert output.startswith(f"path,label,confidence{similarity_header}\n"), output
        return parse_csv(output)

    return run_predict


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def get_column(rows, name):
    return [row[name] for row in rows]


def load_gray_query():
    return load_image(list_images("queries")[0]).convert("L")


def test_the_csv_matches_the_estimator_and_a_saved_classifier(cdfsl, predict):
    rows = predict("--support=support", "--auxiliary=auxiliary", "--save=saved", "queries")
    classifier = FewShotClassifier("icons/dapn", "auxiliary").fit("support")
    labels = get_column(rows, "label")
    assert get_column(rows, "path") == [str(path) for path in list_images("queries")]
    assert [label.lstrip("'") for label in labels] == classifier.predict("queries").tolist()
    assert set(labels) == {"007", "'=NA", *CLASS_NAMES[2:]}
    confidences = [float(row["confidence"]) for row in rows]
    assert confidences == pytest.approx(classifier.predict_proba("queries").max(1), abs=1e-4)

    ranked_rows = parse_csv(cdfsl("predict", "--classifier=saved", "--top=9", "queries"))
    assert get_column(ranked_rows[::4], "label") == labels
    probabilities = [float(row["confidence"]) for row in ranked_rows[:4]]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1, abs=1e-3)


def test_a_1_shot_class_does_not_absorb_the_queries(predict):
    icons = load_icon_set("validation")
    save_class_directories(icons.select_classes(icons.classes[:1]), Path("unequal"), range(1))
    save_class_directories(icons.select_classes(icons.classes[1:]), Path("unequal"), range(8))
    save_class_directories(icons, Path("held-out"), range(8, 13))
    rows = predict("--support=unequal", "held-out")
    assert len(rows) == 145
    # Plain cosine scoring classifies 100 correctly.
    assert sum(Path(row["path"]).parent.name == row["label"] for row in rows) >= 100


def test_repeated_options_merge(predict):
    options = ["--auxiliary=auxiliary", "--top=9", "queries"]
    expected = predict("--support=support", *options)
    for source, target in [("support", "more-support"), ("auxiliary", "more-auxiliary")]:
        Path(target).mkdir()
        shutil.move(max(Path(source).iterdir()), target)
    options.insert(1, "--auxiliary=more-auxiliary")
    assert predict("--support=support", "--support=more-support", *options) == expected


def test_a_train_test_layout_uses_the_training_split(predict, caplog):
    shutil.copytree("support", "divided/train")
    shutil.copytree("queries", "divided/test")
    assert predict("--support=divided", "queries") == predict("--support=support", "queries")
    assert f"The supports are the classes of {Path('divided/train')}" in caplog.text


def test_signed_numeric_labels_are_unchanged(predict):
    shutil.copytree("support/007", "signed/-1")
    shutil.copytree("support/青椒", "signed/+1")
    rows = predict("--support=signed", "signed")
    assert get_column(rows, "label") == ["+1"] * 5 + ["-1"] * 5


def test_only_formulas_are_escaped():
    for value in (-1, "+1", "-0.5", "-1e-05", "a-b", "007"):
        assert escape_formula(value) == str(value)
    for value in ("=1", "-1+2", "+A1", "-inf", "@SUM(A1)", "\t=1", "-1\n=2"):
        assert escape_formula(value) == f"'{value}"


def test_named_files_are_read_whatever_their_names(predict):
    image_path = list_images("queries")[0]
    filenames = ["a.png", "b.dat", "c", ".d.png"]
    for filename in filenames:
        shutil.copy(image_path, filename)
    rows = predict("--support=support", *filenames)
    assert get_column(rows, "path") == filenames
    assert get_column(rows, "label") == [image_path.parent.name] * 4


def test_bit_depth_does_not_change_the_prediction(predict):
    gray = np.asarray(ImageOps.autocontrast(load_gray_query())) / 255
    encodings = {
        "reference.png": (255, "u1"),
        "10bit.png": (1023, "u2"),
        "12bit.tif": (4095, "u2"),
        "int32.tif": (255, "i4"),
        "float_0_1.tif": (1, "f4"),
        "float_0_65535.tif": (65535, "f4"),
    }
    for filename, (scale, dtype) in encodings.items():
        Image.fromarray((gray * scale).astype(dtype)).save(filename)
    reference, *rows = predict("--support=support", *encodings)
    assert get_column(rows, "label") == [reference["label"]] * 5
    confidences = [float(row["confidence"]) for row in rows]
    assert confidences == pytest.approx([float(reference["confidence"])] * 5, abs=0.01)


@pytest.mark.parametrize("color", ["black", "white"])
def test_drawings_on_transparency_remain_distinguishable(color, predict):
    for path in list_images("support")[::5]:
        drawing = Image.new("RGBA", (32, 32), color)
        drawing.putalpha(ImageOps.invert(load_image(path, 32).convert("L")))
        Path("drawings", path.parent.name).mkdir(parents=True)
        drawing.save(Path("drawings", path.parent.name, path.name))
    rows = predict("--support=drawings", "drawings")
    assert [row["label"].lstrip("'") for row in rows] == CLASS_NAMES


def test_malformed_exif_is_read_with_its_orientation(predict):
    # Orientation 6, and an XResolution tag of the wrong type.
    entries = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    image = load_gray_query()
    image.save("upright.jpg", quality=100)
    image.rotate(90, expand=True).save("rotated.jpg", exif=exif, quality=100)
    upright, rotated = predict("--support=support", "upright.jpg", "rotated.jpg")
    assert rotated["label"] == upright["label"]
    assert float(rotated["confidence"]) == pytest.approx(float(upright["confidence"]), abs=0.02)


def test_a_directory_s_skipped_files_are_counted_once(predict, caplog):
    Path("mixed").mkdir()
    for filename, image_format in [("a.jpg", "JPEG"), ("b.jp2", "JPEG2000"), ("c", "PNG")]:
        load_gray_query().save(Path("mixed", filename), format=image_format)
    for filename in ("scan.dcm", "notes.txt"):
        Path("mixed", filename).write_text("not an image")
    assert len(predict("--support=support", "mixed")) == 3
    assert caplog.text.count("Skipped 2 file") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need privileges")
def test_symlink_loops_give_each_image_one_row(predict):
    Path("loop").mkdir()
    load_gray_query().save("loop/a.png")
    for name in ("first", "second"):
        Path("loop", name).symlink_to(".")
    assert get_column(predict("--support=support", "loop"), "path") == ["loop/a.png"]


def test_unreadable_queries_are_named_and_the_rest_are_classified(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    shutil.copy(list_images("queries")[-1], "@valid.PNG")
    for filename in ("broken.jpg", "notes.txt"):
        Path(filename).write_text("not an image")
    unreadable = ["broken.jpg", "missing.png", "notes.txt"]
    command = [sys.executable, "-m", "cdfsl_core", "predict", "--support=support"]
    result = subprocess.run(
        [*command, "--model=icons/dapn", *unreadable, "@valid.PNG"],
        capture_output=True,
        encoding="utf-8",
    )
    (row,) = parse_csv(result.stdout)
    assert (row["path"], row["label"]) == ("'@valid.PNG", "青椒")
    assert result.returncode == 1
    assert "3 of the images" in result.stderr
    assert all(filename in result.stderr for filename in unreadable)


@pytest.mark.parametrize(("uses_every_core", "batch_count"), [(True, 1), (False, 2)])
def test_rows_are_written_before_the_last_query_is_read(uses_every_core, batch_count, monkeypatch):
    monkeypatch.setattr(embeddings.FeatureExtractor, "uses_every_core", uses_every_core)
    classifier, output = FewShotClassifier("icons/dapn").fit("support"), io.StringIO()
    written_counts = []

    def record_load(*arguments):
        written_counts.append(output.getvalue().count("\n"))
        return load_image(*arguments)

    monkeypatch.setattr(embeddings, "load_image", record_load)
    write_predictions(classifier, [str(list_images("queries")[0])] * 1000, output)
    assert len(parse_csv(output.getvalue())) == len(written_counts) == 1000
    assert max(np.arange(1000) - written_counts) <= batch_count * embeddings.MAX_BATCH_SIZE


def test_an_unfamiliar_image_is_counted_and_on_request_rejected(predict, caplog):
    Image.new("RGB", (32, 32)).save("black.png")
    arguments = ["--support=support", "--top=2", "black.png", list_images("queries")[0]]
    assert all(get_column(predict(*arguments), "label"))
    assert "Images classified: 2. Unfamiliar: 1 (50%" in caplog.text
    assert "Estimated accuracy: " in caplog.text
    rejected, first, second = predict("--reject", *arguments)
    assert (rejected["path"], rejected["label"]) == ("black.png", "")
    assert first["label"] and second["label"]
    assert float(rejected["similarity"]) < float(first["similarity"])


def test_one_shot_gives_no_normal_rate_of_unfamiliar_images(predict, caplog):
    predict("--support=support", "queries")
    assert "about 5% is normal" in caplog.text
    caplog.clear()
    for path in list_images("support"):
        if path.name != "00.png":
            path.unlink()
    predict("--support=support", "queries")
    assert "Unfamiliar: " in caplog.text
    assert "is normal" not in caplog.text


def test_a_mistyped_query_path_keeps_the_earlier_report(cdfsl, predict):
    arguments = ["--support=support", "--report=review.html"]
    predict(*arguments, list_images("queries")[0])
    expected = Path("review.html").read_bytes()
    message = cdfsl("predict", "--model=icons/dapn", *arguments, "--sort-into=sorted", "querys")
    assert "None of the images could be read" in message
    assert Path("review.html").read_bytes() == expected
    assert not Path("sorted").exists()


def test_saving_needs_no_queries_and_keeps_every_option(cdfsl, predict):
    assert cdfsl("predict", "--model=icons/dapn", "--support=support", "--save=saved") == ""
    options = ["--reject", "--transductive", "queries"]
    rows = predict("--classifier=saved", *options)
    assert rows == predict("--support=support", *options)
    assert rows != predict("--support=support", "--reject", "queries")


def test_a_correction_in_a_sheet_reaches_the_sorted_files(predict, caplog):
    Path("new").mkdir()
    Image.new("RGB", (32, 32)).save("new/black.png")
    shutil.copy(list_images("queries")[0], "new/icon.png")
    options = ["--support=support", "--reject", "--report=review.html", "new"]
    predict(*options, "--sort-into=first")
    assert sorted(map(str, Path("first").glob("*/*"))) == [
        "first/007/icon.png",
        "first/_unlabelled/black.png",
    ]
    assert "black.png" in Path("review.html").read_text(encoding="utf-8")

    Path("corrections.csv").write_text("path,label\nnew/icon.png,青椒\n", encoding="utf-8")
    for _ in range(2):
        predict(*options, "--support=corrections.csv", "--sort-into=second")
    assert list(Path("second").glob("*/icon*")) == [Path("second/青椒/icon.png")]
    assert "Copied 0 images into second. 2 were there already" in caplog.text


def test_invalid_options_are_rejected(cdfsl):
    Path("empty").mkdir()
    Path("thesis.txt").write_text("not a classifier")
    assert "either --support" in cdfsl("predict", "queries")
    assert "either --support" in cdfsl("predict", "--classifier=x", "--auxiliary=y", "queries")
    assert "Give the images" in cdfsl("predict", "--support=support")
    assert "thesis.txt exists" in cdfsl(
        "predict", "--support=support", "--report=thesis.txt", "queries"
    )
    assert "no images in empty" in cdfsl("predict", "--support=support", "empty")
    assert "thesis.txt exists" in cdfsl(
        "predict", "--support=support", "--save=thesis.txt", "queries"
    )

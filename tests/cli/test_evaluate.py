"""`cdfsl evaluate` on the user's own directories."""

import json
import shutil

import pytest
from helpers import make_class_sizes, write_noise_classes
from PIL import Image

from cdfsl_core.data.icons import load_icon_set


def write_icon_classes(directory, class_count, image_indices):
    icons = load_icon_set("validation")
    for class_index in range(class_count):
        (directory / f"c{class_index}").mkdir(parents=True)
        for index in image_indices:
            pixels = icons.array[icons.starts[class_index] + index]
            Image.fromarray(pixels).save(directory / f"c{class_index}/{index}.png")
    return directory


def evaluate_as_json(cdfsl, target, *options):
    command = ["evaluate", "icons/dapn", "--target", target, "--episodes=100", "--json"]
    return json.loads(cdfsl(*command, *options))


def test_all_seven_classes_are_scored_and_counted(cdfsl, tmp_path):
    target = write_icon_classes(tmp_path / "target", 7, range(13))
    result = evaluate_as_json(cdfsl, target)
    assert (result["classes"], result["images"], result["duplicates"]) == (7, 91, 0)
    assert list(result["per_class"]) == [f"c{index}" for index in range(7)]
    assert result["accuracy"] > 75
    output = cdfsl("evaluate", "icons/dapn", "--target", target, "--episodes=2")
    assert "(all unseen classes)" in output and "(7 classes, 5-way 5-shot" in output


def test_train_and_test_directories_score_like_one_directory(cdfsl, tmp_path):
    write_icon_classes(tmp_path / "divided/train", 5, range(3))
    write_icon_classes(tmp_path / "divided/test", 5, range(3, 10))
    undivided = write_icon_classes(tmp_path / "undivided", 5, range(10))
    result = evaluate_as_json(cdfsl, tmp_path / "divided", "--queries=5")
    expected = evaluate_as_json(cdfsl, undivided, "--queries=5")
    assert result["classes"] == 5
    assert result["per_class"] == expected["per_class"]


def test_duplicated_noise_scores_chance(cdfsl, tmp_path, caplog):
    target = write_noise_classes(tmp_path / "target", make_class_sizes("c", 40, 7), seed=8)
    expected = evaluate_as_json(cdfsl, target, "--queries=2")
    assert "Episodes need 13" in cdfsl("evaluate", "icons/dapn", "--target", target)
    for path in list(target.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} (1)"))

    result = evaluate_as_json(cdfsl, target)
    assert result == expected | {"duplicates": 280}
    assert result["accuracy"] == pytest.approx(20, abs=5)
    assert ": 280, such as" in caplog.text and "Using --queries 2" in caplog.text
    error = cdfsl("evaluate", "icons/dapn", "--target", target, "--queries=8")
    assert "Episodes need 13" in error

"""Which classes and images a run is tested on."""

import shutil
from dataclasses import replace

import pytest
from helpers import get_file_names, make_class_sizes, make_test_settings, write_noise_classes
from PIL import Image

from cdfsl_core.data.benchmarks.registry import BENCHMARKS
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.splits import load_splits
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation import held_out
from cdfsl_core.runs.config import RunConfig

SETTINGS = make_test_settings("me-d2n")
ALL_CLASSES = list(make_class_sizes("t", 8, 0))
NOVEL_CLASSES = ["t03", "t07"]
UNSEEN_CLASSES = ["t01", "t03", "t05", "t07"]


def create_run_config(method="me-d2n", source="icons", target="icons", auxiliary=None):
    return RunConfig.create(method, SETTINGS, load_splits(SETTINGS, source, target, auxiliary))


@pytest.fixture
def target(tmp_path):
    return write_noise_classes(tmp_path / "target", make_class_sizes("t", 8, 6), seed=1)


@pytest.fixture
def source(tmp_path):
    write_noise_classes(tmp_path / "source/train", make_class_sizes("s", 2, 3), seed=2)
    write_noise_classes(tmp_path / "source/test", make_class_sizes("u", 2, 3), seed=3)
    return tmp_path / "source"


def test_every_class_of_a_new_directory_is_scored_unless_it_was_trained_on(target, caplog):
    trained = [load_icon_set(split).classes[0] for split in ("source", "auxiliary")]
    untrained = [load_icon_set(split).classes[0] for split in ("source_test", "novel")]
    write_noise_classes(target, {name.upper(): 1 for name in trained + untrained}, seed=2)
    images = held_out(create_run_config(), target=target)
    assert set(images.classes) == {*ALL_CLASSES, *map(str.upper, untrained)}
    assert all(name.upper() in caplog.text for name in trained)


@pytest.mark.parametrize(
    ("test_prefix", "expected_sizes"), [("t", [5] * 3), ("T", [5] * 3), ("x", [2] * 3 + [3] * 3)]
)
def test_the_parts_of_a_new_directory_are_merged(test_prefix, expected_sizes, tmp_path):
    write_noise_classes(tmp_path / "data/train", make_class_sizes("t", 3, 2), seed=1)
    write_noise_classes(tmp_path / "data/test", make_class_sizes(test_prefix, 3, 3), seed=2)
    assert held_out(create_run_config(), target=tmp_path / "data").sizes.tolist() == expected_sizes


def test_classes_and_images_that_selected_the_weights_are_not_novel(target, tmp_path, caplog):
    config = create_run_config(target=target)
    best = replace(config, settings=SETTINGS.change({"validation.keep_best": True}))
    extended = replace(config, lineage={"extended.validation.keep_best": True})
    other = write_noise_classes(tmp_path / "other", {"t01": 2, "x": 2}, seed=2)
    shutil.copy(target / "t05/00.png", other / "x/copy.png")
    assert held_out(config, target=other).sizes.tolist() == [2, 3]
    for selected in (best, extended):
        images = held_out(selected, target=other)
        assert (images.classes, len(images)) == (["x"], 2)
    assert held_out(best).classes == NOVEL_CLASSES and "biased" not in caplog.text
    assert held_out(best, "validation").classes == ["t01", "t05"] and "biased" in caplog.text


def test_validation_classes_of_a_new_directory(target, tmp_path, caplog):
    config = create_run_config()
    assert held_out(config, "validation", target).classes == ["t01", "t05"]
    assert "--split novel also scores these" in caplog.text
    write_noise_classes(tmp_path / "data/train", make_class_sizes("t", 3, 2), seed=2)
    write_noise_classes(tmp_path / "data/val", make_class_sizes("t", 3, 1), seed=3)
    assert held_out(config, "validation", tmp_path / "data").sizes.tolist() == [1, 1, 1]


@pytest.mark.parametrize("method", ["me-d2n", "st-net"])
@pytest.mark.parametrize("relocate", [shutil.copytree, shutil.move])
def test_the_training_target_keeps_its_splits_when_relocated(method, relocate, target, tmp_path):
    config = create_run_config(method, target=target)
    assert held_out(config).classes == NOVEL_CLASSES
    relocated = relocate(target, tmp_path / "elsewhere/target")
    assert held_out(config, target=relocated).classes == NOVEL_CLASSES
    assert held_out(config, "validation", relocated).classes == ["t01", "t05"]


def test_a_renamed_target_is_recognized_by_the_recorded_classes(target, tmp_path):
    (auxiliary_list := tmp_path / "auxiliary.txt").write_text("t00/00.png 0\nt02/00.png 1\n")
    listed = create_run_config(target=target, auxiliary=auxiliary_list)
    source_only = create_run_config("st-net", target=target)
    source_only = replace(source_only, classes=source_only.classes | {"novel": NOVEL_CLASSES})
    renamed = target.rename(tmp_path / "renamed")
    unrelated = write_noise_classes(tmp_path / "unrelated", make_class_sizes("x", 8, 1), seed=2)
    for config in (listed, source_only):
        assert held_out(config, target=renamed).classes == NOVEL_CLASSES
        assert len(held_out(config, target=unrelated).classes) == 8


def test_other_images_with_the_same_class_names_are_a_new_target(target, tmp_path):
    other = write_noise_classes(tmp_path / "other", make_class_sizes("t", 8, 6), seed=2)
    assert held_out(create_run_config(target=target), target=other).classes == UNSEEN_CLASSES


def test_a_target_whose_class_indices_shifted_is_scored_on_its_unseen_classes(target):
    config = create_run_config(target=target)
    write_noise_classes(target, {"a": 1}, seed=2)
    assert held_out(config).classes == ["a", *UNSEEN_CLASSES]


def test_a_family_of_lists_keeps_its_splits_and_a_single_list_has_none(target):
    for index, name in enumerate(["train", "val", "test"]):
        (target / f"{name}.txt").write_text(f"t0{index}/00.png {index}\n")
    (target / "all.txt").write_text("t00/00.png 0\nt01/00.png 1\n")
    config = create_run_config()
    assert held_out(config, target=target / "test.txt").classes == ["t02"]
    assert held_out(config, target=target / "all.txt").classes == ["t00", "t01"]


def test_a_checkpoint_that_names_no_target_may_have_trained_on_the_auxiliary_classes(target):
    config = replace(create_run_config("st-net"), origin={"source": "icons"})
    assert held_out(config, target=target).classes == NOVEL_CLASSES
    assert held_out(replace(config, method="resnet10"), target=target).classes == ALL_CLASSES


def test_the_held_out_sets_equal_the_splits_of_training(source, target):
    for original, copy in [
        (source / "train/s00/00.png", source / "test/u00/copy.bmp"),
        (source / "test/u01/00.png", target / "t01/copy.bmp"),
        (target / "t00/00.png", target / "t03/copy.png"),
        (target / "t05/00.png", target / "t07/copy.bmp"),
    ]:
        Image.open(original).save(copy)
    data = load_splits(SETTINGS, source, target)
    config = RunConfig.create("me-d2n", SETTINGS, data)
    for split, expected in [
        ("source", data.source_test),
        ("validation", data.validation),
        ("novel", data.novel),
    ]:
        assert held_out(config, split).contents == expected.contents
    assert (len(data.source_test), len(data.validation), len(data.novel)) == (6, 12, 12)


def test_training_images_under_other_class_names_are_not_scored(source, target, tmp_path):
    config = create_run_config(source=source, target=target)
    other = write_noise_classes(tmp_path / "other", {"x": 1}, seed=4)
    shutil.copy(source / "train/s00/00.png", other / "x/source.png")
    shutil.copy(target / "t00/00.png", other / "x/auxiliary.png")
    shutil.copy(target / "t03/00.png", other / "x/novel.png")
    assert get_file_names(held_out(config, target=other), "x") == ["00.png", "novel.png"]


def test_a_benchmark_keeps_its_split_and_reports_its_duplicates(caplog):
    benchmark = write_noise_classes(
        BENCHMARKS["flowers102"].directory, make_class_sizes("f", 102, 1), seed=1
    )
    shutil.copy(benchmark / "f00/00.png", benchmark / "f03/copy.png")
    images = held_out(create_run_config(), target="flowers102")
    assert (len(images.classes), len(images)) == (25, 26)
    assert "kept in flowers102 (novel), as published: 1, such as" in caplog.text


def test_errors_name_the_split(target):
    with pytest.raises(InputError, match="Did you mean 'novel'"):
        held_out(create_run_config(), "Novel")
    config = create_run_config(source=target)
    with pytest.raises(InputError, match="has no test classes"):
        held_out(config, "source")
    with pytest.raises(InputError, match="no novel classes that the run has not trained on"):
        held_out(config, target=target)

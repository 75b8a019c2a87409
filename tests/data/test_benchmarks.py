"""The named data sets, on small trees in their official layouts."""

import io
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import make_test_settings, write_empty_classes, write_noise_classes
from PIL import Image
from scipy.io import savemat

from cdfsl_core.data.benchmarks.layouts import load_published_classes
from cdfsl_core.data.benchmarks.pencil import apply_pencil_filter
from cdfsl_core.data.benchmarks.registry import BENCHMARKS, MINI_IMAGENET_ALIASES
from cdfsl_core.data.splits import load_source_splits, load_splits, load_target_splits
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation import held_out
from cdfsl_core.runs.config import RunConfig

SETTINGS = make_test_settings("fsl")
MINI_CLASSES = load_published_classes("mini-imagenet")


def make_numbered_names(count):
    return [f"{number:03}" for number in range(count)]


def list_target_classes(name):
    return [images.classes for images in load_target_splits(name, 16)]


def make_mini_imagenet():
    for part, classes in MINI_CLASSES.items():
        write_empty_classes(BENCHMARKS["mini-imagenet"].directory / part, classes)


@pytest.mark.parametrize(
    ("name", "class_root", "count"),
    [("cub", "CUB_200_2011/images", 200), ("cub2010", "images", 200), ("flowers102", ".", 102)],
)
def test_class_directories_are_numbered_and_counted(name, class_root, count):
    directory = write_empty_classes(
        BENCHMARKS[name].directory / class_root, make_numbered_names(count)
    )
    assert list_target_classes(name) == [
        make_numbered_names(count)[0::2],
        make_numbered_names(count)[1::4],
        make_numbered_names(count)[3::4],
    ]
    (directory / "007").rename(directory / ".007")
    with pytest.raises(InputError, match=f"is incomplete, or is not {name}"):
        list_target_classes(name)


def test_places_keeps_the_first_200_images():
    directory = BENCHMARKS["places"].directory / "places365_standard/train"
    write_empty_classes(
        write_empty_classes(directory, make_numbered_names(365)[1:]), ["000"], images=201
    )
    assert [
        Path(path).stem for path in load_target_splits("places", 16)[0].contents["000"]
    ] == make_numbered_names(200)


def test_cars_follow_their_class_numbers_and_not_their_names():
    directory = BENCHMARKS["cars"].directory
    write_empty_classes(directory, ["cars_train"], images=196)
    (directory / "devkit").mkdir()
    fields = [(name, "O") for name in ("x1", "y1", "x2", "y2", "class", "fname")]
    rows = np.array([(1, 1, 9, 9, 196 - index, f"{index:03}.jpg") for index in range(196)], fields)
    names = np.array([f"car {999 - index}" for index in range(196)], "O")
    savemat(directory / "devkit/cars_train_annos.mat", {"annotations": rows})
    savemat(directory / "devkit/cars_meta.mat", {"class_names": names})
    auxiliary, _, novel = load_target_splits("cars", 16)
    assert auxiliary.classes[:2] == ["car 999", "car 997"]
    assert novel.contents["car 996"] == [str(directory / "cars_train/192.jpg")]

    (directory / "cars_train/005.jpg").unlink()
    with pytest.raises(InputError, match="005.jpg is missing"):
        list_target_classes("cars")
    (directory / "devkit/cars_meta.mat").write_text("<html>")
    with pytest.raises(InputError, match="Cannot read .*cars_meta.mat"):
        list_target_classes("cars")


def test_official_flowers():
    directory = write_empty_classes(BENCHMARKS["flowers102"].directory, ["jpg"], images=0)
    for index in range(1, 103):
        (directory / f"jpg/image_{index:05}.jpg").touch()
    savemat(directory / "imagelabels.mat", {"labels": np.arange(102, 0, -1, dtype=np.uint8)})
    assert load_target_splits("flowers102", 16)[2].contents["004"][0].endswith("image_00099.jpg")


def test_plantae_takes_the_largest_classes_and_keeps_the_published_ones_auxiliary():
    published_classes, directory = (
        load_published_classes("plantae")["train"],
        BENCHMARKS["plantae"].directory / "Plantae",
    )
    write_empty_classes(directory, ["small"])
    write_empty_classes(directory, [*published_classes, *make_numbered_names(100)], images=2)
    write_empty_classes(directory, ["00-largest"], images=601)
    auxiliary, validation, novel = load_target_splits("plantae", 16)
    assert auxiliary.classes == [*published_classes, "099"]
    assert validation.classes == make_numbered_names(100)[0::2]
    assert (
        novel.classes == [*make_numbered_names(99)[1::2], "00-largest"] and novel.sizes[-1] == 600
    )


def test_domainnet_follows_dapn():
    lists = load_published_classes("domainnet")
    for domain in ("real", "sketch"):
        write_empty_classes(
            BENCHMARKS[f"domainnet-{domain}"].directory / domain, sum(lists.values(), [])
        )
    data = load_splits(SETTINGS, "domainnet-real", "domainnet-sketch")
    sizes = [
        len(split.classes) for split in (data.source, data.auxiliary, data.validation, data.novel)
    ]
    assert sizes == [220, 55, 0, 70]
    assert "zigzag" in data.auxiliary.classes and "The_Mona_Lisa" in data.novel.classes
    assert data.origin == {"source": "domainnet-real", "target": "domainnet-sketch"}


def test_tiered_imagenet_is_selected_from_imagenet():
    lists, directory = (
        load_published_classes("tiered-imagenet"),
        BENCHMARKS["tiered-imagenet"].directory,
    )
    write_empty_classes(directory / "train", ["n00000001", *sum(lists.values(), [])])
    write_empty_classes(
        directory / "val", lists["val"][:1], images=3
    )  # ImageNet's own validation images
    sets = load_source_splits("tiered-imagenet", 16)
    assert [(len(split.classes), len(split)) for split in sets] == [
        (351, 351),
        (97, 97),
        (160, 160),
    ]


def test_tiered_imagenet_s_pickles_are_read_and_never_run(tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    def encode_png(gray):
        Image.new("L", (4, 4), gray).save(buffer := io.BytesIO(), "PNG")
        return np.frombuffer(buffer.getvalue(), np.uint8)[:, None].copy()

    (directory := BENCHMARKS["tiered-imagenet"].directory).mkdir(parents=True)
    for part, count in [("train", 351), ("val", 97), ("test", 160)]:
        labels = {"label_specific": np.arange(count)[::-1].copy(), "other": CreatesDirectory()}
        (directory / f"{part}_labels.pkl").write_bytes(pickle.dumps(labels, 4))
        images = [encode_png(index % 256) for index in range(count)]
        (directory / f"{part}_images_png.pkl").write_bytes(pickle.dumps(images, 4))
    auxiliary = load_target_splits("tiered-imagenet", 16)[0]
    assert auxiliary.array[:, 0, 0, 0].tolist() == list(range(96, -1, -1))
    assert not (tmp_path / "ran").exists()
    for damage in (os.unlink, lambda path: os.truncate(path, 9)):
        damage(auxiliary.contents["val-000"][0])
        assert load_target_splits("tiered-imagenet", 16)[0].array[0, 0, 0, 0] == 96
    os.utime(directory / "val_labels.pkl", (1, 1))
    assert load_target_splits("tiered-imagenet", 16)[0].contents == auxiliary.contents
    assert len(list((tmp_path / "cache/pickles").glob("[!.]*"))) == 3
    (directory / "val_images_png.pkl").write_bytes(pickle.dumps(images, 4)[:999])
    with pytest.raises(InputError, match="val_images_png.pkl .* Fetch them again"):
        list_target_classes("tiered-imagenet")


def test_mini_imagenet_as_ravi_s_files():
    directory = write_empty_classes(BENCHMARKS["mini-imagenet"].directory, ["images"], images=0)
    for part, classes in MINI_CLASSES.items():
        rows = [f"{class_name}01.jpg,{class_name}" for class_name in classes]
        (directory / f"{part}.csv").write_text("\n".join(["filename,label", *rows]))
        for class_name in classes:
            (directory / f"images/{class_name}01.jpg").touch()
    assert list_target_classes("mini-imagenet") == [MINI_CLASSES["val"], [], MINI_CLASSES["test"]]


def test_mini_imagenet_is_selected_from_a_stock_imagenet_directory(caplog):
    benchmark, wordnet_ids = BENCHMARKS["mini-imagenet"], sum(MINI_CLASSES.values(), [])
    directory, large = benchmark.directory, wordnet_ids[0]
    write_empty_classes(directory, ["val", "test"], images=2)  # flat, as ImageNet ships them
    write_empty_classes(directory / "train", ["n00000001", *wordnet_ids[1:]])
    write_empty_classes(directory / "train", [large], images=0)
    for number in range(1, 1301):
        (directory / "train" / large / f"{large}_{7 * number}.JPEG").touch()
    sampled = benchmark.read_splits()[0][large]
    assert len(set(sampled)) == 600 and "Ravi's train.csv" in caplog.text

    for part in MINI_CLASSES:
        rows = [f"{large}{rank:08}.jpg,{large}" for rank in (2, 1300)]
        (directory / f"{part}.csv").write_text("\n".join(["filename,label", *rows]))
    selected = [Path(file).name for file in benchmark.read_splits()[0][large]]
    assert selected == [f"{large}_14.JPEG", f"{large}_9100.JPEG"]
    Path(sampled[0]).unlink()
    with pytest.raises(InputError, match="do not match the 1299 images"):
        benchmark.read_splits()


def test_pencil_keeps_edges_and_removes_color():
    photograph = Image.new("RGB", (64, 64), "yellow")
    photograph.paste("navy", (32, 0, 64, 64))
    row = np.asarray(apply_pencil_filter(photograph))[0]
    assert (row[:32] == 255).all() and (row[32] < 64).all() and (row[45:] == 255).all()


def test_the_pencil_target_is_the_source_s_held_out_classes_filtered():
    for part, classes in MINI_CLASSES.items():
        write_noise_classes(BENCHMARKS["mini-imagenet"].directory / part, dict.fromkeys(classes, 1))
    data = load_splits(SETTINGS, "mini-imagenet", "mini-imagenet-pencil")
    assert (data.auxiliary.classes, data.novel.classes) == (
        MINI_CLASSES["val"],
        MINI_CLASSES["test"],
    )
    assert np.ptp(data.source_test.array, axis=-1).any()
    assert not np.ptp(data.novel.array, axis=-1).any()  # the same files, from another cache
    run_config = RunConfig.create("fsl", SETTINGS, data)
    assert held_out(run_config).classes == MINI_CLASSES["test"]
    with pytest.raises(InputError, match="no validation classes"):
        held_out(run_config, "validation")


def test_the_pencil_sets_are_marked_as_not_comparable(cdfsl, caplog):
    flagged_names = [
        row.split()[0] for row in cdfsl("data", "list").splitlines() if "comparable" in row
    ]
    assert flagged_names == ["mini-imagenet-pencil", "tiered-imagenet-pencil"]
    make_mini_imagenet()
    cdfsl("data", "describe", "mini-imagenet")
    assert "not comparable" not in caplog.text
    cdfsl("data", "describe", "mini-imagenet-pencil")
    assert "not comparable" in caplog.text


def test_sketches_of_mini_imagenet_s_classes_are_excluded_and_named(cdfsl, caplog):
    make_mini_imagenet()
    official = [
        "ant",
        "b (animal)",
        "b-side",
        "lion",
        *(f"z{name}" for name in make_numbered_names(246)),
    ]
    write_empty_classes(BENCHMARKS["tu-berlin"].directory / "png", official)
    data = load_splits(SETTINGS, "mini-imagenet", "tu-berlin")
    assert (data.auxiliary.classes[0], data.validation.classes[0]) == ("b_animal", "b-side")
    assert data.novel.classes[0] == "z003" and "has them: lion" in caplog.text
    assert set(" ".join(MINI_IMAGENET_ALIASES.values()).split()) < set(
        sum(MINI_CLASSES.values(), [])
    )

    output = " ".join(cdfsl("data", "describe", "tu-berlin", "--source", "mini-imagenet").split())
    assert "auxiliary 125 125 1-1 validation 63 63 1-1 novel 62 62 1-1" in output
    assert output.endswith("auxiliary: ant validation: none novel: lion")


def test_a_named_set_trains_and_evaluates_after_it_is_moved(cdfsl, tmp_path, monkeypatch):
    write_noise_classes(
        BENCHMARKS["flowers102"].directory, dict.fromkeys(make_numbered_names(102), 2)
    )
    options = ["--shots=1", "--set=backbone.width=4", "--set=pretrain.steps=1"]
    cdfsl("train", "resnet10", "--source=flowers102", *options, "--out", tmp_path / "run")
    monkeypatch.setenv("CDFSL_DATA", str((tmp_path / "named").rename(tmp_path / "moved")))
    options = ["--split=source", "--queries=1", "--episodes=50", "--json"]
    result = json.loads(cdfsl("evaluate", tmp_path / "run", *options))
    assert list(result["per_class"]) == make_numbered_names(102)[3::4]


def test_missing_data_sets_are_reported(cdfsl, tmp_path, monkeypatch, caplog):
    make_mini_imagenet()
    BENCHMARKS["tu-berlin"].directory.mkdir()
    rows = [row.split() for row in cdfsl("data", "list").splitlines()[2:]]
    assert [row[0] for row in rows] == list(BENCHMARKS)
    assert [row[0] for row in rows if row[2] == "present"] == [
        "mini-imagenet",
        "mini-imagenet-pencil",
    ]
    assert "Did you mean 'places'?" in cdfsl("data", "describe", "place")
    monkeypatch.chdir(write_empty_classes(tmp_path / "work", ["cub/a"]))
    assert "run: cdfsl data get cub" in cdfsl("data", "describe", "cub")
    assert "write ./cub" in caplog.text and "novel" in cdfsl("data", "describe", "./cub")

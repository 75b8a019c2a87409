"""The field's list files, as data sets and as auxiliary images."""

import json
from pathlib import Path
from shutil import rmtree

import pytest
from helpers import make_class_sizes, make_test_settings, write_empty_classes, write_noise_classes

from cdfsl_core.data.directories import find_class_files
from cdfsl_core.data.lists import read_list, select_listed_images
from cdfsl_core.data.splits import load_splits
from cdfsl_core.errors import InputError
from cdfsl_core.runs.config import select_used_settings

SETTINGS = make_test_settings("tt-net")
PATHS = ["/home/author/set/my images/b b/000.jpg", "/home/author/set/my images/a/001.jpg"]
CANONICAL_LISTS = {
    "l.json": json.dumps({"image_names": PATHS, "image_labels": [7, 12]}, indent=1) + "\n",
    "l.txt": f"{PATHS[0]} 7\n{PATHS[1]} 12\n",
    "l.csv": f"filename,label\n{PATHS[0]},b b\n{PATHS[1]},a\n",
}


def write_json(path, labels_by_path, **extra_arrays):
    arrays = {"image_names": list(labels_by_path), "image_labels": list(labels_by_path.values())}
    path.write_text(json.dumps(arrays | extra_arrays))
    return path


@pytest.mark.parametrize("name", CANONICAL_LISTS)
def test_lists_are_re_rooted_however_they_were_saved(name, tmp_path):
    directory, text = (
        write_empty_classes(tmp_path / "my images", ["a", "b b"], 2),
        CANONICAL_LISTS[name],
    )
    expected = {"b b": [str(directory / "b b/000.jpg")], "a": [str(directory / "a/001.jpg")]}
    windows = text.replace("/home", "C:").replace("/", "\\\\" if "json" in name else "\\")
    variants = [text, "\ufeff" + text, text.replace("\n", "\r\n"), text + "\n \n", windows]
    for variant in variants + [
        text.replace(",", delimiter) for delimiter in ";\t" if "csv" in name
    ]:
        (tmp_path / name).write_bytes(variant.encode())
        assert read_list(tmp_path / name) == expected
    assert list(read_list(tmp_path / name)) == (["a", "b b"] if "csv" in name else ["b b", "a"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l.json", "<html>", "as JSON with the arrays"),
        ("l.json", '{"image_names": ["a/000.jpg"], "image_labels": []}', "differ in length"),
        ("l.json", '{"image_names": ["a/000.jpg"], "image_labels": [1e999]}', "not an integer"),
        ("l.csv", "file,class\na/000.jpg,a", "under the header filename,label"),
        ("l.json", '{"image_names": ["a/000.jpg"], "image_labels": [null]}', r"\[0\].* is blank"),
        ("l.csv", "filename,label\na/000.jpg,a\na/001.jpg", "a/001.jpg on line 3 is blank"),
        ("l.csv", "filename,label\n\na/000.jpg, \n", "a/000.jpg on line 3 is blank"),
        ("l.csv", "filename,label\na/000.jpg,A\na/001.jpg,a", "differ only in case"),
        ("l.csv", "filename,label\na/000.jpg,x\n./a/../a/000.jpg,y", "two labels, 'x' and 'y'"),
        ("l.txt", "a/000.jpg 0\na/000.jpg 1", "two labels"),
        ("l.txt", "a/000.jpg 0\na/001.jpg", "line 2"),
        ("l.txt", "a/000.jpg 0\nb/000.jpg 1", "1 of the 2 images .* such as b/000.jpg"),
        ("l.tgz", "", "Give a .json, .csv or .txt file"),
    ],
)
def test_an_invalid_list_is_named(name, text, message, tmp_path):
    (write_empty_classes(tmp_path, ["a"], 2) / name).write_text(text)
    with pytest.raises(InputError, match=message) as exception_info:
        load_splits(SETTINGS, target=tmp_path / name)
    assert name in str(exception_info.value)


@pytest.mark.parametrize("stored", ["cr\u00e8me", "cre\u0300me"])
@pytest.mark.parametrize("listed", ["cr\u00e8me", "cre\u0300me"])
def test_paths_match_in_either_unicode_form(stored, listed, tmp_path):
    write_empty_classes(tmp_path, [stored])
    (files,) = read_list(write_json(tmp_path / "list.json", {f"{listed}/000.jpg": 0})).values()
    assert Path(*files).samefile(tmp_path / stored / "000.jpg")


def test_spellings_of_a_label_are_one_class(tmp_path):
    labels = ["CRÈME", "crème", " crème ", "cre\u0300me", "crème", "-1", "+1", "1"]
    rows = [f"flat/{index:03}.jpg,{label}" for index, label in enumerate(labels)]
    path = write_empty_classes(tmp_path, ["flat"], len(labels)) / "list.csv"
    path.write_text("\n".join(["filename,label", *rows]), "utf-8")
    sizes = {name: len(files) for name, files in read_list(path).items()}
    assert sizes == {"crème": 5, "-1": 1, "+1": 1, "1": 1}


@pytest.mark.parametrize("prefix", ["", "../", "/home/author/", "C:/data/", "{root}/"])
@pytest.mark.parametrize("class_directory", ["dog", "dog/puppies"])
def test_a_list_resolves_only_to_the_file_that_it_names(prefix, class_directory, tmp_path):
    domains = ["real", "sketch", "named/flowers102"]
    write_empty_classes(tmp_path, [f"{domain}/{class_directory}" for domain in domains])
    listed = f"sketch/{class_directory}/000.jpg"
    path = tmp_path / "real/list.csv"
    path.write_text(f"filename,label\n{prefix.format(root=tmp_path)}{listed},dog\n")
    assert Path(*read_list(path)["dog"]).samefile(tmp_path / listed)
    for remove in (lambda: (tmp_path / listed).unlink(), lambda: rmtree(tmp_path / "sketch")):
        remove()
        with pytest.raises(InputError, match="Cannot find 1 of the 1 images"):
            read_list(path)


@pytest.mark.parametrize("listed", ["images/{}", "{}"])
def test_a_missing_file_is_not_taken_from_another_directory(listed, tmp_path):
    write_empty_classes(tmp_path, ["images", "named/cub/images", "named/cars/images"], 2)
    path = write_empty_classes(tmp_path / "cub", ["images"], 1) / "list.txt"
    path.write_text("".join(f"{listed.format(f'{label:03}.jpg')} {label}\n" for label in range(2)))
    with pytest.raises(InputError, match="Cannot find 1 of the 2 images .*001.jpg"):
        read_list(path)


def test_a_list_resolves_into_the_named_data_set_that_it_mentions(tmp_path):
    write_empty_classes(
        tmp_path / "named", ["cars/train/n01234567", "mini-imagenet/train/n01234567"]
    )
    (path := tmp_path / "downloads/lists/train.csv").parent.mkdir(parents=True)
    path.write_text("filename,label\n/author/cars/source/train/n01234567/000.jpg,a")
    assert read_list(path) == {"a": [str(tmp_path / "named/cars/train/n01234567/000.jpg")]}
    (image := tmp_path / "named/mini-imagenet/train/n01234567/n0123456700000005.jpg").touch()
    path.write_text("filename,label\nn0123456700000005.jpg,n01234567")
    assert read_list(path) == {"n01234567": [str(image)]}
    path.write_text("filename,label\ntrain/n01234567/missing.jpg,a")
    with pytest.raises(InputError, match="Cannot find"):
        read_list(path)


def test_an_auxiliary_list_of_another_local_data_set_is_refused(tmp_path):
    contents = find_class_files(write_noise_classes(tmp_path / "real", {"dog": 1}))
    write_noise_classes(tmp_path / "sketch", {"cat": 1, "dog": 1})
    path = write_json(tmp_path / "list.json", {"sketch/dog/00.png": 0})
    with pytest.raises(InputError, match="the target has 0 such"):
        select_listed_images(path, contents)
    assert select_listed_images(write_json(path, {"real/dog/00.png": 0}), contents) == contents


def test_base_val_and_novel_lists_are_read_together(tmp_path):
    directory = write_empty_classes(tmp_path / "cars", ["source/flat"], 3)
    for index, part in enumerate(["base", "val", "novel"]):
        labels_by_path = {f"/old/cars/source/flat/{index:03}.jpg": index}
        write_json(directory / f"{part}.json", labels_by_path, label_names=["p", "q", "r"])
    for target in (directory, directory / "novel.json"):
        data = load_splits(SETTINGS, target=target)
        assert [split.classes for split in (data.auxiliary, data.validation, data.novel)] == [
            *map(list, "pqr")
        ]
    assert load_splits(SETTINGS, source=directory).source_test.classes == ["r"]
    write_empty_classes(directory, ["another class"])  # now it has class directories
    assert load_splits(SETTINGS, source=directory).source.classes == ["another class", "source"]


def test_a_single_list_is_split_by_index(tmp_path):
    write_empty_classes(tmp_path, ["flat"], 4)
    path = write_json(
        tmp_path / "any.json", {f"/old/flat/{index:03}.jpg": 10 - index for index in range(4)}
    )
    assert load_splits(SETTINGS, target=path).novel.classes == ["flat 10"]
    assert len(load_splits(SETTINGS, source=path).source.classes) == 4


def test_dapn_s_lists_share_their_classes_with_the_source_s_held_out_ones(tmp_path):
    for name, class_directory in {
        "train": "train/n1",
        "val": "val/n2",
        "test": "test/n3",
        "val_new_domain": "val_new_domain/n2",
        "test_new_domain_fsl": "test_new_domain/n3",
    }.items():
        (write_empty_classes(tmp_path, [class_directory]) / f"{name}.txt").write_text(
            f"{class_directory}/000.jpg 0\n" * 5
        )
    data = load_splits(SETTINGS, tmp_path / "train.txt", tmp_path / "val_new_domain.txt")
    assert data.auxiliary.contents == {"n2": [str(tmp_path / "val_new_domain/n2/000.jpg")]}
    assert [split.classes for split in (data.source, data.validation, data.novel)] == [
        ["n1"],
        [],
        ["n3"],
    ]


def test_an_auxiliary_list_selects_the_images(tmp_path):
    target = write_empty_classes(tmp_path / "target", "abcdefgh", 9)

    def select_auxiliary(labels_by_path):
        path = write_json(tmp_path / "list.json", labels_by_path)
        images = load_splits(SETTINGS, target=target, auxiliary=path).auxiliary
        return [
            Path(path).relative_to(target).as_posix() for path in sum(images.contents.values(), [])
        ]

    assert select_auxiliary({"/x/c/008.png": 0, "/x/a/003.jpg": 1}) == ["a/003.jpg", "c/008.jpg"]
    for unmatched in ("/x/z/003.jpg", "/x/d/003.jpg", "003.jpg"):  # absent, novel and ambiguous
        with pytest.raises(InputError, match=f"lists {unmatched}, and the target has [04] such"):
            select_auxiliary({unmatched: 0})
    with pytest.raises(InputError, match="into other classes"):
        select_auxiliary({"/x/c/008.jpg": 0, "/x/a/003.jpg": 0})


def test_a_listed_class_of_a_named_set_is_never_tested_on(tmp_path, caplog):
    write_empty_classes(tmp_path / "named/flowers102", make_class_sizes("f", 102, 1))
    path = write_json(tmp_path / "list.json", {"/x/f03/000.jpg": 0})
    data = load_splits(SETTINGS, target="flowers102", auxiliary=path)
    assert data.auxiliary.classes == ["f03"] and len(data.novel.classes) == 24
    assert "has them: f03" in caplog.text


@pytest.mark.parametrize("icons", [True, False])
def test_a_run_records_its_auxiliary_sample_as_a_list(icons, cdfsl, tmp_path):
    target = (
        "icons" if icons else write_noise_classes(tmp_path / "target", make_class_sizes("t", 10, 7))
    )
    changes = select_used_settings(
        "joint", make_test_settings("joint", {"pretrain.steps": 0, "joint.steps": 1})
    )
    command = ["train", "joint", "--target", target, "--out", tmp_path / "run"]
    command += [f"--set={name}={value}" for name, value in changes.items()]
    assert cdfsl(*command) == ""
    record = tmp_path / "run/auxiliary.json"
    arrays, sampled = json.loads(record.read_text()), load_splits(SETTINGS, target=target).auxiliary
    assert arrays["image_names"] == sum(sampled.contents.values(), [])
    assert cdfsl(*command, "--auxiliary", record) == ""  # the same run
    subset = dict(zip(arrays["image_names"][5:], arrays["image_labels"][5:], strict=True))
    other = write_json(tmp_path / "other.json", subset)
    assert "another run (the auxiliary images" in cdfsl(*command, "--auxiliary", other)

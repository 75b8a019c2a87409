"""`cdfsl data get`, against a local server."""

import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from helpers import write_empty_classes
from scipy.io import savemat

from cdfsl_core.data.benchmarks.download import CHECKSUMS
from cdfsl_core.data.benchmarks.registry import BENCHMARKS


def make_archive(class_count=4, root_name="CUB_200_2011"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for index in range(class_count):
            archive.addfile(tarfile.TarInfo(f"{root_name}/images/{index}/0.jpg"))
    return buffer.getvalue()


VALID_ARCHIVE, WARNING_PAGE = (
    make_archive(),
    b"<html>This file is too large to scan for viruses.</html>",
)


@pytest.fixture
def server(monkeypatch):
    """Serves `body` as a four-class `cub`, and stops after `sent_bytes` bytes."""

    class Handler(BaseHTTPRequestHandler):
        body, sent_bytes, status, requests = VALID_ARCHIVE, None, 200, 0

        def do_GET(self):
            Handler.requests += 1
            self.send_response(self.status)
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()
            self.wfile.write(self.body[: self.sent_bytes])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        url = f"http://127.0.0.1:{http.server_port}/birds.tgz"
        monkeypatch.setitem(
            BENCHMARKS, "cub", replace(BENCHMARKS["cub"], class_counts=(2, 1, 1), urls=(url,))
        )
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield Handler
        http.shutdown()


@pytest.fixture
def checksum(monkeypatch):
    monkeypatch.setitem(CHECKSUMS, "birds.tgz", f"md5:{hashlib.md5(VALID_ARCHIVE).hexdigest()}")


def list_data_directory(tmp_path):
    return sorted(path.name for path in (tmp_path / "named").iterdir() if path.suffix != ".lock")


def test_a_data_set_is_downloaded_once(server, checksum, cdfsl, tmp_path):
    (tmp_path / "named/.cub.part/CUB_200_2011/images/stale").mkdir(parents=True)
    assert cdfsl("data", "get", "cub") == ""
    assert [list(part) for part in BENCHMARKS["cub"].read_splits()] == [["0", "2"], ["1"], ["3"]]
    assert list_data_directory(tmp_path) == ["birds.tgz", "cub"]
    (tmp_path / "named/birds.tgz").unlink()
    assert cdfsl("data", "get", "cub") == "" and server.requests == 1


@pytest.mark.parametrize(
    ("failure_kind", "has_checksum", "message"),
    [
        ({"body": WARNING_PAGE}, True, "wrong checksum"),
        ({"body": WARNING_PAGE}, False, "a web page"),
        ({"sent_bytes": 100}, False, "Cannot download"),
        ({"body": VALID_ARCHIVE[:100]}, False, "truncated"),
        ({"status": 404}, False, "404"),
    ],
)
def test_a_failed_download_leaves_nothing(
    failure_kind, has_checksum, message, server, request, cdfsl, tmp_path, monkeypatch
):
    if has_checksum:
        request.getfixturevalue("checksum")
    with monkeypatch.context() as patch:
        for name, value in failure_kind.items():
            patch.setattr(server, name, value)
        error = cdfsl("data", "get", "cub")
    assert message in error and "--archive" in error and list_data_directory(tmp_path) == []
    assert cdfsl("data", "get", "cub") == "" and BENCHMARKS["cub"].read_splits()


@pytest.mark.parametrize(
    "body",
    [make_archive(class_count=3), make_archive(root_name="CropDisease")],
    ids=["short", "other"],
)
def test_another_data_set_is_rejected(body, server, cdfsl, tmp_path):
    server.body = body
    assert "is not cub with its 4 classes" in cdfsl("data", "get", "cub")
    assert list_data_directory(tmp_path) == ["birds.tgz"]


def test_the_larger_edition_is_not_taken_for_cub2010(cdfsl, tmp_path, monkeypatch):
    small = replace(BENCHMARKS["cub2010"], class_counts=(2, 1, 1), max_images=3)
    monkeypatch.setitem(BENCHMARKS, "cub2010", small)
    (tmp_path / "a.tgz").write_bytes(VALID_ARCHIVE)
    assert "is not cub2010" in cdfsl("data", "get", "cub2010", "--archive", tmp_path / "a.tgz")


def test_an_archive_in_the_data_directory_is_checked_and_never_replaced(
    server, checksum, cdfsl, tmp_path
):
    (archive := tmp_path / "named/birds.tgz").parent.mkdir()
    archive.write_bytes(WARNING_PAGE)
    assert "wrong checksum" in cdfsl("data", "get", "cub") and archive.read_bytes() == WARNING_PAGE
    archive.write_bytes(VALID_ARCHIVE)
    assert (
        cdfsl("data", "get", "cub") == ""
        and BENCHMARKS["cub"].read_splits()
        and not server.requests
    )


def test_manual_archives_may_be_several_and_have_a_wrapper_directory(server, cdfsl, tmp_path):
    (tmp_path / "a.tgz").write_bytes(make_archive(3, "download/CUB_200_2011"))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("download/CUB_200_2011/images/3/0.jpg", "")
    command = [
        "data",
        "get",
        "cub",
        *(f"--archive={tmp_path / name}" for name in ("a.tgz", "b.zip")),
    ]
    (user_file := tmp_path / "named/cub/notes.txt").parent.mkdir(parents=True)
    user_file.touch()
    assert "is not empty" in cdfsl(*command)
    user_file.unlink()
    assert cdfsl(*command) == "" and BENCHMARKS["cub"].read_splits() and not server.requests


def test_an_archive_cannot_write_outside_its_directory(server, cdfsl, tmp_path):
    server.body = make_archive(root_name="../outside")
    assert "Cannot unpack" in cdfsl("data", "get", "cub") and list_data_directory(tmp_path) == []


def test_a_data_set_without_urls_gives_instructions(cdfsl, tmp_path):
    error = cdfsl("data", "get", "mini-imagenet-pencil")
    assert "from ImageNet" in error and str(tmp_path / "named/mini-imagenet/train") in error


@pytest.mark.parametrize("image_root", [".", "stanford-cars"])
@pytest.mark.parametrize("devkit", ["devkit", "car_devkit/devkit", None])
def test_cars_is_assembled_from_its_images_and_its_devkit(image_root, devkit, cdfsl, tmp_path):
    write_empty_classes(tmp_path / "images" / image_root, ["cars_train", "cars_test"], images=196)
    (labels := tmp_path / "labels" / (devkit or "")).mkdir(parents=True)
    rows = [(index + 1, f"{index:03}.jpg") for index in range(196)]
    annotations = np.array(rows, [("class", "O"), ("fname", "O")])
    savemat(labels / "cars_train_annos.mat", {"annotations": annotations})
    savemat(labels / "cars_meta.mat", {"class_names": np.array([name for _, name in rows], "O")})
    image_archive, label_archive = (
        shutil.make_archive(tmp_path / name, "gztar", tmp_path / name)
        for name in ("images", "labels")
    )
    command = ["data", "get", "cars", "--archive", image_archive]
    for incomplete_command in (command[:3], command):
        assert "car_devkit.tgz" in cdfsl(*incomplete_command)
    label_files = [label_archive] if devkit else labels.iterdir()
    assert cdfsl(*command, *(f"--archive={file}" for file in label_files)) == ""
    assert [len(part) for part in BENCHMARKS["cars"].read_splits()] == [98, 49, 49]

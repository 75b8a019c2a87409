"""I/O errors, damaged files and interrupts: each gives a one-line error and loses no data."""

import errno
import json
import os
import shutil
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from cdfsl_core.data.cache import load_cached_images
from cdfsl_core.runs.config import METADATA_FILENAME
from cdfsl_core.runs.run import CHECKPOINT_FILENAME, SHIPPED_RUNS, WEIGHTS_FILENAME

TESTS = Path(__file__).parents[1]
DISK_FULL_ERROR = OSError(errno.ENOSPC, "No space left on device")
DAMAGE = {
    "emptied": lambda path: os.truncate(path, 0),
    "cut off": lambda path: os.truncate(path, path.stat().st_size - 10),
    "another run's": lambda path: shutil.copy(SHIPPED_RUNS / "dapn" / WEIGHTS_FILENAME, path),
    "another program's": lambda path: save_file({"w": torch.ones(1)}, path),
}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", [METADATA_FILENAME, WEIGHTS_FILENAME, CHECKPOINT_FILENAME])
def test_a_damaged_file_of_a_run_is_named_and_kept(name, damage, cdfsl, tmp_path):
    run = tmp_path / "run"
    train = ["train", "resnet10", "--set=backbone.width=4", "--set=pretrain.steps=0", "--out", run]
    assert cdfsl(*train) == ""
    if name == CHECKPOINT_FILENAME:
        (run / WEIGHTS_FILENAME).rename(run / CHECKPOINT_FILENAME)
    DAMAGE[damage](run / name)
    before = read_files(run)
    for command in [train] if name == CHECKPOINT_FILENAME else [train, ["evaluate", run]]:
        error = cdfsl(*command)
        assert error.startswith(f"Error: {run / name} ") and "Restore it" in error
        assert "\n" not in error and read_files(run) == before


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_stored_run_is_scored_and_a_newer_one_is_not_modified(stored_format, cdfsl, tmp_path):
    run = shutil.copytree(TESTS / f"format{stored_format}/run", tmp_path / "run")
    assert json.loads(cdfsl("evaluate", run, "--episodes=20", "--json"))["accuracy"] > 30
    assert "give its directory" in cdfsl("evaluate", run / WEIGHTS_FILENAME)
    (run / METADATA_FILENAME).write_text(json.dumps({"format": 4}))
    before = read_files(run)
    for command in (["evaluate"], ["train", "resnet10", "--out"]):
        assert cdfsl(*command, run).endswith("format 4, newer than 3. Upgrade cdfsl.")
    assert read_files(run) == before


@pytest.mark.parametrize("command", ["train dapn --out run", "evaluate icons/dapn", "figures"])
def test_requesting_a_missing_gpu_is_an_error(command, cdfsl, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.chdir(tmp_path)
    assert "There is no device 'cuda' here" in cdfsl(*command.split(), "--device=cuda")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("exception", "message"),
    [(DISK_FULL_ERROR, "Free some space"), (KeyboardInterrupt, "Repeat the command")],
)
def test_an_exception_while_unpacking_is_reported(
    exception, message, cdfsl, tmp_path, monkeypatch, caplog
):
    def unpack_partially(archive, out, **_):
        (out / "CUB_200_2011/images").mkdir(parents=True)
        raise exception

    monkeypatch.setattr(shutil, "unpack_archive", unpack_partially)
    (archive := tmp_path / "birds.tgz").touch()
    error_message = cdfsl("data", "get", "cub", "--archive", archive)
    assert error_message and message in f"{error_message} {caplog.text}"
    assert archive.exists() and not any(map(Path.is_dir, (tmp_path / "named").iterdir()))


def test_an_exception_while_decoding_cancels_the_other_images(tmp_path):
    def load_image(name):
        loaded.append(name)
        time.sleep(0.01)
        return Mock(Image.Image, tobytes=Mock(side_effect=KeyboardInterrupt))

    loaded = []
    with pytest.raises(KeyboardInterrupt):
        load_cached_images([str(index) for index in range(2000)], 8, load_image, version=0)
    assert len(loaded) < 2000 and not list((tmp_path / "cache/images").glob("[!.]*/[!.]*"))

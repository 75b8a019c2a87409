"""Files as the released ME-D2N code saves them."""

import json
import os
from collections import OrderedDict

import pytest
import torch
from helpers import make_class_sizes, write_noise_classes
from test_parity import CASES, assert_logits, build_fixed_model, make_fixed_episode

from cdfsl_core.errors import InputError
from cdfsl_core.methods.me_d2n import DSG
from cdfsl_core.runs import load_run, official
from cdfsl_core.runs.official import OfficialCheckpoint, get_official_name


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """The student of the parity test, and the teacher and backbone that it contains."""
    state = {"fc.0.bias": torch.ones(128), "mask_layer1.mask": torch.ones(2, 64, 1, 1)}
    for name, tensor in build_fixed_model("me-d2n", "student").state_dict().items():
        name = get_official_name(name)
        state[name] = tensor[..., None, None] if "conv2d" in name or "mask" in name else tensor
    directory = tmp_path_factory.mktemp("released")
    for kind, prefixes in {"student": "", "teacher": ("f", "gnn"), "backbone": "feature"}.items():
        selected = {name: tensor for name, tensor in state.items() if name.startswith(prefixes)}
        torch.save({"epoch": 399, "state": selected}, directory / f"{kind}.tar")
    return directory


def test_a_student_gives_the_released_code_s_logits(checkpoints):
    model, case = OfficialCheckpoint(checkpoints / "student.tar").to_run().model, CASES[0]
    episode = make_fixed_episode("target_episode", case, case["classes"][1])
    with torch.no_grad():
        logits = model.head(
            *episode.split_support_query(
                model.extract_features(episode.items).transpose(0, 1), dim=1
            )
        )
    assert_logits(logits[DSG], case["gated_logits"][1])


def test_a_head_is_scored_under_both_protocols(checkpoints, cdfsl, tmp_path, caplog, monkeypatch):
    small = official.Settings().change({"images.size": 32})
    monkeypatch.setattr(official, "Settings", lambda: small)
    target = write_noise_classes(tmp_path / "target", make_class_sizes("t", 20, 4))
    options = ["--target", target, "--shots=1", "--queries=3", "--episodes=4"]
    teacher = ["evaluate", checkpoints / "teacher.tar", *options]
    blind, published = cdfsl(*teacher).splitlines()
    assert "blind protocol" in blind and "grouped by their true labels" in caplog.text
    assert cdfsl(*teacher, "--protocol=published").splitlines() == [published]
    result = json.loads(cdfsl(*teacher, "--json"))
    assert (result["protocol"], result["published"]["protocol"]) == ("blind", "published")
    assert len(cdfsl("evaluate", checkpoints / "backbone.tar", *options).splitlines()) == 1
    assert "Add --target" in cdfsl("evaluate", checkpoints / "backbone.tar")


def test_a_backbone_replaces_pre_training_and_marks_the_run(checkpoints, cdfsl, tmp_path):
    command = ["train", "graph-head", "--preset=paper", "--set=images.size=32"]
    command += ["--set=pretrain.steps=0", "--out", tmp_path / "run"]
    backbone = ["--backbone", checkpoints / "backbone.tar"]
    assert cdfsl(*command, *backbone) == ""
    expected = torch.load(checkpoints / "backbone.tar")["state"]["feature.trunk.7.C2.weight"]
    loaded = load_run(tmp_path / "run").model.backbone.blocks[3][0].second[0].weight
    assert torch.equal(loaded, expected.half().float())
    assert "another run (the backbone file" in cdfsl(*command)
    extension = ["train", "graph-head", "--extend", tmp_path / "run", "--out", tmp_path / "long"]
    assert "Give the --backbone" in cdfsl(*extension, "--set=head.steps=1")
    assert "--preset paper" in cdfsl("train", "st-net", *backbone, "--out", tmp_path / "other")


def test_the_format_before_pytorch_1_6_gives_the_same_weights(checkpoints, tmp_path):
    expected = OfficialCheckpoint(checkpoints / "student.tar").state
    base = torch.arange(12.0).reshape(3, 4)
    expected |= {"view": base.T[1:], "base": torch.nn.Parameter(base), "empty": torch.ones(0)}
    path = tmp_path / "legacy.tar"
    saved = {"epoch": 399, "state": OrderedDict(expected)}
    torch.save(saved, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0"))
    assert b"cuda:0" in path.read_bytes()  # as if it had been saved from a GPU
    torch.testing.assert_close(OfficialCheckpoint(path).state, expected, rtol=0, atol=0)
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(InputError, match="damaged"):
        OfficialCheckpoint(path)


@pytest.mark.parametrize("is_zip", [True, False])
def test_other_files_are_refused_and_never_run(is_zip, cdfsl, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    saved = {"state": {}, "other": CreatesDirectory()}
    torch.save(saved, tmp_path / "code.tar", _use_new_zipfile_serialization=is_zip)
    assert "holds more than weights" in cdfsl("evaluate", tmp_path / "code.tar", "--target=icons")
    assert not (tmp_path / "ran").exists()
    torch.save({"state": {"feature.trunk.0.weight": torch.ones(64, 3, 3, 3)}}, tmp_path / "c4.tar")
    error = cdfsl("evaluate", tmp_path / "c4.tar", "--target=icons")
    assert "no feature.trunk.0.weight of shape (64, 3, 7, 7)" in error

"""Training, storing and scoring methods on timm backbones."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from helpers import (
    build_untrained_model,
    compute_losses,
    load_batch,
    make_class_sizes,
    make_test_settings,
    write_noise_classes,
)
from huggingface_hub import constants

from cdfsl_core import Trainer, evaluate, load_run, load_splits
from cdfsl_core.classifier.encoders import load_encoder
from cdfsl_core.data.augment import preprocess_images
from cdfsl_core.errors import InputError
from cdfsl_core.methods import METHODS
from cdfsl_core.models import timm_backbone
from cdfsl_core.models.gate import SOURCE, TARGET
from cdfsl_core.runs.run import create_model
from cdfsl_core.training import acceleration, loop
from cdfsl_core.training.code_fingerprint import compute_code_fingerprint
from cdfsl_core.training.optimizers import create_optimizer

FORMAT3_RUN = Path(__file__).parents[1] / "format3/run"
UNDIVIDED_MODEL = "xcit_nano_12_p16_224"  # its layers take the size of the token grid
create_timm_model = timm.create_model


def create_seeded_model(name, pretrained=True, **arguments):
    with torch.random.fork_rng():
        torch.manual_seed(123)
        return create_timm_model(name, **arguments)


@pytest.fixture(autouse=True)
def offline_hub(tmp_path, monkeypatch):
    """The hub is empty and offline, and "pre-trained" weights are those of a fixed seed."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(timm, "create_model", create_seeded_model)


def create_backbone_model(method, name, changes=None, pretrained=False):
    settings = make_test_settings(method, {"backbone.name": name} | (changes or {}))
    classes = {"source": ["a", "b"], "auxiliary": ["c", "d"]}
    return create_model(method, settings, classes, pretrained=pretrained)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("test_resnet", {}),
        ("test_convnext", {}),
        ("test_vit", {"img_size": 32}),
        (UNDIVIDED_MODEL, {"img_size": 32}),
    ],
)
def test_features_are_the_model_s_own_under_its_own_normalization(name, arguments):
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    network = create_seeded_model(name, num_classes=0, **arguments).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    expected = network(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
    model = create_backbone_model("resnet10", name, pretrained=True).eval()
    features = model.extract_features(preprocess_images(pixels, 32))
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_every_method_takes_a_step_or_gives_a_reason(name):
    refusals = {}
    for method in METHODS:
        try:
            model = build_untrained_model(
                method, {"backbone.name": name, "shots": 1, "queries": 1, "head.steps": 0}
            )
        except InputError as error:
            refusals[method] = str(error)
            continue
        if model.schedule.steps:
            compute_losses(model)["loss"].backward()
        if model.schedule.steps and method != "ppa":  # it trains on frozen features
            assert next(model.backbone.parameters()).grad.isfinite().all(), method
    assert refusals.keys() == {"fwt", "m-fwt"} | (
        {"wave-san", "m-wave-san"} if "vit" in name else set()
    )
    assert all(f"cannot use the backbone {name}: it " in reason for reason in refusals.values())


@pytest.mark.parametrize(
    ("method", "name", "changes", "message"),
    [
        ("me-d2n", UNDIVIDED_MODEL, {}, "student.gated_blocks=1"),
        ("joint", UNDIVIDED_MODEL, {"backbone.frozen_blocks": 2}, "frozen_blocks to 0 or 4"),
        ("joint", None, {"backbone.frozen_blocks": 2}, "Add --backbone"),
        ("joint", "resnet18.a1_in1", {}, "Did you mean 'resnet18.a1_in1k'"),
    ],
)
def test_settings_that_do_not_fit_the_backbone_are_refused(method, name, changes, message):
    with pytest.raises(InputError, match=message):
        create_backbone_model(method, name, changes)


def test_gates_mask_the_channels_of_a_transformer_s_last_two_layers():
    model = create_backbone_model("me-d2n", "test_vit").eval()
    network, images = model.backbone.network, torch.randn(2, 3, 32, 32)
    masks = model.compute_masks()
    for domain in (SOURCE, TARGET):
        features = model.extract_features(images, domain)  # (B, DSG and STD, D)
        hook = network.blocks[-2].register_forward_hook(
            lambda module, inputs, tokens, mask=masks[3][domain]: tokens * mask
        )
        with hook:
            expected = model.backbone(images) * masks[4][domain]
        torch.testing.assert_close(features[:, 0], expected)
        torch.testing.assert_close(features[:, 1], model.backbone(images))


@pytest.mark.parametrize(
    ("name", "trained_modules"), [("test_resnet", ("layer4",)), ("test_vit", ("blocks.5", "norm"))]
)
def test_frozen_blocks_keep_their_state_and_record_no_graph(name, trained_modules):
    changes = {"backbone.name": name, "backbone.frozen_blocks": 3, "backbone.lr_scale": 0.5}
    model = build_untrained_model("joint", changes)
    images = load_batch(model)["merged"].items
    assert not model.backbone.forward_features(images, blocks=3).requires_grad
    assert [group["lr"] for group in create_optimizer(model).param_groups] == [1.5e-3, 3e-3]
    before = {key: value.clone() for key, value in model.backbone.network.state_dict().items()}
    loop.fit(model, accelerate=True)
    after = model.backbone.network.state_dict()
    changed = [key for key in before if not torch.equal(before[key], after[key])]
    assert changed and all(key.startswith(trained_modules) for key in changed)
    with acceleration.mixed_precision(model):
        assert (
            model.backbone.forward_block(model.backbone.forward_features(images, 3), 4).dtype
            == torch.float32
        )


@pytest.mark.parametrize("update_statistics", [False, True])
def test_batch_norm_keeps_the_pre_trained_statistics_by_default(update_statistics):
    changes = {"backbone.update_statistics": True} if update_statistics else {}
    model = build_untrained_model("joint", {"backbone.name": "test_resnet"} | changes)
    batch_norm = model.backbone.network.bn1
    loop.fit(model)
    assert batch_norm.num_batches_tracked == (2 if update_statistics else 0)
    assert batch_norm.bias.any()  # it starts at zero, and is trained either way


def test_an_edit_to_the_adapter_changes_the_code_fingerprint(monkeypatch):
    settings = make_test_settings("joint", {"backbone.name": "vit_small_patch16_224"})
    before = compute_code_fingerprint("joint", settings)
    assert compute_code_fingerprint("joint", settings) == before
    monkeypatch.setattr(timm_backbone, "STD", (0.3, 0.3, 0.3))
    assert compute_code_fingerprint("joint", settings) != before


def test_a_run_starts_pre_trained_resumes_and_opens_offline(cdfsl, tmp_path, monkeypatch):
    def stop_at_step_3(model, losses, location, checkpoint):
        if location.endswith("step 3"):
            raise InputError("stopped")

    command = ["train", "joint", "--backbone=timm/test_resnet", "--set=images.size=32"]
    command += ["--set=joint.steps=4", "--set=joint.batch=4", "--set=joint.auxiliary_only=true"]
    command += ["--set=backbone.frozen_blocks=2", "--out"]
    assert cdfsl(*command, tmp_path / "a/run") == ""
    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop, "check_finite", stop_at_step_3)
        assert "stopped" in cdfsl(*command, tmp_path / "b/run")
    assert cdfsl(*command, tmp_path / "b/run") == ""

    monkeypatch.setattr(timm, "create_model", None)
    run, resumed = (load_run(tmp_path / f"{name}/run") for name in "ab")
    torch.testing.assert_close(resumed.model.state_dict(), run.model.state_dict(), atol=0, rtol=0)
    assert run.recipe.settings.backbone.name == "test_resnet.r160_in1k"
    assert run.recipe.settings.pretrain.steps == 0 and run.model.classifier.out_features == 100
    network, pretrained = (
        run.model.backbone.network,
        create_seeded_model("test_resnet", num_classes=0),
    )
    assert torch.equal(network.conv1[0].weight, pretrained.conv1[0].weight)
    assert not torch.equal(network.layer4[0].bn2.weight, pretrained.layer4[0].bn2.weight)
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    assert load_encoder(tmp_path / "a/run").network(preprocess_images(pixels, 32)).shape == (2, 96)


def test_a_wholly_frozen_method_without_other_weights_is_refused():
    settings = make_test_settings("protonet", {"backbone.frozen_blocks": 4})
    with pytest.raises(InputError, match="ProtoNet has nothing to train"):
        Trainer(load_splits(settings), backbone="test_resnet").train("protonet", settings)


def test_a_frozen_model_is_scored_by_its_name(cdfsl, tmp_path):
    command = ["evaluate", "test_vit", "--image-size=32", "--episodes=20", "--json"]
    result = json.loads(cdfsl(*command, "--split=validation", "--seed=1"))
    model = create_backbone_model("resnet10", "test_vit", pretrained=True)
    images = load_splits(model.settings).validation
    assert result["backbone"] == "test_vit.r160_in1k"
    assert result["accuracy"] == evaluate(model, images, 20, seed=1).accuracy
    assert result["accuracy"] != evaluate(model, images, 20).accuracy

    target = write_noise_classes(tmp_path / "target", make_class_sizes("c", 6, 6))
    assert json.loads(cdfsl(*command, "--target", target, "--queries=1"))["classes"] == 6
    assert "has no source" in cdfsl(*command, "--split=source")
    assert "Leave out --image-size" in cdfsl("evaluate", "icons/dapn", "--image-size=64")
    assert "icons/dapn" in cdfsl("evaluate", "dapn")


def test_a_run_of_format_3_opens_without_its_hub_repository(cdfsl, tmp_path):
    run = shutil.copytree(FORMAT3_RUN, tmp_path / "run")
    result = json.loads(cdfsl("evaluate", run, "--split=validation", "--episodes=20", "--json"))
    stored_accuracy = load_run(run).validation_history[-1]["accuracy"]
    assert result["backbone"].startswith("hf-hub:")
    assert result["accuracy"] == pytest.approx(stored_accuracy, abs=0.5) and stored_accuracy > 25

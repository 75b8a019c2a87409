"""Model names, and failures of the model hub."""

import json

import httpx2
import pytest
import timm
from huggingface_hub import constants
from safetensors.torch import save_file

from cdfsl_core import FewShotClassifier, list_images
from cdfsl_core.classifier.encoders import create_timm_encoder, load_encoder
from cdfsl_core.errors import InputError
from cdfsl_core.utils.defaults import DINOV2_MODEL


@pytest.fixture
def add_hub_model(tmp_path, monkeypatch):
    """A function that adds a randomly initialised model to an empty, offline hub cache."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    create_timm_encoder.cache_clear()

    def add_model(repository_id, architecture, **model_args):
        repository = tmp_path / "hub" / f"models--{repository_id.replace('/', '--')}"
        snapshot = repository / "snapshots" / ("0" * 40)
        snapshot.mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(snapshot.name)
        network = timm.create_model(architecture, **model_args)
        config = {
            "architecture": architecture,
            "model_args": model_args,
            "pretrained_cfg": network.pretrained_cfg,
        }
        (snapshot / "config.json").write_text(json.dumps(config))
        save_file(network.state_dict(), snapshot / "model.safetensors")
        return snapshot / "model.safetensors"

    yield add_model
    create_timm_encoder.cache_clear()


@pytest.mark.parametrize("model", [DINOV2_MODEL, "resnet18.a1_in1k"])
def test_timm_models_classify(model, root):
    supports, queries = list_images(root / "support")[::2], list_images(root / "queries")[::3]
    classifier = FewShotClassifier(model).fit(supports, [file.parent.name for file in supports])
    assert classifier.extractor_.encoders[0].size == 224
    assert classifier.score(queries, [file.parent.name for file in queries]) > 0.6


def test_hub_names_of_a_timm_model_are_that_model(add_hub_model):
    name = "test_resnet.r160_in1k"
    add_hub_model(f"timm/{name}", "test_resnet")
    expected = load_encoder(name)
    for prefix in ("timm/", "hf-hub:timm/"):
        create_timm_encoder.cache_clear()
        encoder = load_encoder(prefix + name)
        assert (encoder.name, encoder.fingerprint) == (name, expected.fingerprint)


@pytest.mark.parametrize(("architecture", "size"), [("test_resnet", 160), ("test_vit", 224)])
def test_another_owner_s_model_is_saved_by_its_hub_name(architecture, size, add_hub_model, root):
    add_hub_model("lab/model", architecture)
    supports = list_images(root / "support")[::5]
    FewShotClassifier("hf-hub:lab/model").fit(supports, range(4)).save(root / "saved")
    create_timm_encoder.cache_clear()
    loaded = FewShotClassifier.load(root / "saved")
    assert loaded.extractor_.encoders[0].size == size
    assert loaded.predict(supports).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("architecture", "model_args", "message"),
    [
        ("test_vit", {"global_pool": ""}, "returns tokens"),
        ("test_resnet", {"global_pool": ""}, "returns tokens or feature maps"),
        ("test_resnet", {"in_chans": 1}, "rejects a 160 x 160 image"),
    ],
)
def test_unsuitable_models_are_rejected(architecture, model_args, message, add_hub_model):
    add_hub_model("lab/model", architecture, **model_args)
    with pytest.raises(InputError, match=f"hf-hub:lab/model {message}"):
        load_encoder("hf-hub:lab/model")


def test_damaged_weights_give_the_command_that_replaces_them(add_hub_model):
    weights_path = add_hub_model("timm/test_resnet.r160_in1k", "test_resnet")
    weights_path.write_bytes(weights_path.read_bytes()[:-100])
    command = "hf download timm/test_resnet.r160_in1k model.safetensors --force-download"
    with pytest.raises(InputError, match=f"are damaged.*{command}"):
        load_encoder("test_resnet.r160_in1k")


@pytest.mark.parametrize("error_class", [httpx2.ProxyError, httpx2.ReadTimeout, RuntimeError])
def test_a_failed_download_gives_a_one_line_error(error_class, monkeypatch):
    def fail_download(*_, **__):
        raise error_class("first line\nsecond line")

    monkeypatch.setattr(timm, "create_model", fail_download)
    with pytest.raises(InputError, match=f"{error_class.__name__}: first line.*hf download"):
        load_encoder("resnet50.a1_in1k")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("resnet50.a1_in1k", "hf download timm/resnet50.a1_in1k model.safetensors"),
        ("hf-hub:lab/absent", "hf download lab/absent"),
        ("open-clip:lab/absent", "hf download lab/absent open_clip_config.json"),
        ("resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("timm/resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("icons/dpan", "Did you mean 'icons/dapn'"),
    ],
)
def test_an_unavailable_model_gives_the_remedy(model, message, add_hub_model):
    with pytest.raises(InputError, match=message):
        load_encoder(model)

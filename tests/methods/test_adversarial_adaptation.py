"""The competitors that adapt a source network with a GAN's losses: ADDA, M-ADDA and CyCADA."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from helpers import build_untrained_model, compute_losses, load_batch, make_test_settings

from cdfsl_core import Trainer, load_splits
from cdfsl_core.errors import InputError
from cdfsl_core.methods.competitors import adda, m_adda
from cdfsl_core.models.translation import ImageTranslator
from cdfsl_core.training.announcement import count_remaining_steps
from cdfsl_core.training.loop import fit


def list_modules_with_gradients(model, loss):
    model.zero_grad()
    loss.backward(retain_graph=True)
    parameters = model.named_parameters()
    return {name.split(".")[0] for name, p in parameters if p.grad is not None and p.grad.any()}


def test_the_adversarial_losses_have_opposite_labels_for_the_imitation():
    D, real, fake = adda.create_feature_discriminator(4), torch.randn(6, 4), torch.randn(6, 4)
    discriminator, generator = adda.compute_adversarial_losses(D, real, fake)
    bce, ones = F.binary_cross_entropy_with_logits, torch.ones(6, 1)
    torch.testing.assert_close(discriminator, bce(D(real), ones) + bce(D(fake), 0 * ones))
    torch.testing.assert_close(generator, bce(D(fake), ones))


@pytest.mark.parametrize("method", ["adda", "m-adda"])
def test_adda_trains_a_copy_of_a_frozen_source_encoder(method):
    model = build_untrained_model(method)
    source_encoder = model.teachers[0].backbone
    initial_weights = deepcopy(source_encoder.state_dict())
    torch.testing.assert_close(model.backbone.state_dict(), initial_weights)
    losses = compute_losses(model)
    assert list_modules_with_gradients(model, losses["discriminator"]) == {"D"}
    assert list_modules_with_gradients(model, losses["encoder"]) == {"backbone"}
    fit(model)
    torch.testing.assert_close(source_encoder.state_dict(), initial_weights, atol=0, rtol=0)
    assert not torch.equal(model.backbone.stem[0][0].weight, source_encoder.stem[0][0].weight)


@pytest.mark.parametrize("method", ["ppa", "adda", "m-adda", "cycada"])
def test_two_stages_share_protonet_s_steps(method):
    model = build_untrained_model(method, {"protonet.steps": 10})
    first_stage = build_untrained_model(model.prerequisites[0], {"protonet.steps": 10})
    assert model.schedule.steps == first_stage.schedule.steps == 5


def test_the_triplet_loss_draws_only_violating_negatives():
    features = torch.tensor([[0.0, 2.0], [3.0, 3.25]])[..., None]
    # The anchor 2 violates the margin with the negatives 3 and 3.25, and the anchor 3 with 2.
    hinges_of_2, hinge_of_3 = [2**2 - 1**2 + 1, 2**2 - 1.25**2 + 1], 0.25**2 - 1**2 + 1
    draws = {m_adda.triplet_loss(features).item() for _ in range(40)}
    assert draws == {(hinge + hinge_of_3) / 2 for hinge in hinges_of_2}
    assert m_adda.triplet_loss(torch.tensor([[0.0, 1.0], [9.0, 10.0]])[..., None]) == 0


def test_m_adda_pulls_each_target_feature_to_its_nearest_source_center():
    target = torch.tensor([[1.0, 0.0], [9.0, 2.0]])
    assert m_adda.magnet_loss(target, torch.tensor([[0.0, 0.0], [10.0, 0.0]])) == (1 + 5) / 2
    model = build_untrained_model("m-adda")
    assert model.centers.shape == (4 * 100, 32)  # each rotation of a class has its own
    losses = compute_losses(model)
    expected = losses["discriminator"] + losses["encoder"] + losses["magnet"]
    torch.testing.assert_close(losses["loss"], expected)


@pytest.mark.parametrize("size", [16, 30, 33])
def test_a_translator_starts_as_the_identity_at_any_size(size):
    images = torch.randn(2, 3, size, size)
    assert torch.equal(ImageTranslator()(images), images)


def test_the_cycle_loss_is_zero_only_for_inverse_translators():
    model = build_untrained_model("cycada")
    source, target = load_batch(model)["minibatch"].items.chunk(2)
    model.to_target.output.bias.data.fill_(0.5)
    losses = model.compute_translation_losses(source, target)
    assert losses["cycle"].item() == pytest.approx(2 * 0.5)
    for name in ("cycle", "semantic"):
        assert list_modules_with_gradients(model, losses[name]) == {"to_target", "to_source"}
    model.to_source.output.bias.data.fill_(-0.5)
    cycle = model.compute_translation_losses(source, target)["cycle"]
    assert cycle.item() == pytest.approx(0, abs=1e-6)


def test_cycada_s_classifier_trains_on_translated_source_images():
    model, inputs = build_untrained_model("cycada"), []
    batch = load_batch(model)
    model.to_target.output.bias.data.fill_(0.5)
    model.backbone.register_forward_pre_hook(lambda _, x: inputs.append(x[0]))
    losses = model.compute_loss(batch, progress=0.5)
    source, target = batch["minibatch"].items.chunk(2)
    torch.testing.assert_close(inputs[0], torch.cat([source + 0.5, target]))
    assert list_modules_with_gradients(model, losses["cls"]) == {"backbone", "classifier"}


def test_a_two_stage_run_announces_its_own_steps_and_cannot_be_extended(tmp_path):
    settings = make_test_settings("adda", {"protonet.steps": 4})
    trainer = Trainer(load_splits(settings))
    run = trainer.train("adda", settings, tmp_path / "run")
    assert count_remaining_steps(run.recipe, None) == run.history[-1]["step"] == 2
    longer = settings.change({"protonet.steps": 8})
    with pytest.raises(InputError, match=r"shares protonet\.steps with its earlier stage source-"):
        trainer.train("adda", longer, tmp_path / "longer", extend=tmp_path / "run")

from math import exp

import pytest
import torch
from helpers import build_untrained_model, compute_losses

from cdfsl_core.losses import domain_loss, entropy, entropy_weight
from cdfsl_core.models.alignment import (
    Conditioning,
    Embedding,
    compute_reversal_coefficient,
    confusion_loss,
    reverse_gradient,
)
from cdfsl_core.models.resnet import ResNet
from cdfsl_core.settings import AlignmentConfig, BackboneConfig
from cdfsl_core.training.loop import fit


def find_trained_modules(model, loss):
    """The top-level parts of the model that a loss has a gradient for."""
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True, retain_graph=True)
    return {
        name.split(".")[0]
        for name, gradient in zip(names, gradients, strict=True)
        if gradient is not None and gradient.any()
    }


def test_resnet18_is_torchvision_s():
    from torchvision.models import resnet18

    model, reference = ResNet(18, BackboneConfig()).eval(), resnet18().eval()
    reference.fc = torch.nn.Identity()
    model.load_state_dict(
        dict(zip(model.state_dict(), reference.state_dict().values(), strict=True))
    )
    x = torch.randn(2, 3, 84, 84)
    torch.testing.assert_close(model(x), reference(x))


def test_gradient_reversal_flips_the_sign():
    x = torch.tensor([1.0, -2], requires_grad=True)
    y = reverse_gradient(x, 0.5)
    y.square().sum().backward()
    assert y.tolist() == [1, -2] and x.grad.tolist() == [-1, 2]


def test_confusion_trains_the_discriminator_down_and_the_features_up():
    model = build_untrained_model("dapn").eval()
    f, g = torch.randn(6, 32, requires_grad=True), torch.randn(6, 100).softmax(1).requires_grad_()
    is_source, inputs = torch.arange(6) < 3, (f, model.D.layers[0].weight)
    plain = domain_loss(model.D(f, g), is_source, entropy_weight(entropy(g)))
    strength = 3 * compute_reversal_coefficient(0.1)
    assert strength == pytest.approx(3 * (2 / (1 + exp(-1)) - 1))
    reverse = confusion_loss(model.D, f, g, is_source, strength)
    torch.testing.assert_close(reverse, plain)
    assert torch.autograd.grad(reverse, g, retain_graph=True, allow_unused=True) == (None,)
    for scale, actual, expected in zip(
        (-strength, 1),
        torch.autograd.grad(reverse, inputs),
        torch.autograd.grad(plain, inputs),
        strict=True,
    ):
        assert expected.any()
        torch.testing.assert_close(actual, scale * expected, atol=1e-8, rtol=1e-3)


def test_the_reversal_follows_its_setting_and_the_progress():
    def compute_gradient(reversal, progress):
        model = build_untrained_model("dapn", {"dapn.reversal": reversal})
        loss = compute_losses(model, progress)["dc"]
        return torch.autograd.grad(loss, model.embedding.attend.bias)[0]

    ratio = 3 * compute_reversal_coefficient(0.1) / compute_reversal_coefficient(0.5)
    expected = ratio * compute_gradient(reversal=1, progress=0.5)
    assert expected.any()
    torch.testing.assert_close(compute_gradient(3, 0.1), expected, atol=1e-9, rtol=1e-3)


def test_the_embedding_is_an_autoencoder_times_attention():
    f, module = torch.randn(4, 8), Embedding(8, AlignmentConfig())
    expected = module.decode(module.encode(f).relu()) * module.attend(f).sigmoid()
    torch.testing.assert_close(module(f), expected)
    assert torch.equal(Embedding(8, AlignmentConfig(identity_start=True))(f), f)
    assert torch.equal(Embedding(8, AlignmentConfig(autoencoder=False, attention=False))(f), f)


def test_conditioning_is_the_outer_product_or_approximates_it():
    exact = Conditioning(2, 2, AlignmentConfig(outer_product_limit=4))
    assert exact(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 4]])).tolist() == [[3, 4, 6, 8]]
    f, g = torch.rand(3, 8), torch.rand(3, 5)
    random = Conditioning(8, 5, AlignmentConfig(outer_product_limit=39, map_size=200_000))
    T = random(f, g)
    assert T.shape == (3, 200_000) and not list(random.parameters())
    torch.testing.assert_close(T @ T.T, (f @ f.T) * (g @ g.T), rtol=0.05, atol=0)


def test_each_loss_reaches_its_own_parts():
    model = build_untrained_model("dapn")
    losses = compute_losses(model)
    assert (
        find_trained_modules(model, losses["ps"])
        == find_trained_modules(model, losses["pd"])
        == {"backbone", "embedding"}
    )
    assert find_trained_modules(model, losses["dc"]) == {"backbone", "embedding", "D"}
    assert find_trained_modules(model, losses["ds"]) == {
        "backbone",
        "D_tilde",
    }  # before the embedding
    assert find_trained_modules(model, losses["loss"]) >= {"w", "G_tilde"}


def test_the_discriminative_loss_is_not_reversed():
    model = build_untrained_model("dapn").eval()
    before = compute_losses(model)["ds"]
    before.backward()
    torch.optim.SGD(model.backbone.parameters(), lr=0.01).step()
    assert compute_losses(model)["ds"] < before


@pytest.mark.parametrize("reweighting", [True, False])
def test_the_total_is_equation_13(reweighting):
    model = build_untrained_model("dapn", {"dapn.reweighting": reweighting})
    at_zero = compute_losses(model)
    model.w.data = w = torch.tensor([1.0, -1, 2, 0.5])
    terms = torch.stack([at_zero[name] for name in ("ps", "pd", "dc", "ds")])
    change = (w / 2 + (torch.exp(-w) - 1) * terms).sum() * reweighting
    torch.testing.assert_close(compute_losses(model)["loss"], at_zero["loss"] + change)


@pytest.mark.parametrize(
    ("switch", "removed_losses"),
    [
        *[("prototypes", {"ps", "pd"}), ("confusion", {"dc"}), ("discrimination", {"ds"})],
        *[
            (name, set())
            for name in (
                "autoencoder",
                "attention",
                "conditioning",
                "entropy_weights",
                "reweighting",
            )
        ],
    ],
)
def test_each_part_can_be_switched_off(switch, removed_losses):
    full, ablated = (
        build_untrained_model("dapn"),
        build_untrained_model("dapn", {f"dapn.{switch}": False}),
    )
    histories = fit(full), fit(ablated)
    assert (
        histories[1][0].keys() & {"ps", "pd", "dc", "ds"}
        == {"ps", "pd", "dc", "ds"} - removed_losses
    )
    assert not torch.equal(full.backbone.stem[0][0].weight, ablated.backbone.stem[0][0].weight)


def test_without_prototypes_the_prediction_is_the_nearest_support_s_class():
    support, query = torch.tensor([[[[0.0], [10]], [[2], [3]]]]), torch.tensor([[[0.5]]])
    assert build_untrained_model("dapn").compute_logits(support, query).argmax() == 1
    assert (
        build_untrained_model("dapn", {"dapn.prototypes": False})
        .compute_logits(support, query)
        .argmax()
        == 0
    )


def test_fsl_is_dapn_with_every_addition_off():
    disabled_switches = ("autoencoder", "attention", "confusion", "discrimination", "reweighting")
    ablated, fsl = (
        compute_losses(
            build_untrained_model("dapn", {f"dapn.{name}": False for name in disabled_switches})
        ),
        compute_losses(build_untrained_model("fsl")),
    )
    torch.testing.assert_close(ablated["ps"] + ablated["pd"], fsl["loss"])
    assert compute_losses(build_untrained_model("protonet")).keys() == {"loss", "ps"}

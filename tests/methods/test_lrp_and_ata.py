"""The two competitors that train the graph head on altered episodes."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import build_untrained_model, compute_losses, load_batch

from cdfsl_core.losses import episode_loss
from cdfsl_core.methods.competitors import ata, lrp
from cdfsl_core.models.graph_head import GraphHead
from cdfsl_core.settings import HeadConfig


def test_lrp_conserves_the_relevance_of_each_graph():
    torch.manual_seed(0)
    head = GraphHead(16, 3, HeadConfig(projection=8, width=4)).double()
    nodes = head.build_nodes(torch.randn(2, 3, 2, 16).double(), torch.randn(2, 6, 16).double())
    trace = head.pass_messages(nodes)
    expected = lrp.compute_output_relevance(trace.logits).sum((2, 3))  # (episodes, graphs)
    relevance = lrp.compute_node_relevance(head, trace, epsilon=0)
    assert relevance.shape == nodes.shape
    torch.testing.assert_close(relevance.sum((2, 3)), expected)


def test_the_epsilon_rule_is_input_times_gradient_for_a_linear_map():
    x = torch.randn(1, 2, 4, 3, dtype=torch.float64, requires_grad=True)
    A, linear = torch.rand(1, 2, 4, 4).double(), torch.nn.Linear(6, 5, bias=False).double()
    z = linear(torch.cat([x, A @ x], -1))
    (gradient,) = torch.autograd.grad(z.sum(), x)
    torch.testing.assert_close(lrp.propagate_convolution(z, x, A, linear, 0), x * gradient)


def test_a_class_above_chance_has_positive_relevance():
    relevance = lrp.compute_output_relevance(torch.tensor([0.5, 0.3, 0.1, 0.1]).log())
    assert (relevance > 0).tolist() == [True, True, False, False]
    assert relevance[0].item() == pytest.approx(np.log(3), abs=1e-6)


@pytest.mark.parametrize(
    ("method", "plain", "shots", "weight"), [("lrp", "st-net", 5, 1), ("m-lrp", "m-base", 1, 0.5)]
)
def test_lrp_adds_a_reweighted_loss_to_its_baseline_s(method, plain, shots, weight, monkeypatch):
    model = build_untrained_model(method, {"shots": shots})
    model.head.output.reset_parameters()
    baseline = build_untrained_model(plain, {"shots": shots})
    baseline.load_state_dict(model.state_dict())
    losses = compute_losses(model)
    torch.testing.assert_close(losses["fsl"], compute_losses(baseline)["loss"])
    torch.testing.assert_close(losses["loss"], losses["fsl"] + weight * losses["lrp"])
    assert not torch.isclose(losses["lrp"], losses["fsl"])

    monkeypatch.setattr(lrp, "compute_output_relevance", torch.zeros_like)
    losses = compute_losses(model)
    torch.testing.assert_close(losses["lrp"], losses["fsl"])


@pytest.mark.parametrize("method", ["ata", "m-ata"])
def test_ata_raises_the_loss_through_the_pixels_alone(method):
    model = build_untrained_model(method)
    episode, weights = load_batch(model)["episode"], deepcopy(model.state_dict())
    adversarial = model.train().ascend_pixels(episode)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert model.backbone.training and all(p.grad is None for p in model.parameters())
    assert (adversarial.items != episode.items).flatten(1).any(1).all()
    before, after = (
        episode_loss(model.eval().classify_episode(e), e.labels) for e in (episode, adversarial)
    )
    assert after > before


def test_ata_trains_on_the_filtered_and_ascended_episode(monkeypatch):
    model, inputs = build_untrained_model("ata"), []
    batch = load_batch(model)
    batch["kernel"] = torch.eye(3).flip(0).view(3, 3, 1, 1)  # it reverses the channels
    model.backbone.register_forward_pre_hook(lambda _, x: inputs.append(x[0]))
    model.compute_loss(batch, progress=0)
    assert len(inputs) == 6
    torch.testing.assert_close(inputs[0], batch["episode"].items.flip(1))
    assert not torch.equal(inputs[5], inputs[4])


@pytest.mark.parametrize(("scale", "sides"), [(1, {1, 3, 5, 7, 11, 15}), (32 / 224, {1, 3})])
def test_half_of_ata_s_kernels_are_random(scale, sides):
    rng = np.random.default_rng(0)
    kernels = torch.stack([ata.sample_kernel(rng, scale) for _ in range(400)])
    weight_counts = kernels.flatten(1).count_nonzero(1)
    assert (weight_counts == 3).float().mean().item() == pytest.approx(0.5, abs=0.08)
    assert set(weight_counts.tolist()) == {3} | {9 * side**2 for side in sides}
    gains = kernels.square().sum((2, 3, 4))  # of white noise, for each output channel
    assert gains.mean().item() == pytest.approx(1, abs=0.1)

"""Each competitor's defining mechanism."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import build_untrained_model, compute_losses, load_batch
from sklearn.linear_model import Ridge

from cdfsl_core.methods.competitors import afn, cdan, fwt, metaoptnet, wave_san
from cdfsl_core.models.heads import nearest_neighbor_logits, prototype_logits
from cdfsl_core.models.svm import svm_logits


def make_clusters(feature_size, episodes=2):
    """Supports (E, 3, 4, feature_size) and one query per class, around well separated centres."""
    centers = torch.randn(episodes, 3, 1, feature_size)
    return centers + torch.randn(episodes, 3, 4, feature_size) / 10, centers[:, :, 0]


@pytest.mark.parametrize("method", ["matchingnet", "matchingnet-18"])
def test_matchingnet_sums_attention_over_each_class_s_supports(method):
    model = build_untrained_model(method)
    support, query = make_clusters(32)
    other = support.clone()
    other[:, 2] = other[:, 2].flip(-1)
    assert not torch.allclose(
        *(model.compute_logits(supports, query)[..., 0] for supports in (support, other))
    )  # context
    for parameter in (*model.context.parameters(), *model.reader.parameters()):
        parameter.data.zero_()
    query = query / 50 + support.mean((1, 2))[:, None]
    cosines = F.cosine_similarity(query[:, :, None], support.flatten(1, 2)[:, None], dim=-1)
    attention = (100 * cosines.relu()).softmax(-1).view(2, 3, 3, 4)
    torch.testing.assert_close(model.compute_logits(support, query).softmax(-1), attention.sum(-1))


@pytest.mark.parametrize("method", ["relationnet", "relationnet-18"])
def test_relationnet_compares_unpooled_maps_one_episode_at_a_time(method):
    model = build_untrained_model(method).eval()
    support, query = torch.rand(2, 3, 4, 32, 2, 2), torch.rand(2, 6, 32, 2, 2)
    logits = model.compute_logits(support, query)
    torch.testing.assert_close(logits[:1], model.compute_logits(support[:1], query[:1]))
    torch.testing.assert_close(logits, model.compute_logits(support.mean(2, keepdim=True), query))
    assert not torch.allclose(
        logits, model.compute_logits(support, query.flip(-1))
    )  # the same pooled value
    assert model.extract_features(torch.rand(1, 3, 32, 32)).shape == (1, 32, 2, 2)


def test_relationnet_starts_from_differences_and_equals_its_network_on_concatenated_pairs():
    model = build_untrained_model("relationnet")
    means, query, shift = torch.rand(3, 32, 4, 4), torch.rand(6, 32, 4, 4), torch.rand(32, 4, 4)
    shifted = model.compute_relations(means + shift, query + shift)
    torch.testing.assert_close(shifted, model.compute_relations(means, query), atol=1e-4, rtol=0)
    torch.nn.init.normal_(model.first_convolution.weight)
    pairs = torch.stack([torch.cat([mean, maps]) for maps in query for mean in means])
    expected = model.relation(pairs).view(6, 3)
    torch.testing.assert_close(model.compute_relations(means, query), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("method", "plain"), [("fwt", "st-net"), ("m-fwt", "m-base")])
def test_fwt_scales_and_shifts_channels_only_in_training(method, plain):
    model, plain, x = (
        build_untrained_model(method),
        build_untrained_model(plain),
        torch.rand(4, 3, 32, 32),
    )
    assert sum(isinstance(module, fwt.FeatureWiseTransform) for module in model.modules()) == 4 + 3
    assert torch.equal(model.eval().extract_features(x), plain.eval().extract_features(x))
    assert not torch.allclose(model.train().extract_features(x), plain.train().extract_features(x))
    zero_and_one = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1).expand(2, 5000, 1, 1)
    beta, total = fwt.FeatureWiseTransform()(zero_and_one)
    actual = [
        statistic(values).item()
        for values in (beta, total - beta)
        for statistic in (torch.mean, torch.std)
    ]
    assert actual == pytest.approx([0, 0.5, 1, 0.3], abs=0.02)


def test_wave_san_swaps_the_low_band_s_statistics_and_keeps_the_high_bands():
    def transform_haar(x):  # low band first
        signs = torch.tensor([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]) / 2
        return F.conv2d(x.flatten(0, 1)[:, None], signs.view(4, 1, 2, 2), stride=2).view(
            4, 3, 4, -1
        )

    x = torch.randn(4, 3, 8, 8) * (1 + torch.rand(4, 3, 1, 1)) + torch.randn(4, 3, 1, 1)
    before, after = transform_haar(x), transform_haar(wave_san.swap_styles(x))
    torch.testing.assert_close(after[:, :, 1:], before[:, :, 1:])
    for statistic in (torch.mean, torch.std):
        partners = statistic(before[[2, 3, 0, 1], :, 0], -1)
        torch.testing.assert_close(statistic(after[:, :, 0], -1), partners, atol=1e-3, rtol=0)
    assert wave_san.swap_styles(torch.rand(2, 3, 7, 7)).shape == (2, 3, 7, 7)


@pytest.mark.parametrize(("method", "plain"), [("wave-san", "st-net"), ("m-wave-san", "m-base")])
def test_wave_san_sees_as_many_episodes_and_penalizes_changed_predictions(
    method, plain, monkeypatch
):
    model = build_untrained_model(method)
    assert 2 * model.schedule.steps == build_untrained_model(plain).schedule.steps
    losses = compute_losses(model)
    assert losses["loss"] > losses["fsl"]
    monkeypatch.setattr(wave_san, "swap_styles", lambda x: x)
    losses = compute_losses(model)
    assert losses["loss"].item() == pytest.approx(losses["fsl"].item())


def test_meta_fdmixup_mixes_the_queries_and_has_a_loss_for_each_code():
    model, backbone_inputs = build_untrained_model("meta-fdmixup"), []
    batch = load_batch(model)
    model.backbone.register_forward_pre_hook(lambda _, x: backbone_inputs.append(x[0]))
    losses = model.compute_loss(batch, progress=0.5)
    source, target = (episode.items[25:] for episode in batch.values())
    difference, shift = source - target, backbone_inputs[2] - target
    mixing_ratio = (difference * shift).sum() / difference.square().sum()
    assert 0 < mixing_ratio < 1
    torch.testing.assert_close(shift, mixing_ratio * difference, atol=1e-4, rtol=0)
    codes = [model.irrelevant.weight, model.specific.weight]
    for name, index in {"fsl": 0, "irrelevant": 0, "specific": 1}.items():
        gradients = torch.autograd.grad(losses[name], codes, retain_graph=True, allow_unused=True)
        assert gradients[index].any() and gradients[1 - index] is None


def test_meta_fdmixup_s_warm_up_trains_only_the_new_layers():
    warm_up = build_untrained_model("fdmixup-head")
    compute_losses(warm_up)["loss"].backward()
    assert all(parameter.grad is None for parameter in warm_up.backbone.parameters())
    assert warm_up.irrelevant.weight.grad.any()
    model = build_untrained_model("meta-fdmixup")
    model.initialize_from({"fdmixup-head": warm_up})
    torch.testing.assert_close(model.state_dict(), warm_up.state_dict())


@torch.no_grad()
def test_baseline_plus_plus_fits_a_cosine_classifier_to_each_episode_alone():
    model, (support, query) = build_untrained_model("baseline++"), make_clusters(32)
    logits = model.compute_logits(support, query)
    assert (logits.softmax(-1).diagonal(dim1=1, dim2=2) > 0.95).all()
    torch.testing.assert_close(model.compute_logits(support[1:], 7 * query[1:]), logits[1:])


def test_metaoptnet_is_ridge_regression_and_trains_the_features_through_it():
    support, query = make_clusters(32, episodes=1)
    fitted = Ridge(50, fit_intercept=False).fit(support[0].flatten(0, 1), np.eye(3).repeat(4, 0))
    actual = metaoptnet.ridge_logits(support, query)[0]
    np.testing.assert_allclose(actual, fitted.predict(query[0]), atol=1e-5)
    model = build_untrained_model("metaoptnet-ridge")
    compute_losses(model)["loss"].backward()
    assert model.log_scale.grad and model.backbone.stem[0][0].weight.grad.any()


def test_afn_penalizes_each_domain_s_mean_feature_norm(monkeypatch):
    features = torch.tensor([[3.0, 4.0], [0.0, 15.0]], requires_grad=True)  # mean norm 10
    afn.norm_loss(features).backward()
    torch.testing.assert_close(features.grad, -15 * F.normalize(features.detach()))
    assert afn.norm_loss(2.5 * features) == 0
    losses = compute_losses(build_untrained_model("afn"))
    assert losses["loss"] > losses["cls"] + 1
    monkeypatch.setattr(afn, "norm_loss", lambda features: 1)
    losses = compute_losses(build_untrained_model("afn"))
    assert (losses["loss"] - losses["cls"]).item() == pytest.approx(2 * 0.05, abs=1e-5)


@pytest.mark.parametrize("method", ["afn", "cdan", "adda", "m-adda", "cycada"])
def test_domain_adaptation_alone_sees_auxiliary_images_but_not_their_labels(method):
    model = build_untrained_model(method).eval()
    before = compute_losses(model)["loss"]
    merged = model.samplers["minibatch"].images
    merged.labels[len(merged.first) :] = 0
    assert compute_losses(model)["loss"] == before
    support, query = make_clusters(32)
    assert torch.equal(
        model.compute_logits(support, query), nearest_neighbor_logits(support, query)
    )


@pytest.mark.parametrize("method", ["cdan", "cdan+protonet", "cdan+metaoptnet"])
def test_cdan_s_backbone_learns_to_raise_the_discriminator_s_loss(method):
    model = build_untrained_model(method).eval()
    assert compute_losses(model)["dc"].requires_grad
    f = torch.rand(16, 32, requires_grad=True)
    model.G.weight.data.zero_()  # so that g does not depend on f
    loss = cdan.cdan_loss(model.G, model.D, f, 8, progress=1)
    (gradient,) = torch.autograd.grad(loss, f)
    assert (
        cdan.cdan_loss(model.G, model.D, f - gradient / gradient.norm() / 10, 8, progress=1) > loss
    )


def test_cdan_with_protonet_keeps_its_prototypes():
    support, query = make_clusters(32)
    model = build_untrained_model("cdan+protonet")
    assert torch.equal(model.compute_logits(support, query), prototype_logits(support, query))


@pytest.mark.parametrize(
    ("method", "head"),
    [("cdan+metaoptnet", svm_logits), ("cdan+metaoptnet-ridge", metaoptnet.ridge_logits)],
)
def test_cdan_with_metaoptnet_trains_and_tests_with_its_head(method, head):
    model, (support, query) = build_untrained_model(method), make_clusters(32)
    expected = 10 * head(support, query)
    torch.testing.assert_close(model.compute_logits(support, query), expected)
    actual = model.compute_training_logits(support[0], query[0])
    torch.testing.assert_close(actual, expected[0], atol=1e-3, rtol=0)
    assert {"ps", "pd", "dc"} < compute_losses(model).keys()

"""The four parts of our recipe."""

import numpy as np
import pytest
import torch
from helpers import build_untrained_model, make_test_settings

from cdfsl_core.data.episodes import MinibatchSampler
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.loading import BatchLoader
from cdfsl_core.data.restyle import colorize_foreground, detect_edges, restyle
from cdfsl_core.data.splits import load_splits
from cdfsl_core.evaluation.episodic import extract_set_features
from cdfsl_core.models.whitening import compute_class_means, compute_principal_axes
from cdfsl_core.runs import load_run
from cdfsl_core.stages import Trainer


def make_square():
    x = torch.ones(8, 3, 16, 16)
    x[..., 4:12, 4:12] = 0
    return x


def test_a_rotated_image_has_a_rotated_label():
    def load_minibatch(rotate_classes):
        sampler = MinibatchSampler(load_icon_set("source"), 32, rotate_classes=rotate_classes)
        batch = {"images": sampler.sample_images(np.random.default_rng(0))}
        return BatchLoader(torch.device("cpu"), 32)(batch)["images"]

    plain, rotated = load_minibatch(False), load_minibatch(True)
    assert torch.equal(rotated.labels // 4, plain.labels)
    assert set((rotated.labels % 4).tolist()) == {0, 1, 2, 3}
    for image, result, label in zip(plain.items, rotated.items, rotated.labels, strict=True):
        assert torch.equal(image.rot90(int(label) % 4, (1, 2)), result)
    assert build_untrained_model("ours").samplers["merged"].rotate_classes


def test_colorizing_changes_the_foreground_and_not_the_background():
    x = colorize_foreground(make_square())
    assert (x[..., :4, :] == 1).all() and x[..., 4:12, 4:12].std(1).mean() > 0.05


def test_an_outline_is_the_same_for_any_strong_fill():
    red = make_square()
    red[:, 0] = 1
    assert torch.equal(detect_edges(red), detect_edges(make_square()))
    assert detect_edges(red)[0, 0, 8].tolist() == [1, 1, 1, 0, *[1] * 7, 0, 1, 1, 1, 1]


def test_restyling_changes_about_the_requested_fraction_of_images():
    x = torch.randn(400, 3, 8, 8).clamp(-1.5, 1.5)
    changed = (restyle(x, 0, 0.25) - x).abs().amax((1, 2, 3)) > 1e-4
    assert changed.float().mean().item() == pytest.approx(0.25, abs=0.07)


@torch.no_grad()
def test_an_image_s_features_ignore_a_flip_and_the_other_images():
    model = build_untrained_model("ours").eval()
    x = model.load_images(load_icon_set("validation"), torch.arange(6))
    torch.testing.assert_close(
        model.extract_features(x.flip(-1))[:2], model.extract_features(x[:2])
    )


@torch.no_grad()
def test_whitening_shrinks_directions_of_within_class_variance():
    model = build_untrained_model("ours", {"ours.views": 1}).eval()
    features, labels = (
        extract_set_features(model, model.data.auxiliary),
        model.data.auxiliary.labels,
    )
    directions, _ = compute_principal_axes(features - compute_class_means(features, labels)[labels])
    model.on_train_end()
    largest_variance_scale, *_, smallest_variance_scale = (directions @ model.matrix).norm(dim=1)
    assert largest_variance_scale < smallest_variance_scale / 2


def test_a_saved_run_keeps_its_whitening(tmp_path):
    model = (
        Trainer(load_splits(make_test_settings("ours")))
        .train("ours", make_test_settings("ours"), tmp_path / "run")
        .model
    )
    assert model.centre.any() and torch.equal(load_run(tmp_path / "run").model.matrix, model.matrix)

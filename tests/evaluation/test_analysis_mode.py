"""Analysis runs a model in evaluation mode, and leaves its mode and its buffers unchanged."""

import copy

import numpy as np
import pytest
import torch
from helpers import build_untrained_model

from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.evaluation import analysis
from cdfsl_core.evaluation.episodic import create_test_sampler
from cdfsl_core.reports import model_figures


def select_images():
    validation = load_icon_set("validation")
    return validation.select_classes(validation.classes[:5]).subsample_per_class(13)


def extract_embedding_features(model, images):
    return analysis.extract_embedding_features(model, (images, images))


def compute_activation_maps(model, images):
    return analysis.compute_activation_maps(model, images, block=3)


def compute_first_graph_edges(model, images):
    episode = create_test_sampler(model, images)(np.random.default_rng(0))
    episode = episode.map_items(lambda indices: model.load_images(images, indices))
    return analysis.compute_first_graph_edges(model, episode)


def evaluate_gates(model, images):
    results = analysis.evaluate_gates(model, images, episodes=2)
    return [result.per_episode for result in results.values()]


def count_filters(model, images):
    return analysis.count_filters(model)


def render_predictions(model, images):
    figure = model_figures.plot_predictions({"model": model}, images)
    return [list(ax.spines["top"].get_edgecolor()) for ax in figure.axes]


@pytest.mark.parametrize(
    ("method", "analyze"),
    [
        ("dapn", extract_embedding_features),
        ("me-d2n", compute_activation_maps),
        ("me-d2n", compute_first_graph_edges),
        ("me-d2n", evaluate_gates),
        ("me-d2n", count_filters),
        ("me-d2n", render_predictions),
    ],
)
def test_analysis_is_independent_of_the_mode_and_preserves_it(method, analyze):
    model = build_untrained_model(method)
    images = select_images()
    state = copy.deepcopy(model.state_dict())
    expected = analyze(model.eval(), images)

    torch.testing.assert_close(analyze(model.train(), images), expected)
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), state)

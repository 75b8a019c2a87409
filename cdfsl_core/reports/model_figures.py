"""Figures that run a trained model, shared by the notebooks and `cdfsl figures`."""

import numpy as np
import torch
from matplotlib.figure import Figure

from cdfsl_core.data.sets import ImageSet
from cdfsl_core.evaluation import analysis
from cdfsl_core.evaluation.episodic import create_test_sampler
from cdfsl_core.methods import Method
from cdfsl_core.methods.me_d2n import MeD2N
from cdfsl_core.methods.teachers import GraphNet
from cdfsl_core.plots import images as image_plots
from cdfsl_core.plots import me_d2n as me_d2n_plots
from cdfsl_core.utils.torch_state import module_mode


@torch.no_grad()
def plot_predictions(models: dict[str, Method], images: ImageSet, seed: int = 0) -> Figure:
    """Plots one test episode, with each model's misclassified queries marked.

    Args:
        models: Panel title -> model. The first model's settings define the episode.
        images: The classes to sample the episode from.
        seed: The seed of the episode.
    """
    first_model = next(iter(models.values()))
    sampler = create_test_sampler(first_model, images)
    episode = sampler(np.random.default_rng(seed))
    predictions = {}
    for title, model in models.items():
        with module_mode(model, training=False):
            features = model.extract_features(model.load_images(images, episode.items))
            support, query = episode.split_support_query(features[None], dim=1)
            logits = model.compute_logits(support, query)[0]  # (N*Q, N)
        predictions[title] = logits.argmax(-1)
    return image_plots.plot_episode(images, episode, predictions)


def plot_edges(model: GraphNet, images: ImageSet, seed: int = 0) -> Figure:
    """Plots the last layer's edges from queries to supports, in a test episode's first graph.

    Args:
        model: A method with a graph head.
        images: The classes to sample the episode from.
        seed: The seed of the episode.
    """
    sampler = create_test_sampler(model, images)
    episode = sampler(np.random.default_rng(seed))
    loaded = episode.map_items(lambda indices: model.load_images(images, indices))
    A = analysis.compute_first_graph_edges(model, loaded)[-1]  # (nodes, nodes)
    node_count = len(A)
    pixels = images.pixels(episode.items[:node_count])
    return me_d2n_plots.plot_graph_edges(pixels, episode.item_labels[:node_count], A)


def plot_activations(
    model: MeD2N, pair: analysis.DomainPair, block: int, rank: int = 0, class_count: int = 5
) -> Figure:
    """Plots the activation maps of one source filter and one target filter.

    Args:
        model: The student.
        pair: Images of both domains. The first image of some evenly spaced classes is shown.
        block: The number of a gated block.
        rank: 0 for the filters with the highest gate probability, 1 for the next, and so on.
        class_count: The number of classes shown for each domain.
    """
    filters = analysis.select_most_assigned_filters(model, block, rank)
    pixels, maps = [], []
    for images in pair:
        stride = max(1, len(images.classes) // class_count)
        subset = images.select_classes(images.classes[::stride][:class_count])
        activations = analysis.compute_activation_maps(model, subset, block)  # (B, filters, h, w)
        pixels.append(subset.array[subset.starts])
        maps.append(activations[subset.starts][:, filters].numpy())
    return me_d2n_plots.plot_activation_maps(pixels, maps)

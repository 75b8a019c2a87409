"""Analysis of trained models: the domain gap of their features, and ME-D2N's edges and gates.

Every function runs its model in evaluation mode, and restores the previous mode.
"""

from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from cdfsl_core.data.batches import Episode
from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.sets import ImageSet
from cdfsl_core.data.splits import ICONS, Splits
from cdfsl_core.errors import InputError, make_unknown_name_error
from cdfsl_core.evaluation.episodic import (
    EvaluationResult,
    create_test_sampler,
    extract_set_features,
    score_episodes,
)
from cdfsl_core.methods import Method
from cdfsl_core.methods.dapn import DAPN
from cdfsl_core.methods.me_d2n import DSG, STD, MeD2N
from cdfsl_core.methods.teachers import GraphNet
from cdfsl_core.models.gate import SOURCE, TARGET
from cdfsl_core.models.heads import prototype_logits
from cdfsl_core.utils.torch_state import module_mode

PROBE_IMAGES = 13  # per class: every validation and novel class of the icons has at least this many
PROBE_CLASSES = 100  # at most, per domain, which bounds the time of a t-SNE
DomainPair = tuple[ImageSet, ImageSet]  # source-domain images and target-domain images
FeaturePairs = dict[str, tuple[Tensor, Tensor]]  # layer name -> source and target features (B, D)


def flatten_pixels(images: ImageSet) -> Tensor:
    """Returns every image of `images` as a vector in [0, 1], with shape (B, H*W*3)."""
    pixels = images.pixels(torch.arange(len(images)))  # (B, H, W, 3)
    return pixels.flatten(1) / 255


def evaluate_pixel_prototypes(sampler: EpisodeSampler, episodes: int = 1000) -> EvaluationResult:
    """Scores nearest-prototype classification of raw pixels on `episodes` episodes of `sampler`."""
    return score_episodes(flatten_pixels(sampler.images), prototype_logits, sampler, episodes)


# The domain gap


def select_domain_pair(data: Splits, split: str = "novel") -> DomainPair:
    """Selects source and target images with equal class counts and equal class sizes.

    Args:
        data: The splits to select from.
        split: The target's split, "validation" or "novel".

    Returns:
        The source images and the target images. If both domains are the icons, the source images
        are the classes of `split` in the source style. Otherwise they are the source's *training*
        classes, so they measure the domain gap and must not be used to report an accuracy.

    Raises:
        InputError: `split` is unknown, or a domain has fewer than the probe's two classes.
    """
    targets = {"validation": data.validation, "novel": data.novel}
    if split not in targets:
        raise make_unknown_name_error("split", split, targets)
    target = targets[split]
    if not target.classes:
        raise InputError(f"{target.name} has no classes. Choose another split or target.")

    if set(data.origin.values()) == {ICONS}:
        source = load_icon_set(f"{split}_twins", target.array.shape[1])
    else:
        source = data.source

    class_count = min(PROBE_CLASSES, len(source.classes), len(target.classes))
    if class_count < 2:
        raise InputError(
            f"The domain probe needs 2 classes in both {source.name} and {target.name}. "
            "Add classes, or choose other data."
        )
    images_per_class = min(PROBE_IMAGES, source.sizes.min(), target.sizes.min())
    source = source.select_classes(source.classes[:class_count])
    target = target.select_classes(target.classes[:class_count])
    return (
        source.subsample_per_class(images_per_class),
        target.subsample_per_class(images_per_class),
    )


def stack_domains(source: Tensor, target: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Concatenates `source` (S, D) and `target` (T, D): features (S+T, D) and domains (S+T,)."""
    features = torch.cat([source, target]).cpu().numpy()
    domains = np.repeat([SOURCE, TARGET], [len(source), len(target)])
    return features, domains


def compute_probe_accuracy(source: Tensor, target: Tensor, labels: Tensor) -> float:
    """Cross-validates a linear domain classifier. No class is in both a fold and its training set.

    Args:
        source: Source-domain features (B, D).
        target: Target-domain features (B, D).
        labels: The class indices (B,) of `source`, which are also those of `target`.

    Returns:
        The accuracy in per cent. Chance is 50.
    """
    features, domains = stack_domains(source, target)
    probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=10, max_iter=2000))
    folds = GroupKFold(min(4, len(labels.unique())))
    accuracies = cross_val_score(probe, features, domains, groups=labels.repeat(2), cv=folds)
    return float(100 * accuracies.mean())


def compute_neighbor_mixing(source: Tensor, target: Tensor) -> float:
    """Measures how far the domains overlap locally, which is the structure that t-SNE shows.

    Args:
        source: Source-domain features (B, D).
        target: Target-domain features (B, D).

    Returns:
        The mean percentage of an image's ten nearest neighbours that are from the other domain:
        0 for separate clusters, and 50 for identical distributions.
    """
    features, domains = stack_domains(source, target)
    search = NearestNeighbors(n_neighbors=min(10, len(features) - 1)).fit(features)
    neighbors = search.kneighbors(return_distance=False)  # (2B, 10)
    is_other_domain = domains[neighbors] != domains[:, None]
    return float(100 * is_other_domain.mean())


def compute_tsne(source: Tensor, target: Tensor, labels: Tensor) -> dict[str, Any]:
    """Embeds both domains with t-SNE, and measures their gap in the original feature space.

    Args:
        source: Source-domain features (B, D).
        target: Target-domain features (B, D).
        labels: The class indices (B,) of `source`, which are also those of `target`.

    Returns:
        JSON-serialisable values: the "source" and "target" points (B, 2), the "probe" accuracy
        and the neighbour "mixing".
    """
    features, _ = stack_domains(source, target)
    tsne = TSNE(perplexity=min(30, len(source) // 2), max_iter=500, random_state=0)
    points = tsne.fit_transform(features).astype(float).round(1)  # (2B, 2)
    return {
        "source": points[: len(source)].tolist(),
        "target": points[len(source) :].tolist(),
        "probe": round(compute_probe_accuracy(source, target, labels), 1),
        "mixing": round(compute_neighbor_mixing(source, target), 1),
    }


@torch.no_grad()
def extract_embedding_features(model: DAPN, pair: DomainPair) -> FeaturePairs:
    """Returns the features (B, D) of `pair` "before" (f~) and "after" (f) `model`'s embedding."""

    def extract_backbone_features(images: ImageSet) -> Tensor:
        return torch.cat([model.backbone(batch) for batch in model.iterate_batches(images)])

    with module_mode(model, training=False):
        source = extract_backbone_features(pair[SOURCE])
        target = extract_backbone_features(pair[TARGET])
        return {
            "before": (source, target),
            "after": (model.embedding(source), model.embedding(target)),
        }


def extract_path_features(model: MeD2N, pair: DomainPair) -> FeaturePairs:
    """Returns the features (B, D) of `pair` on `model`'s STD path, and on its DSG path per gate."""
    source = extract_set_features(model, pair[SOURCE], SOURCE)  # (B, 2, D), like the next two
    target = extract_set_features(model, pair[TARGET], TARGET)
    source_with_target_gate = extract_set_features(model, pair[SOURCE], TARGET)
    return {
        "STD path": (source[:, STD], target[:, STD]),
        "DSG path, own gates": (source[:, DSG], target[:, DSG]),
        "DSG path, target gate for both": (source_with_target_gate[:, DSG], target[:, DSG]),
    }


def extract_domain_features(model: Method, pair: DomainPair) -> FeaturePairs:
    """Returns the features (B, D) of `pair` by title, at each layer or path of `model`."""
    if isinstance(model, DAPN):
        features = extract_embedding_features(model, pair)
        return {f"{layer.capitalize()} embedding": features[layer] for layer in features}
    if isinstance(model, MeD2N) and model.gates:
        return extract_path_features(model, pair)
    source = extract_set_features(model, pair[SOURCE], SOURCE)  # (B, ...)
    target = extract_set_features(model, pair[TARGET], TARGET)
    return {"Test features": (source.flatten(1), target.flatten(1))}


def compute_tsne_snapshot(model: Method, pair: DomainPair) -> dict[str, Any]:
    """Returns `compute_tsne` of `model`'s features of `pair`. ME-D2N gives its STD path's."""
    source = extract_set_features(model, pair[SOURCE])
    target = extract_set_features(model, pair[TARGET])
    if isinstance(model, MeD2N):
        source, target = source[:, STD], target[:, STD]
    return compute_tsne(source, target, pair[TARGET].labels)


# ME-D2N's graph head and gates


@torch.no_grad()
def compute_first_graph_edges(model: GraphNet, episode: Episode) -> np.ndarray:
    """Records the graph head's edge weights A in the first graph of an episode.

    Args:
        model: A method with a graph head.
        episode: An episode whose items are preprocessed images.

    Returns:
        One adjacency matrix for each of the three layers, with shape (3, nodes, nodes).
    """
    edges: list[Tensor] = []

    def record_edges(module: nn.Module, inputs: Any, A: Tensor) -> None:
        edges.append(A[0, 0])

    hooks = [layer.register_forward_hook(record_edges) for layer in model.head.edges]
    try:
        with module_mode(model, training=False):
            model.classify_episode(episode)
    finally:
        for hook in hooks:
            hook.remove()
    return torch.stack(edges).cpu().numpy()


def count_filters(model: MeD2N) -> dict[str, list[int]]:
    """Returns the [source, target] filter counts of each gated block of `model`, at test time."""
    with module_mode(model, training=False):
        masks = model.compute_masks()  # block index -> (2, filters)
    return {f"block {block}": mask.sum(1).int().tolist() for block, mask in masks.items()}


def evaluate_gates(
    model: MeD2N, images: ImageSet, episodes: int = 1000
) -> dict[str, EvaluationResult]:
    """Scores each path of a student alone, on the same episodes.

    Args:
        model: The student.
        images: The classes to sample episodes from.
        episodes: The number of episodes.

    Returns:
        The results of the DSG path with the "source gate" and with the "target gate", and that
        of the STD path ("no gate").
    """
    with_source_gate = extract_set_features(model, images, SOURCE)  # (B, 2, D)
    with_target_gate = extract_set_features(model, images, TARGET)
    path_features = {
        "source gate": with_source_gate[:, DSG],
        "target gate": with_target_gate[:, DSG],
        "no gate": with_target_gate[:, STD],
    }
    sampler = create_test_sampler(model, images)
    with module_mode(model, training=False):
        return {
            path: score_episodes(
                features, model.head, sampler, episodes, episode_batch_size=model.episode_batch_size
            )
            for path, features in path_features.items()
        }


@torch.no_grad()
def compute_activation_maps(model: MeD2N, images: ImageSet, block: int) -> Tensor:
    """Returns the output (B, filters, h, w) of `block` on `model`'s STD path, for `images`."""
    with module_mode(model, training=False):
        maps = [
            model.backbone.forward_features(batch, block) for batch in model.iterate_batches(images)
        ]
    return torch.cat(maps).cpu()


def select_most_assigned_filters(model: MeD2N, block: int, rank: int = 0) -> list[int]:
    """Finds the filters that a gate assigns to each domain with the highest probability.

    Args:
        model: The student.
        block: The number of a gated block, from 1 to 4.
        rank: 0 for the most probable pair, 1 for the next, and so on.

    Returns:
        The index of the source's filter and the index of the target's.
    """
    target_probabilities = model.get_logged_metrics()[f"block{block}"]  # (filters,)
    order = target_probabilities.argsort(stable=True)
    return [int(order[rank]), int(order[-1 - rank])]

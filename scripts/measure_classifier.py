"""Measure FewShotClassifier against prototypes and logistic regression on its backbones.

    python -m scripts.measure_classifier DATA [NAME ...]

`classifier_domains.py` gives the names, and their directories in DATA. Embeddings are cached, so
repeating the command resumes it. It rewrites the shipped records of the named domains.
"""

import json
import sys
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor

from cdfsl_core.classifier.calibration import compute_calibration_error
from cdfsl_core.classifier.embeddings import FeatureExtractor, embed_images
from cdfsl_core.classifier.encoders import load_encoder
from cdfsl_core.classifier.familiarity import SupportIndex
from cdfsl_core.classifier.feature_groups import FeatureGroup
from cdfsl_core.classifier.head import ClassifierHead, fit_auxiliary_transforms
from cdfsl_core.classifier.name_scores import create_prompt
from cdfsl_core.classifier.predictor import compute_predictions
from cdfsl_core.evaluation import interval
from cdfsl_core.models.whitening import WhiteningTransform, compute_class_means
from cdfsl_core.utils.defaults import CLIP_MODEL, DEFAULT_MODELS, DINOV2_MODEL
from cdfsl_core.utils.storage import SHIPPED_DIRECTORY
from scripts.classifier_domains import DOMAINS, list_classes

SHOTS = {"1": (1,), "3": (3,), "10": (10,), "unequal": (1, 10, 3, 2, 5)}  # cycled over the classes
EPISODE_COUNT = 20
LOGISTIC_ALPHA = 0.01  # weak regularisation, which suits unit vectors
Metrics = dict[str, float]  # in per cent


@dataclass(frozen=True)
class Task:
    """One domain's images.

    Attributes:
        features: (C, images, D).
        groups: The slices of those features.
        texts: The embeddings (C, E) of the class names.
        code_texts: The same, of meaningless names.
        transforms: The whitening by auxiliary images, if the domain has any.
    """

    features: Tensor
    groups: list[FeatureGroup]
    texts: Tensor
    code_texts: Tensor
    transforms: list[WhiteningTransform] | None


def label_rows(classes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Returns the rows (B, D) of all `classes`, and each row's index (B,) in that list."""
    counts = torch.tensor([len(rows) for rows in classes])
    return torch.cat(list(classes)), torch.arange(len(classes)).repeat_interleave(counts)


def compute_accuracy(logits: Tensor, labels: Tensor) -> float:
    """Returns the percentage of `logits` (B, C) whose maximum is at `labels` (B,)."""
    return 100 * float((logits.argmax(1) == labels).float().mean())


def measure_baselines(task: Task, supports: tuple, queries: tuple) -> Metrics:
    """Returns the baselines' accuracies. `supports` and `queries` are (features, labels)."""
    groups = {group.name: group for group in task.groups}
    dinov2 = groups[DINOV2_MODEL]
    prototypes = compute_class_means(dinov2.select(supports[0]), supports[1])
    distances = torch.cdist(dinov2.select(queries[0]), prototypes)
    metrics = {"prototypes": compute_accuracy(-distances, queries[1])}
    for name, group in [("logistic_dinov2", dinov2), ("logistic_clip", groups[CLIP_MODEL])]:
        regression = LogisticRegression(
            alpha=LOGISTIC_ALPHA, class_weight="balanced", max_iter=1000
        )
        regression.fit(group.select(supports[0]), supports[1])
        metrics[name] = 100 * regression.score(group.select(queries[0]), queries[1])
    return metrics


def measure_unknown_classes(
    task: Task, order: Tensor, supports: list[Tensor], queries: list[Tensor]
) -> Metrics:
    """Fits on the first half of the classes in `order`, and scores the queries of all of them."""
    known_count = len(order) // 2
    x, labels = label_rows(supports[:known_count])
    head, _ = ClassifierHead.fit(task.groups, x, labels, texts=task.texts[order[:known_count]])
    index = SupportIndex(head, x, labels)
    query_x, query_labels = label_rows(queries)
    is_known = query_labels < known_count
    predictions = compute_predictions(head, index, query_x)
    transductive = compute_predictions(head, index, query_x, transductive=True)
    is_unfamiliar = np.asarray(predictions.is_unfamiliar)
    return {
        "auroc": 100 * roc_auc_score(is_known, predictions.similarities),
        "known_kept": 100 * (~is_unfamiliar[is_known]).mean(),
        "unknown_rejected": 100 * is_unfamiliar[~is_known].mean(),
        "unknown": compute_accuracy(predictions.logits[is_known], query_labels[is_known]),
        "unknown_transductive": compute_accuracy(
            transductive.logits[is_known], query_labels[is_known]
        ),
    }


def measure_episode(task: Task, shots: Sequence[int], rng: np.random.Generator) -> Metrics:
    """Samples supports from every class of `task`, and scores the other images as queries."""
    order = torch.from_numpy(rng.permutation(len(task.features)))
    classes = [rows[torch.from_numpy(rng.permutation(len(rows)))] for rows in task.features[order]]
    class_supports = [rows[: shots[i % len(shots)]] for i, rows in enumerate(classes)]
    class_queries = [rows[max(shots) :] for rows in classes]
    (x, labels), (query_x, query_labels) = label_rows(class_supports), label_rows(class_queries)
    texts = task.texts[order]
    metrics = measure_baselines(task, (x, labels), (query_x, query_labels))

    head, held_out = ClassifierHead.fit(task.groups, x, labels, texts=texts)
    index = SupportIndex(head, x, labels)
    logits = head(query_x)
    metrics["default"] = compute_accuracy(logits, query_labels)
    metrics["calibration_error"] = 100 * compute_calibration_error(logits.softmax(1), query_labels)
    transductive = compute_predictions(head, index, query_x, transductive=True)
    metrics["transductive"] = compute_accuracy(transductive.logits, query_labels)

    variants: dict[str, tuple] = {"no_names": (task.groups, None, None)}
    if task.transforms:
        variants["auxiliary"] = (task.groups, task.transforms, texts)
    if shots == SHOTS["3"]:
        without_clip = [group for group in task.groups if not group.name.startswith(CLIP_MODEL)]
        variants["no_clip"] = (without_clip, None, None)
        variants["meaningless_names"] = (task.groups, None, task.code_texts)
        variants["wrong_names"] = (task.groups, None, texts.roll(1, 0))
        metrics["estimate"] = compute_accuracy(held_out.probabilities, held_out.labels)
        metrics |= measure_unknown_classes(task, order, class_supports, class_queries)
        # A fifth of the classes keep their queries, half have none, and the rest have one.
        frequent_count = max(1, len(classes) // 5)
        rare = [rows[:1] for rows in class_queries[frequent_count : len(classes) // 2]]
        few_x, few_labels = label_rows(class_queries[:frequent_count] + rare)
        metrics["imbalanced"] = compute_accuracy(head(few_x), few_labels)
        transductive = compute_predictions(head, index, few_x, transductive=True)
        metrics["imbalanced_transductive"] = compute_accuracy(transductive.logits, few_labels)
    for name, (groups, transforms, variant_texts) in variants.items():
        variant, _ = ClassifierHead.fit(groups, x, labels, transforms, variant_texts)
        metrics[name] = compute_accuracy(variant(query_x), query_labels)
    return metrics


def measure_shots(task: Task, shots: Sequence[int]) -> dict[str, Any]:
    """Returns each metric's mean over the episodes, and the interval of the default's gain."""
    rng = np.random.default_rng(0)
    values = defaultdict(list)
    for _ in range(EPISODE_COUNT):
        for name, value in measure_episode(task, shots, rng).items():
            values[name].append(value)
    record = {name: round(float(np.mean(column)), 2) for name, column in values.items()}
    gains = np.subtract(values["default"], values["prototypes"])
    return record | {"gain_ci95": round(float(interval(gains)), 2)}


def create_task(name: str, data_directory: Path) -> Task:
    """Embeds the images and class names of the domain `name` in `data_directory`."""
    extractor = FeatureExtractor(tuple(map(load_encoder, DEFAULT_MODELS)))
    embed_texts: Any = load_encoder(CLIP_MODEL).embed_texts
    novel, auxiliary = list_classes(name, data_directory)
    transforms = None
    if auxiliary:
        x, labels = label_rows([embed_images(extractor, files) for _, files in auxiliary])
        transforms = fit_auxiliary_transforms(extractor.groups, x, labels)
    return Task(
        torch.stack([embed_images(extractor, files) for _, files in novel]),
        extractor.groups,
        embed_texts([create_prompt(class_name) for class_name, _ in novel]),
        embed_texts([create_prompt(f"SKU {1000 + 37 * index}") for index in range(len(novel))]),
        transforms,
    )


def main(data_directory: str, *names: str) -> None:
    """Writes the records of the domains `names`, or of all, in `data_directory`."""
    warnings.filterwarnings("ignore", "The number of unique classes")  # as at 1 shot
    for name in names or DOMAINS:
        task = create_task(name, Path(data_directory))
        record = {
            "models": DEFAULT_MODELS,
            "ways": len(task.features),
            "episodes": EPISODE_COUNT,
            "shots": {key: measure_shots(task, shots) for key, shots in SHOTS.items()},
        }
        path = SHIPPED_DIRECTORY / "records" / "classifier" / f"{name}.json"
        path.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

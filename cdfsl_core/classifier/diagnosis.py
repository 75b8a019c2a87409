"""What cross-validation says about a set of examples: its accuracy, confusions and mistakes."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from torch import Tensor

from cdfsl_core.classifier.familiarity import MIN_SIMILARITY_STD, SupportIndex
from cdfsl_core.classifier.head import HeldOutPredictions
from cdfsl_core.classifier.labelled_images import LabelledImages

# Chosen on validation classes, with planted mistakes.
SUSPECT_PROBABILITY_RATIO = 20  # of another label to the given one
OUTLIER_Z_SCORE = -4  # of a support's similarity, by the median and its absolute deviation


@dataclass(frozen=True)
class AccuracyEstimate:
    """`correct_count` correct predictions for `count` held-out supports."""

    correct_count: int
    count: int

    @property
    def accuracy(self) -> float:
        """The accuracy, from 0 to 1."""
        return self.correct_count / self.count

    @property
    def interval(self) -> tuple[float, float]:
        """The bounds of Wilson's 95% interval, from 0 to 1."""
        low, high = stats.binomtest(self.correct_count, self.count).proportion_ci(method="wilson")
        return float(low), float(high)

    @classmethod
    def create(cls, is_correct: Tensor) -> AccuracyEstimate | None:
        """Returns the estimate from `is_correct` (H,), or None if H is 0."""
        return cls(int(is_correct.sum()), len(is_correct)) if len(is_correct) else None


def describe_estimate(estimate: AccuracyEstimate | None) -> dict[str, Any]:
    """Returns `estimate` in per cent, as JSON values. `ci95` is half the interval's width."""
    if estimate is None:
        return {"accuracy": None, "ci95": None, "interval": None, "held_out": 0}
    low, high = (100 * bound for bound in estimate.interval)
    return {
        "accuracy": round(100 * estimate.accuracy, 2),
        "ci95": round((high - low) / 2, 2),
        "interval": [round(low, 2), round(high, 2)],
        "held_out": estimate.count,
    }


def find_suspects(held_out: HeldOutPredictions, supports: SupportIndex) -> dict[int, int | None]:
    """Finds the supports that are probably mislabelled.

    Returns:
        For the index of each, the index of its likely class, or None if it is unlike every class.
        The latter come first, and the others in descending order of suspicion.
    """
    suspects: dict[int, int | None] = {}
    if len(held_out.indices) == 0:
        return suspects
    similarities = supports.held_out_similarities[held_out.indices].numpy()
    spread = stats.median_abs_deviation(similarities, scale="normal")
    z_scores = (similarities - np.median(similarities)) / max(spread, 2 * MIN_SIMILARITY_STD)
    for index in held_out.indices[z_scores < OUTLIER_Z_SCORE].tolist():
        suspects[index] = None

    confidences, predictions = held_out.probabilities.max(1)
    ratios = confidences / held_out.probabilities.gather(1, held_out.labels[:, None])[:, 0]
    for row in ratios.argsort(descending=True, stable=True).tolist():
        if ratios[row] > SUSPECT_PROBABILITY_RATIO:
            suspects.setdefault(int(held_out.indices[row]), int(predictions[row]))
    return suspects


def diagnose(
    examples: LabelledImages, held_out: HeldOutPredictions, supports: SupportIndex
) -> dict[str, Any]:
    """Returns the result of `cdfsl check`, as JSON values that docs/your-own-images.md lists.

    Args:
        examples: The images that the classifier was fitted on.
        held_out: Their cross-validated predictions.
        supports: Their features, with the fitted head.
    """
    classes = np.unique(examples.labels).tolist()
    predictions = held_out.probabilities.argmax(1)
    is_correct = held_out.is_correct
    class_rows = [
        {"label": label, "examples": shots}
        | describe_estimate(AccuracyEstimate.create(is_correct[held_out.labels == index]))
        for index, (label, shots) in enumerate(
            zip(classes, supports.labels.bincount().tolist(), strict=True)
        )
    ]
    errors = zip(
        held_out.labels[~is_correct].tolist(), predictions[~is_correct].tolist(), strict=True
    )
    pair_counts = Counter(tuple(sorted(pair)) for pair in errors)

    given_labels, given_indices = examples.all_labels.tolist(), examples.indices

    def describe_example(index: int) -> dict[str, Any]:
        return {"path": examples.get_name(index), "label": given_labels[index]}

    suspect_rows = [
        describe_example(given_indices[index])
        | {"likely_label": None if class_index is None else classes[class_index]}
        for index, class_index in find_suspects(held_out, supports).items()
    ]
    head = supports.head
    score_names = [group.name for group in head.groups] + ["class names"] * bool(head.names)
    return describe_estimate(AccuracyEstimate.create(is_correct)) | {
        "classes": class_rows,
        "confusions": [
            {"labels": [classes[index] for index in pair], "count": count}
            for pair, count in pair_counts.most_common()
        ],
        "duplicates": [
            describe_example(index) | {"original": describe_example(original)}
            for index, original in examples.originals.items()
        ],
        "suspects": [row["path"] for row in suspect_rows],
        "suspect_details": suspect_rows,
        "weights": dict(
            zip(score_names, head.weights.double().numpy().round(2).tolist(), strict=True)
        ),
    }

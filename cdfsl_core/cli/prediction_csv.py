"""The query paths and the CSV output of `cdfsl predict`."""

import csv
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from cdfsl_core.classifier.estimator import FewShotClassifier
from cdfsl_core.classifier.predictor import Predictions
from cdfsl_core.classifier.review import ReviewRow
from cdfsl_core.data.directories import find_image_files
from cdfsl_core.errors import InputError
from cdfsl_core.utils.escaping import escape_formula

log = logging.getLogger(__name__)
ALTERNATIVE_COUNT = 3


@dataclass
class PredictionSummary:
    """What `write_predictions` did.

    Attributes:
        classified_count: The number of readable images.
        unfamiliar_count: How many of those are unlike every class.
        unreadable_count: The number of other images.
        rows: The prediction for each readable image, if they were to be kept.
    """

    classified_count: int = 0
    unfamiliar_count: int = 0
    unreadable_count: int = 0
    rows: list[ReviewRow] = field(default_factory=list)

    def report_unreadable(self, error: InputError) -> None:
        """Logs and counts the `error` of an unreadable image."""
        log.error("%s", error)
        self.unreadable_count += 1


def list_query_paths(paths: Iterable[Path]) -> list[str]:
    """Lists the images below each directory in `paths`, and every other path whatever its name."""
    query_paths: list[str] = []
    for path in map(Path.expanduser, paths):
        query_paths += map(str, find_image_files(path) if path.is_dir() else [path])
    return query_paths


def iterate_review_rows(
    classifier: FewShotClassifier, paths: Sequence[object], predictions: Predictions
) -> Iterator[ReviewRow]:
    """Yields the row of each of `paths`, given `classifier`'s `predictions` for them."""
    confidences, rankings = predictions.probabilities.sort(dim=1, descending=True, stable=True)
    for index, path in enumerate(paths):
        labels = tuple(map(str, classifier.classes_[rankings[index, :ALTERNATIVE_COUNT].tolist()]))
        is_unfamiliar, nearest_path = False, None
        if predictions.is_unfamiliar is not None and predictions.nearest_supports is not None:
            is_unfamiliar = bool(predictions.is_unfamiliar[index])
            nearest_path = classifier.support_paths_[predictions.nearest_supports[index]]
        yield ReviewRow(
            path=Path(str(path)),
            label=None if is_unfamiliar and classifier.reject else labels[0],
            confidence=float(confidences[index, 0]),
            alternatives=labels,
            is_unfamiliar=is_unfamiliar,
            nearest_path=Path(nearest_path) if nearest_path else None,
        )


def write_predictions(
    classifier: FewShotClassifier,
    paths: Sequence[str],
    output: TextIO,
    top: int = 1,
    keep_rows: bool = False,
) -> PredictionSummary:
    """Streams predictions as CSV, and logs each unreadable image.

    Args:
        classifier: A fitted classifier. With its `reject`, there is a column `similarity`, and an
            unfamiliar image has a single row with an empty label.
        paths: The image files.
        output: The stream to write to.
        top: The number of rows for each image, in descending order of probability.
        keep_rows: Whether the summary holds each image's prediction.
    """
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(["path", "label", "confidence"] + ["similarity"] * classifier.reject)
    summary = PredictionSummary()
    for sources, predictions in classifier.iterate_predictions(paths, summary.report_unreadable):
        rows = list(iterate_review_rows(classifier, sources, predictions))
        for index, probabilities in enumerate(predictions.probabilities):
            is_rejected = rows[index].label is None
            ranking = probabilities.argsort(descending=True, stable=True).tolist()
            for class_index in ranking[: 1 if is_rejected else top]:
                label = "" if is_rejected else escape_formula(classifier.classes_[class_index])
                cells = [escape_formula(sources[index]), label, f"{probabilities[class_index]:.4f}"]
                if classifier.reject and predictions.similarities is not None:
                    cells.append(f"{predictions.similarities[index]:.4f}")
                writer.writerow(cells)
        output.flush()
        summary.classified_count += len(rows)
        summary.unfamiliar_count += sum(row.is_unfamiliar for row in rows)
        if keep_rows:
            summary.rows += rows
    return summary

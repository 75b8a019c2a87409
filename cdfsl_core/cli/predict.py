"""The `cdfsl predict` command."""

import logging
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from cdfsl_core.cli.check import format_estimate
from cdfsl_core.cli.classifier_options import (
    AuxiliaryImages,
    Models,
    NoClassNames,
    create_classifier,
)
from cdfsl_core.cli.options import Device, MethodClass
from cdfsl_core.errors import InputError
lazy from cdfsl_core.classifier.diagnosis import describe_estimate
lazy from cdfsl_core.classifier.estimator import FewShotClassifier
lazy from cdfsl_core.classifier.review import check_report_path, write_report
lazy from cdfsl_core.classifier.serialization import check_replaceable
lazy from cdfsl_core.classifier.sorting import check_output_directory, sort_images
lazy from cdfsl_core.cli.prediction_csv import (
    PredictionSummary,
    list_query_paths,
    write_predictions,
)
lazy from cdfsl_core.methods.registry import resolve_method

log = logging.getLogger(__name__)
MAX_NAMED_SUSPECTS = 3


def predict(
    images: Annotated[
        list[Path] | None, Argument(metavar="[IMAGE_OR_DIR]...", help="What to classify.")
    ] = None,
    support: Annotated[
        list[Path] | None,
        Option(
            help="Your examples: a directory of class directories, or a path,label sheet. "
            "Repeat it to merge several."
        ),
    ] = None,
    auxiliary: AuxiliaryImages = None,
    model: Models = None,
    no_class_names: NoClassNames = False,
    reject: Annotated[
        bool, Option("--reject", help="Leave images that are unlike every class unlabelled.")
    ] = False,
    transductive: Annotated[
        bool, Option("--transductive", help="Also learn from the unlabelled images.")
    ] = False,
    top: Annotated[int, Option(min=1, help="Rows per image, most probable first.")] = 1,
    report: Annotated[
        Path | None, Option(help="Write an HTML page for reviewing and correcting the labels.")
    ] = None,
    sort_into: Annotated[
        Path | None, Option(help="Copy the images into class directories below this one.")
    ] = None,
    save: Annotated[Path | None, Option(help="Store the fitted classifier in this file.")] = None,
    classifier: Annotated[
        Path | None, Option(help="Use a stored classifier instead of --support.")
    ] = None,
    method: MethodClass = None,
    device: Device = None,
) -> None:
    """Label your own images from a few examples of each class. Prints CSV."""
    if bool(support) == bool(classifier) or (classifier and (auxiliary or no_class_names)):
        raise InputError(
            "Give either --support (and optionally --auxiliary and --no-class-names), "
            "or --classifier."
        )
    if not images and (report or sort_into or not save):
        raise InputError("Give the images to classify. Only --save works without any.")
    query_paths = list_query_paths(images or [])
    if images and not query_paths:
        names = ", ".join(map(str, images))
        raise InputError(f"There are no images in {names}. Give image files or their directory.")
    if save:
        check_replaceable(save.expanduser())
    if report:
        check_report_path(report)
    if sort_into:
        check_output_directory(sort_into, [*(images or []), *(support or []), *(auxiliary or [])])

    if method:
        resolve_method(method)  # registers the class, so that a run of it opens as --model
    if support:
        estimator = create_classifier(model, auxiliary, no_class_names, device).fit(support)
        log_suspects(estimator.diagnosis_["suspects"])
    else:
        estimator = FewShotClassifier.load(cast(Path, classifier), model, device)
    estimator.set_params(reject=reject, transductive=transductive)
    if reject or transductive:
        estimator.get_supports()  # refuses a format 1 classifier before anything is written
    if estimator.supports_:
        shots = estimator.supports_.labels.bincount().tolist()
        log.info("%s", format_estimate(describe_estimate(estimator.estimate_), shots))
    if save:
        estimator.save(save)
    if not images:
        return

    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")
    keep_rows = bool(report or sort_into)
    summary = write_predictions(estimator, query_paths, sys.stdout, top, keep_rows)
    if not summary.classified_count:  # an empty page must not replace an earlier report
        raise InputError("None of the images could be read. Check the paths and files above.")
    log_summary(summary, estimator)
    if report:
        write_report(report, summary.rows, [str(label) for label in estimator.classes_])
        log.info("Open %s to review the labels.", report)
    if sort_into:
        result = sort_images([(row.path, row.label) for row in summary.rows], sort_into)
        log.info(
            "Copied %d images into %s. %d were there already.",
            *(result.copied_count, sort_into, result.existing_count),
        )
    if summary.unreadable_count:
        raise InputError(
            f"{summary.unreadable_count} of the images could not be read. The rest are classified."
        )


def log_suspects(paths: list[str]) -> None:
    """Names the first of the `paths` of supports that are probably mislabelled, if there is any."""
    if paths:
        names = ", ".join(paths[:MAX_NAMED_SUSPECTS])
        if len(paths) > MAX_NAMED_SUSPECTS:
            names += f" and {len(paths) - MAX_NAMED_SUSPECTS} more"
        log.warning("Possibly mislabelled: %s. `cdfsl check` gives the details.", names)


def log_summary(summary: PredictionSummary, estimator: FewShotClassifier) -> None:
    """Logs how many images of `summary` `estimator` classified, and how many are unfamiliar."""
    message = f"Images classified: {summary.classified_count}."
    if estimator.supports_:
        fraction = summary.unfamiliar_count / summary.classified_count
        baseline = "; about 5% is normal" if estimator.supports_.is_threshold_calibrated else ""
        message += f" Unfamiliar: {summary.unfamiliar_count} ({fraction:.0%}{baseline})."
    if summary.unfamiliar_count:
        subject = "They are" if estimator.reject else "--reject leaves them"
        message += f" {subject} unlabelled."
    log.info("%s", message)

"""The `cdfsl check` command."""

import json
import sys
from collections.abc import Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from cdfsl_core.cli.classifier_options import (
    AuxiliaryImages,
    Models,
    NoClassNames,
    create_classifier,
)
from cdfsl_core.cli.options import Device, MethodClass
lazy from cdfsl_core.classifier.labelled_images import collect_labelled_images
lazy from cdfsl_core.methods.registry import resolve_method

MAX_LISTED_CONFUSIONS = 10


def check(
    examples: Annotated[
        list[Path],
        Argument(
            metavar="DIR_OR_CSV...", help="Directories of class directories, or path,label sheets."
        ),
    ],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    auxiliary: AuxiliaryImages = None,
    model: Models = None,
    no_class_names: NoClassNames = False,
    method: MethodClass = None,
    device: Device = None,
) -> None:
    """Estimate the accuracy that your examples give, and find mistakes among them."""
    if method:
        resolve_method(method)  # registers the class, so that a run of it opens as --model
    collected = collect_labelled_images(examples, None, "examples", allow_conflicts=True)
    classifier = create_classifier(model, auxiliary, no_class_names, device)
    diagnosis = classifier.fit_examples(collected).diagnosis_
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")
    print(json.dumps(diagnosis, indent=1) if as_json else "\n".join(format_diagnosis(diagnosis)))


def format_estimate(estimate: dict[str, Any], shots: list[int]) -> str:
    """Describes `estimate`, a result of `describe_estimate`, given each class's `shots`."""
    if estimate["accuracy"] is None:
        return (
            "The accuracy is unknown and the confidences are approximate, because no class has "
            "two examples. Add a second example to each class."
        )
    low, high = estimate["interval"]
    text = (
        f"Estimated accuracy: {estimate['accuracy']:.0f}% (95% interval {low:.0f} to {high:.0f}%), "
        f"from {estimate['held_out']} held-out examples."
    )
    if 1 in shots:
        text += (
            f" It omits the classes with one example ({shots.count(1)} of {len(shots)}), "
            "which are usually less accurate."
        )
    return text


def format_diagnosis(diagnosis: dict[str, Any]) -> Iterator[str]:
    """Yields the lines of text for `diagnosis`, a result of `diagnose`."""
    yield format_estimate(diagnosis, [row["examples"] for row in diagnosis["classes"]])
    yield "\nExamples  Accuracy  Interval    Class"
    for row in diagnosis["classes"]:
        accuracy, interval = "unknown", ""
        if row["accuracy"] is not None:
            accuracy = f"{row['accuracy']:.0f}%"
            interval = "{:.0f} to {:.0f}%".format(*row["interval"])
        yield f"{row['examples']:8}  {accuracy:>8}  {interval:11} {row['label']}"

    def format_example(example: dict[str, Any]) -> str:
        return f"{example['path']} ({example['label']})"

    confusions = [
        "{} and {}: ".format(*row["labels"]) + f"{row['count']} confused"
        for row in diagnosis["confusions"]
    ]
    if (omitted_count := len(confusions) - MAX_LISTED_CONFUSIONS) > 1:
        confusions[MAX_LISTED_CONFUSIONS:] = [f"and {omitted_count} more pairs, which --json lists"]
    duplicates = [
        f"{format_example(row)} repeats {format_example(row['original'])}"
        + ("" if row["label"] == row["original"]["label"] else ": remove one of them")
        for row in diagnosis["duplicates"]
    ]
    suspects = [
        f"{format_example(row)} "
        + (f"looks like {row['likely_label']}" if row["likely_label"] else "is unlike every class")
        for row in diagnosis["suspect_details"]
    ]
    sections = {"Duplicates": duplicates}
    if diagnosis["held_out"]:
        sections = {"Confused pairs": confusions} | sections | {"Suspect examples": suspects}
    for title, lines in sections.items():
        yield f"\n{title}:" + ("" if lines else " none")
        yield from (f"  {line}" for line in lines)

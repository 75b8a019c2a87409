"""The `cdfsl export` command."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cdfsl_core.cli.options import MethodClass
lazy from cdfsl_core.classifier.estimator import FewShotClassifier
lazy from cdfsl_core.methods.registry import resolve_method

log = logging.getLogger(__name__)


def export(
    classifier: Annotated[Path, Argument(help="A file that `cdfsl predict --save` wrote.")],
    out: Annotated[Path, Option(help="The ONNX file to write.")],
    model: Annotated[
        list[str] | None, Option(help="Each of its backbones, if one has moved.")
    ] = None,
    method: MethodClass = None,
) -> None:
    """Write a saved classifier as an ONNX file, which runs without cdfsl."""
    if method:
        resolve_method(method)  # registers the class, so that a run of it opens as --model
    FewShotClassifier.load(classifier, model, "cpu").export(out)
    log.info("Wrote %s.", out)

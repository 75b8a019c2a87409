"""The options that `cdfsl predict` and `cdfsl check` share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cdfsl_core.utils.defaults import DEFAULT_MODELS
lazy from cdfsl_core.classifier.estimator import FewShotClassifier

Models = Annotated[
    list[str] | None,
    Option(
        help="A timm model, open-clip:OWNER/NAME or a run. Repeat it to combine several. "
        f"Default: {' and '.join(DEFAULT_MODELS)}."
    ),
]
AuxiliaryImages = Annotated[
    list[Path] | None, Option(help="Labelled images of other classes from the same domain.")
]
NoClassNames = Annotated[
    bool, Option("--no-class-names", help="Do not compare the images with the labels' text.")
]


def create_classifier(
    model: list[str] | None, auxiliary: list[Path] | None, no_class_names: bool, device: str | None
) -> FewShotClassifier:
    """Returns the unfitted classifier for the options of these names."""
    return FewShotClassifier(model or DEFAULT_MODELS, auxiliary or None, device, not no_class_names)

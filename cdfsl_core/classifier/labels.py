"""Validating the labels that the classifier is fitted on."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from cdfsl_core.data.class_names import merge_class_names
from cdfsl_core.errors import InputError

log = logging.getLogger(__name__)


def validate_labels(y: Any, role: str) -> np.ndarray:
    """Checks that `y` is a classification target, as scikit-learn defines one.

    Args:
        y: B labels: a sequence, an array, a tensor, a Series or a one-column DataFrame.
        role: The images' name in messages, such as "supports".

    Returns:
        The labels (B,), with one spelling for each class.

    Raises:
        InputError: If a label is blank, or `y` is continuous or multi-output.
    """
    objects = np.asarray(y, dtype=object)  # keeps None and NaN apart from "None" and "nan"
    is_column = objects.ndim > 0 and objects.shape[1:] in ((), (1,))
    if not is_column or any(np.ndim(label) > 0 for label in objects.flat):
        raise InputError(
            f"y should be a 1d array, but the labels of the {role} are multi-output or a scalar "
            f"(shape {objects.shape}). Give one label for each image."
        )
    if blank_indices := [index for index, label in enumerate(objects.flat) if is_blank(label)]:
        raise InputError(
            f"The {role} at indices {blank_indices} have blank labels. Label or remove them."
        )
    labels = column_or_1d(y)
    if labels.dtype == object and not all(isinstance(label, str) for label in labels):
        labels = np.array(labels.tolist())  # infers the dtype, as for a list
    if all(isinstance(label, str) for label in labels):
        return merge_label_spellings(labels, role)
    with warnings.catch_warnings(action="ignore"):  # one image per class is no sign of regression
        target_type = type_of_target(labels) if labels.dtype.kind in "biuf" else "unknown"
    if target_type not in ("binary", "multiclass"):
        raise InputError(
            f"Unknown label type: {target_type}. The labels of the {role} must be strings, "
            "integers or booleans. If these values name classes, convert them to strings."
        )
    return labels


def is_blank(label: Any) -> bool:
    """Whether `label` is None, NaN, pandas' NA or whitespace."""
    if label is None or not str(label).strip():
        return True
    try:
        return bool(label != label)  # only NaN differs from itself
    except TypeError:  # a comparison with NA has no truth value
        return True


def merge_label_spellings(labels: np.ndarray, role: str) -> np.ndarray:
    """Returns the strings `labels` (B,) of the `role` images, with one spelling for each class."""
    names = labels.tolist()
    class_names = merge_class_names(names, f"the list of {role}")
    # `merge_class_names` strips whitespace, but a prediction must equal one of the given labels.
    given_spellings = {name.strip(): name for name in reversed(names)}
    merged = [given_spellings[class_names[name]] for name in names]
    return np.array(merged, dtype=labels.dtype)


def warn_about_reformatted_numbers(labels: Iterable[str], role: str) -> None:
    """Logs the `labels` of the `role` images that spell one number in several ways."""
    spellings_by_number = defaultdict(list)
    for label in dict.fromkeys(labels):
        with suppress(ValueError):
            spellings_by_number[float(label)].append(label)
    for spellings in spellings_by_number.values():
        if len(spellings) > 1:
            log.warning(
                "The %s have the separate classes %s. If a spreadsheet reformatted one label, "
                "format its column as text and retype it.",
                *(role, " and ".join(map(repr, spellings))),
            )

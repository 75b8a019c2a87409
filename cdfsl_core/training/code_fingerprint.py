"""A fingerprint of what a method's code computes, so that edited code never gets old weights.

The method trains for three steps on tiny synthetic images, and its losses and weights are hashed.
An edit to a loss, a model or the augmentation changes those numbers. A rename, a refactoring or a
library upgrade does not.
"""

import dis
import hashlib
import inspect
import json
import logging
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cdfsl_core.data.splits import Splits
from cdfsl_core.errors import InputError
from cdfsl_core.methods import Method, get_method
from cdfsl_core.methods.registry import resolve_stages
from cdfsl_core.models.timm_models import describe_architecture, is_vision_transformer
from cdfsl_core.presets import preset
from cdfsl_core.runs.config import RunConfig, complete_settings, select_used_settings
from cdfsl_core.runs.run import create_untrained_model
from cdfsl_core.settings import Settings, ValidationConfig
from cdfsl_core.training.probe import (
    create_synthetic_data,
    probe_testing,
    probe_training,
    reproducible_float64,
    shrink_settings,
)
from cdfsl_core.utils.storage import SHIPPED_DIRECTORY

log = logging.getLogger(__name__)
TESTING_FUNCTIONS = ("extract_features", "compute_logits")
CONSTANT_OPCODES = ("LOAD_CONST", "LOAD_SMALL_INT")
SIGNIFICANT_DIGITS = 6
FORMAT1_FINGERPRINTS = SHIPPED_DIRECTORY / "format1_code.json"
FORMAT1_SOURCE_CLASSES = 100  # as in the icons


def compute_stage_fingerprints(
    method: str, settings: Settings, data: Splits | None = None
) -> list[str]:
    """Returns `RunConfig.code`: `compute_code_fingerprint` for each stage of `method`, in order."""
    code = [compute_code_fingerprint(stage, settings, data) for stage in resolve_stages(method)]
    if settings.validation.keep_best:  # the code for testing then selects the weights
        code[-1] += compute_code_fingerprint(method, settings, data, testing=True)
    return code


def compute_code_fingerprint(
    method: str,
    settings: Settings,
    data: Splits | None = None,
    testing: bool = False,
    convert: Callable[[Method, Splits], Method] = lambda model, data: model,
) -> str:
    """Returns the fingerprint of one stage's code.

    Args:
        method: A name in the registry.
        settings: Its settings, which select the branches of the code that run.
        data: The real data. It gives the number of source classes, and it is used in full for a
            method that cannot run at a tiny size.
        testing: Whether to hash the test logits instead of training.
        convert: Returns the model to probe, given the stage's model and the probe's data.
    """
    run_probe = probe_testing if testing else probe_training
    settings = reset_unused_settings(method, settings)
    source_class_count = len(data.source.classes) if data else FORMAT1_SOURCE_CLASSES
    small_settings = shrink_backbone(shrink_settings(settings, source_class_count))
    attempts = [(small_settings, create_synthetic_data(small_settings))]
    if data:
        attempts.append((settings, data))
    for probe_settings, probe_data in attempts:
        try:
            with reproducible_float64():
                model = create_untrained_model(method, probe_settings, probe_data)
                values = run_probe(convert(model, probe_data), probe_data)
            if not np.isfinite(values).all():
                raise FloatingPointError("a loss or a weight is not finite")
        except Exception as error:  # real training will raise it again, with a plain traceback
            if isinstance(error, InputError) and probe_data is data:
                raise
            reason = repr(error)
            continue
        values += list_numeric_literals(get_method(method).model, testing)
        rounded = [f"{value:.{SIGNIFICANT_DIGITS}g}" for value in values]
        return hashlib.sha256(json.dumps(rounded).encode()).hexdigest()[:16]
    log.warning(
        "%s fails on the CPU, so its runs will not be reused or resumed: %s", method, reason
    )
    return f"unknown-{uuid.uuid4().hex}"


def shrink_backbone(settings: Settings) -> Settings:
    """Returns `settings` with a tiny timm model in place of any other, of a similar kind."""
    if settings.backbone.name is None:
        return settings
    architecture = describe_architecture(settings.backbone.name)["name"]
    name = "test_vit" if is_vision_transformer(architecture) else "test_resnet"
    return settings.change({"backbone.name": name})


def list_numeric_literals(method_class: type[Method], testing: bool) -> list[float]:
    """Returns the sorted numbers in the functions of a user's own classes.

    They reveal an edited threshold or count that the probe is too small to reach. The functions
    for testing do not count for training.
    """
    literals = []
    for cls in method_class.__mro__:
        if not issubclass(cls, Method) or cls.__module__.startswith("cdfsl_core."):
            continue
        for name, function in vars(cls).items():
            if inspect.isfunction(function) and (testing or name not in TESTING_FUNCTIONS):
                instructions = dis.get_instructions(function)
                constants = [i.argval for i in instructions if i.opname in CONSTANT_OPCODES]
                literals += [value for value in constants if isinstance(value, int | float)]
    return sorted(literals)


def reset_unused_settings(method: str, settings: Settings) -> Settings:
    """Returns `settings` with defaults for the seed, validation and what `method` does not use."""
    settings = complete_settings(method, replace(settings, validation=ValidationConfig()))
    defaults = Settings(extra_groups=settings.extra_groups)
    return defaults.change(select_used_settings(method, settings) | {"seed": 0})


def is_format1_code(method: str, fingerprint: str | None = None) -> bool:
    """Returns whether a stage still computes what it did when runs stored no code fingerprints.

    Args:
        method: A name in the registry.
        fingerprint: Its fingerprint under any settings, if known. A match saves the computation.
    """
    expected = json.loads(FORMAT1_FINGERPRINTS.read_bytes()).get(method)
    if expected is None:
        return False
    settings = preset("tutorial", get_method(method).model.family)
    return fingerprint == expected or compute_code_fingerprint(method, settings) == expected


def find_edited_stage(stored_code: Sequence[str], config: RunConfig) -> str | None:
    """Returns the first stage of `config` whose code differs from `stored_code`, or None.

    An empty `stored_code` stands for a run of format 1.
    """
    for index, stage in enumerate(resolve_stages(config.method)):
        if stored_code:
            is_unchanged = stored_code[index : index + 1] == config.code[index : index + 1]
        else:
            is_unchanged = is_format1_code(stage, fingerprint=config.code[index])
        if not is_unchanged:
            return stage
    return None

"""Cross-domain few-shot learning: ME-D2N, DAPN and their baselines."""

# The imports are lazy because importing torch takes seconds, which `cdfsl --help` should not.
lazy from cdfsl_core.classifier.estimator import FewShotClassifier
lazy from cdfsl_core.classifier.labelled_images import list_images
lazy from cdfsl_core.data.splits import load_splits
lazy from cdfsl_core.evaluation import evaluate
lazy from cdfsl_core.presets import preset
lazy from cdfsl_core.runs import load_run
lazy from cdfsl_core.stages import Trainer

__all__ = [
    "FewShotClassifier",
    "Trainer",
    "evaluate",
    "list_images",
    "load_run",
    "load_splits",
    "preset",
]

"""A record is what was measured in one experiment, as JSON. docs/run-format.md has its keys."""

import json
import platform
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.splits import Splits
from cdfsl_core.errors import make_unknown_name_error
from cdfsl_core.evaluation import analysis, evaluate, interval
from cdfsl_core.evaluation.episodic import TEST_SETTINGS, EvaluationResult, create_test_sampler
from cdfsl_core.experiments.constructed import GRID_TASK
from cdfsl_core.experiments.constructed_diagnostics import (
    compute_style_tsne,
    describe_selectivity,
    evaluate_across_styles,
)
from cdfsl_core.experiments.inference import create_inference_model
from cdfsl_core.experiments.registry import (
    DIAGNOSTIC_RUNS,
    EXPERIMENTS,
    Changes,
    get_experiment,
    get_method_name,
)
from cdfsl_core.experiments.translations import record_translations
from cdfsl_core.methods import Method, get_method
from cdfsl_core.methods.competitors.cycada import CyCADA
from cdfsl_core.methods.dapn import DAPN
from cdfsl_core.methods.me_d2n import MeD2N
from cdfsl_core.models.gate import SOURCE, TARGET
from cdfsl_core.runs.config import RunConfig
from cdfsl_core.runs.run import Run
from cdfsl_core.settings import Settings
from cdfsl_core.stages import Trainer
from cdfsl_core.training.code_fingerprint import (
    compute_code_fingerprint,
)
from cdfsl_core.utils.storage import SHIPPED_DIRECTORY, atomic_write

Record = dict[str, Any]
EPISODE_COUNT = 1000
SHIPPED_RECORDS = SHIPPED_DIRECTORY / "records"


def serialize_result(result: EvaluationResult) -> dict[str, Any]:
    """Returns a result's accuracy, interval, and accuracy per episode for paired comparisons."""
    return {
        "accuracy": round(result.accuracy, 3),
        "ci95": round(result.ci95, 3),
        "per_episode": result.per_episode.round(2).tolist(),
    }


def describe_test(settings: Settings, data: Splits, test: Changes) -> dict[str, Any]:
    """Returns what determines a record's scores apart from the model: episodes and test images."""
    description = {name: getattr(settings, name) for name in TEST_SETTINGS} | test
    description["episodes"] = EPISODE_COUNT
    for split in ("novel", "validation", "source_test"):
        images = getattr(data, split)
        description[split] = images.fingerprint if images.classes else None
    return description


def compute_test_fingerprint(config: RunConfig, data: Splits, test: Changes) -> str:
    """Returns the fingerprint of the code that tests the run `config` as `test` says."""
    if "inference" not in test:
        return compute_code_fingerprint(config.method, config.settings, data, testing=True)
    convert = partial(create_inference_model, variant=test["inference"])
    return compute_code_fingerprint(config.method, config.settings, data, True, convert)


def create_record(run: Run, data: Splits, diagnostics: bool = False, **test: Any) -> Record:
    """Scores a run on each split of `data` that it has not trained on.

    Args:
        run: The run.
        data: Its splits.
        diagnostics: Whether to describe the features, gates and paths too.
        **test: Changes to the test episodes, as in `evaluate`. `inference` names one of
            INFERENCE_VARIANTS.
    """
    model, config = run.model, run.recipe
    test_code = compute_test_fingerprint(config, data, test)
    description = describe_test(config.settings, data, test)
    if variant := test.pop("inference", None):
        model = create_inference_model(model, data, variant)
    sampler = create_test_sampler(model, data.novel, **test)
    record: Record = {
        "title": get_method(config.method).title,
        "identity": config.identity,
        "code": config.code,
        "test_code": test_code,
        "test": description,
        "transductive": model.transductive,
        "protocol": sampler.protocol,
        "shots": sampler.shots,
        "machine": {"type": platform.machine(), "threads": torch.get_num_threads()},
        "device": model.device.type,
        "torch": torch.__version__.split("+")[0],
        "novel": serialize_result(evaluate(model, data.novel, EPISODE_COUNT, **test)),
        "pixels": serialize_result(analysis.evaluate_pixel_prototypes(sampler, EPISODE_COUNT)),
        "history": [  # a value for every filter is kept only with the diagnostics
            {key: value for key, value in row.items() if diagnostics or not isinstance(value, list)}
            for row in run.history
        ],
    }
    del record["pixels"]["per_episode"]
    if model.device.type == "cuda":
        record["machine"]["gpu"] = torch.cuda.get_device_name(model.device)
    if data.source_test.classes:
        result = evaluate(model, data.source_test, EPISODE_COUNT, SOURCE, **test)
        record["source"] = serialize_result(result)
    if data.validation.classes:
        result = evaluate(model, data.validation, EPISODE_COUNT, **test)
        record["validation"] = round(result.accuracy, 3)
    if diagnostics:
        record |= compute_diagnostics(model, data)
    if isinstance(model, CyCADA):
        record["translations"] = record_translations(model, data)
    return record


def compute_diagnostics(model: Method, data: Splits) -> Record:
    """Returns the record's keys "maps", and for a student also "filters" and "gates"."""
    domain_pair = analysis.select_domain_pair(data)
    features_by_layer = {}
    diagnostics: Record = {}
    if isinstance(model, DAPN):
        features_by_layer = analysis.extract_embedding_features(model, domain_pair)
    if isinstance(model, MeD2N):
        features_by_layer = analysis.extract_path_features(model, domain_pair)
        diagnostics = describe_gates(model, data)
    diagnostics["maps"] = {
        layer_name: analysis.compute_tsne(*features, domain_pair[TARGET].labels)
        for layer_name, features in features_by_layer.items()
    }
    return diagnostics


def describe_gates(model: MeD2N, data: Splits) -> Record:
    """Returns the record's keys "filters" and "gates" for the student `model`."""
    gates = {}
    for split, images in (("source", data.source_test), ("novel", data.novel)):
        if images.classes:
            results = analysis.evaluate_gates(model, images, EPISODE_COUNT)
            gates[split] = {gate: serialize_result(results[gate]) for gate in results}
    return {"filters": analysis.count_filters(model), "gates": gates}


def compute_constructed_diagnostics(model: Method, data: Splits, task: str) -> Record:
    """Returns the further keys of the record of `model`, given a constructed `task`'s `data`."""
    if isinstance(model, MeD2N) and model.gates:
        return describe_gates(model, data) | {"selectivity": describe_selectivity(model)}
    if task == GRID_TASK:
        styles = load_icon_set("novel_twins", model.settings.images.stored_size), data.novel
        across = evaluate_across_styles(model, *styles, EPISODE_COUNT)
        tsne = compute_style_tsne(model, *styles)
        return {"across": serialize_result(across), "maps": {"after": tsne}}
    return {}


def compute_paired_difference(
    first: Record, second: Record, split: str = "novel"
) -> tuple[float, float]:
    """Returns the lead of `first` over `second` on `split`, and its 95% interval over episodes."""
    difference = np.subtract(first[split]["per_episode"], second[split]["per_episode"])
    return float(difference.mean()), interval(difference)


def read_record(name: str, directory: Path = SHIPPED_RECORDS) -> Record:
    """Returns the record of the experiment `name` in `directory`."""
    path = directory / f"{name}.json"
    if not path.exists():
        names = [
            file.relative_to(directory).with_suffix("").as_posix()
            for file in directory.rglob("*.json")
        ]
        raise make_unknown_name_error("record", name, names, f"Look in {directory} for the names.")
    return json.loads(path.read_bytes())


def write_record(name: str, record: Record, directory: Path) -> None:
    """Writes the record of the experiment `name` in `directory`, with one line per key."""
    lines = [
        f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}"
        for key, value in record.items()
    ]
    with atomic_write(directory / f"{name}.json") as temporary_path:
        temporary_path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def is_recorded(
    name: str, config: RunConfig, data: Splits, test: Changes, directory: Path = SHIPPED_RECORDS
) -> bool:
    """Returns whether `directory` has a record of `name` with this run, code and test."""
    if not (directory / f"{name}.json").exists():
        return False
    record = read_record(name, directory)
    if record["identity"] != config.identity:
        return False
    if record.get("test") != describe_test(config.settings, data, test):
        return False
    if record["code"] != config.code:
        return False
    return record["test_code"] == compute_test_fingerprint(config, data, test)


def get_record(
    name: str, trainer: Trainer, preset_name: str = "tutorial", changes: Changes | None = None
) -> Record:
    """Returns a matching shipped record, and otherwise trains and measures.

    Args:
        name: An experiment.
        trainer: It has the data, which replaces the experiment's own.
        preset_name: The preset, which replaces the experiment's own.
        changes: Changes to that preset.
    """
    experiment = get_experiment(name, preset_name, changes)
    config = trainer.create_run_config(experiment.method, experiment.settings)
    # `changes` can turn one experiment into another, as shots=1 turns "fwt" into "fwt.1shot".
    same_method = [other for other in EXPERIMENTS if get_method_name(other) == experiment.method]
    for candidate in dict.fromkeys([name, *same_method]):
        lacks_diagnostics = name in DIAGNOSTIC_RUNS and candidate not in DIAGNOSTIC_RUNS
        if not lacks_diagnostics and is_recorded(candidate, config, trainer.data, experiment.test):
            return read_record(candidate)
    run = trainer.load_or_train_stage(config)
    return create_record(run, trainer.data, name in DIAGNOSTIC_RUNS, **experiment.test)

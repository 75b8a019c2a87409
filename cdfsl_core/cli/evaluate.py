"""The `cdfsl evaluate` command."""

import json
import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cdfsl_core.cli.data import DATA_HELP
from cdfsl_core.cli.options import Device, MethodClass, Protocol, Shots, Ways, select_given_options
from cdfsl_core.errors import InputError
lazy from cdfsl_core.evaluation import episodic
lazy from cdfsl_core.evaluation.common_sets import fit_query_count
lazy from cdfsl_core.evaluation.held_out_sets import load_held_out_set
lazy from cdfsl_core.models.gate import SOURCE, TARGET
lazy from cdfsl_core.runs import load_run, official
lazy from cdfsl_core.runs.pretrained import is_timm_name, load_timm_run
lazy from cdfsl_core.runs.run import Run

log = logging.getLogger(__name__)


class Split(StrEnum):
    """The values of `--split`."""

    novel = "novel"
    validation = "validation"
    source = "source"


def evaluate(
    run: Annotated[
        str,
        Argument(
            help="A run directory, a shipped run (icons/me-d2n), official weights or a timm model."
        ),
    ],
    target: Annotated[str | None, Option(help=f"{DATA_HELP} Default: the run's.")] = None,
    split: Annotated[
        Split, Option(help="The classes to score. Of a new directory, novel is all unseen classes.")
    ] = Split.novel,
    ways: Ways = None,
    shots: Shots = None,
    queries: Annotated[int | None, Option(min=1, help="Images to classify, per class.")] = None,
    episodes: Annotated[int, Option(min=2, help="Episodes to average over.")] = 1000,
    seed: Annotated[int, Option(min=0, help="The seed of the episodes.")] = 0,
    image_size: Annotated[
        int | None, Option(help="For a timm model: the side of its input. Default: its own.")
    ] = None,
    protocol: Protocol = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    method: MethodClass = None,
    device: Device = None,
) -> None:
    """Measure a run's accuracy on episodes of classes that it never trained on."""
    if target and split == Split.source:
        raise InputError("--split source scores the run's source. Leave out --target.")
    is_official = Path(run).expanduser().is_file()
    is_timm = not is_official and is_timm_name(run)
    if image_size is not None and not is_timm:
        raise InputError(f"{run} is scored at the size that it trained on. Leave out --image-size.")
    if is_timm:
        loaded_run = load_timm_run(run, target, image_size, device)
    elif is_official:
        loaded_run = official.OfficialCheckpoint(run).to_run(device)
        if not target and split != Split.source:
            raise InputError(f"{run} does not record a target to test on. Add --target.")
    else:
        loaded_run = load_run(run, device, method=method)

    model = loaded_run.model
    images, duplicate_count = load_held_out_set(loaded_run.recipe, split, target)
    if duplicate_count and queries is None:
        settings = loaded_run.recipe.settings
        smallest_class_size = int(images.sizes.min())
        queries = fit_query_count(
            settings.test_queries, shots or settings.shots, smallest_class_size
        )
    domain = SOURCE if split == Split.source else TARGET
    changes = select_given_options(ways=ways, shots=shots, test_queries=queries)
    if is_official and model.transductive and not protocol:
        results = episodic.evaluate_both_protocols(model, images, episodes, domain, seed, **changes)
        log.info(official.PROTOCOL_NOTICE)
    else:
        changes["protocol"] = protocol or "blind"
        results = [episodic.evaluate(model, images, episodes, domain, seed, **changes)]

    if as_json:
        summary = summarize_results(loaded_run, split, results)
        print(json.dumps(summary | {"seed": seed, "duplicates": duplicate_count}))
        return
    title = run if is_official else loaded_run.recipe.title
    for result in results:
        print(f"{title} on {images.name}: {result} % ({describe_episodes(loaded_run, result)})")


def summarize_results(
    run: Run, split: Split, results: list[episodic.EvaluationResult]
) -> dict[str, Any]:
    """Returns the `--json` object: the first of `results`, with each other under its protocol."""
    main_result, *other_results = results
    images = main_result.sampler.images
    summary: dict[str, Any] = {
        "method": run.recipe.method,
        "backbone": run.recipe.settings.backbone.name,
        "split": split,
        "data": images.name,
        "classes": len(images.classes),
        "images": len(images),
        "transductive": run.model.transductive,
        "training_protocol": run.recipe.settings.protocol,
    }
    for result in other_results:
        summary[result.sampler.protocol] = result.summary()
    return summary | main_result.summary()


def describe_episodes(run: Run, result: episodic.EvaluationResult) -> str:
    """Returns the class count, episode shape and protocol with which `run` got `result`."""
    sampler = result.sampler
    details = [
        f"{len(sampler.images.classes)} classes",
        f"{sampler.ways}-way {sampler.shots}-shot",
        f"{sampler.queries} queries",
        f"{len(result.per_episode)} episodes",
        f"{sampler.protocol} protocol",
    ]
    if run.model.transductive:
        details.append("transductive")
        training_protocol = run.recipe.settings.protocol
        if training_protocol != sampler.protocol:
            details.append(f"trained {training_protocol}")
    return ", ".join(details)

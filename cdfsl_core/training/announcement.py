"""What is said before training starts: which stages will train, why, and for how long."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from cdfsl_core.data.splits import Splits
from cdfsl_core.methods import get_method
from cdfsl_core.runs.checkpoints import Checkpoint
from cdfsl_core.runs.config import RunConfig
from cdfsl_core.runs.run import CHECKPOINT_FILENAME, WEIGHTS_FILENAME, create_model
from cdfsl_core.training.estimate import estimate_seconds
from cdfsl_core.training.stage_store import StageStore
from cdfsl_core.utils.progress import is_notebook

log = logging.getLogger(__name__)
MIN_TIMED_STEPS = 20  # timing would add too much to a shorter stage
# A notebook prints no estimate below this, so that its saved output holds on every machine.
NOTEBOOK_MINUTES = 10


@dataclass(frozen=True)
class PendingStage:
    """A stage that is about to train.

    Attributes:
        config: Its configuration.
        step_count: The number of steps that remain.
        reason: Why no stored run replaces it. Empty if the caller asked to train it.
    """

    config: RunConfig
    step_count: int
    reason: str

    def __str__(self) -> str:
        description = f"{self.config.method}, {self.step_count:,} steps"
        return f"{description}: {self.reason}" if self.reason else description


def find_missing_stages(config: RunConfig, data: Splits, store: StageStore) -> list[PendingStage]:
    """Returns the earlier stages that must train on `data` before `config`, in their order."""
    missing_stages = {}
    for name in get_method(config.method).model.prerequisites:
        stage = config.create_stage_config(name, data)
        directory = store.get_training_directory(stage)
        if (directory / WEIGHTS_FILENAME).exists() or store.find_run(stage):
            continue
        for earlier_stage in find_missing_stages(stage, data, store):
            missing_stages[earlier_stage.config.method] = earlier_stage
        step_count = count_remaining_steps(stage, Checkpoint(directory / CHECKPOINT_FILENAME))
        missing_stages[name] = PendingStage(stage, step_count, store.explain_missing_run(stage))
    return list(missing_stages.values())


def count_remaining_steps(config: RunConfig, checkpoint: Checkpoint | None) -> int:
    """Returns the number of steps that the run `config` has left after `checkpoint`."""
    if config.is_official_backbone:
        return 0
    # Some competitors' schedules differ from the group of settings that they borrow.
    model = create_model(
        config.method, config.settings, config.classes, architecture=config.architecture
    )
    return model.schedule.steps - (checkpoint.count_completed_steps() if checkpoint else 0)


def is_reporting_enabled() -> bool:
    """Returns whether `report_stage` shows its messages."""
    return is_notebook() or log.isEnabledFor(logging.INFO)


def report_stage(message: str) -> None:
    """Logs `message`. A notebook shows no informational logs by default, so it is printed there."""
    log.info(message)
    if is_notebook() and not log.isEnabledFor(logging.INFO):
        print(message, flush=True)


def announce_training(
    stages: Sequence[PendingStage], data: Splits, device: torch.device, accelerate: bool
) -> None:
    """Reports `stages`, and then the time of each as soon as it is estimated on `device`.

    In a notebook, a short run that the caller asked to train is not reported.
    """
    stages = [stage for stage in stages if stage.step_count]
    if not stages:
        return
    is_logged = log.isEnabledFor(logging.INFO)
    unreported_lines = ["About to train:", *(f"  {stage}" for stage in stages)]
    is_reported = is_logged or any(stage.reason for stage in stages)
    if is_reported:
        report_stage("\n".join(unreported_lines))
        unreported_lines = []

    timed_stages = [stage for stage in stages if stage.step_count >= MIN_TIMED_STEPS]
    if not timed_stages:
        return
    condition = ", without acceleration" if accelerate else ""
    unreported_lines.append(f"Estimated time on {device}{condition}:")
    total_seconds = 0.0
    for stage in timed_stages:
        try:
            seconds = estimate_seconds(stage.config, data, device, stage.step_count)
        except Exception as error:  # real training will raise it again, with a plain traceback
            log.info("%s cannot be timed: %r", stage.config.method, error)
            return
        total_seconds += seconds
        unreported_lines.append(f"  {stage.config.method}: {format_duration(seconds)}")
        if is_logged or total_seconds >= 60 * NOTEBOOK_MINUTES:
            report_stage("\n".join(unreported_lines))
            unreported_lines = []
    if unreported_lines and is_reported:
        report_stage(f"Estimated time: under {NOTEBOOK_MINUTES} minutes")
    elif not unreported_lines and len(timed_stages) > 1:
        report_stage(f"  total: {format_duration(total_seconds)}")


def format_duration(seconds: float) -> str:
    """Returns `seconds` to two significant digits, in seconds, minutes or hours."""
    value, unit = max(seconds, 2), "seconds"
    for larger_unit in ("minutes", "hours"):
        if value < 120:
            break
        value, unit = value / 60, larger_unit
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f} {unit}"

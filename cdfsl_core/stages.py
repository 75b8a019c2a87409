"""Training a method together with the stages before it, reusing those that are finished."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from cdfsl_core.data.list_files import write_list
from cdfsl_core.data.splits import Splits
from cdfsl_core.errors import InputError
from cdfsl_core.methods import Method, get_method
from cdfsl_core.methods.backbones import use_timm_backbone
from cdfsl_core.methods.registry import resolve_method, resolve_stages
from cdfsl_core.models.timm_models import compute_weights_fingerprint, get_full_timm_name
from cdfsl_core.runs.checkpoints import Checkpoint, History
from cdfsl_core.runs.config import RunConfig, complete_settings
from cdfsl_core.runs.official import OfficialCheckpoint, is_checkpoint_path
from cdfsl_core.runs.run import (
    AUXILIARY_FILENAME,
    CHECKPOINT_FILENAME,
    SHIPPED_RUNS,
    WEIGHTS_FILENAME,
    Run,
    create_model,
    find_run_directory,
    load_run,
    restore_run,
    to_half,
)
from cdfsl_core.settings import Settings
from cdfsl_core.training import announcement
from cdfsl_core.training.code_fingerprint import compute_stage_fingerprints
from cdfsl_core.training.curves import CurveWriter
from cdfsl_core.training.extension import create_extended_config, write_initial_checkpoint
from cdfsl_core.training.loop import Callback, fit
from cdfsl_core.training.run_directory import (
    lock_run_directory,
    remove_damaged_files,
    validate_output_directory,
)
from cdfsl_core.training.stage_store import StageStore
from cdfsl_core.training.validation import Validator, check_validation_settings
from cdfsl_core.utils.cache import use_cache_entry
from cdfsl_core.utils.device import select_device
from cdfsl_core.utils.distributed import get_rank, synchronize_processes
from cdfsl_core.utils.storage import get_cache_directory


class Trainer:
    """Trains methods on one pair of data sets.

    A finished stage is reused when its method, settings, images and code match. Stages are looked
    for among the shipped runs and in the user's cache, where missing ones are trained.

    Args:
        data: The splits.
        device: Where to train. By default, the best device.
        stage_directory: If given, it replaces both the shipped runs and the cache.
        accelerate: Whether to use bfloat16, and on CUDA also compilation and CUDA graphs.
        callback: Called in evaluation mode for each row of a stage's history.
        backbone: A checkpoint of the released ME-D2N code, which replaces pre-training. Or the
            name of a timm model, which applies `use_timm_backbone` apart from its image size.
    """

    def __init__(
        self,
        data: Splits,
        device: str | torch.device | None = None,
        stage_directory: Path | None = None,
        accelerate: bool = False,
        callback: Callback | None = None,
        backbone: str | Path | None = None,
    ) -> None:
        self.data = data
        self.device = select_device(device)
        self.stage_directory = stage_directory
        self.accelerate = accelerate
        self.callback = callback
        self.backbone = None
        self.timm_name = None
        if backbone and is_checkpoint_path(backbone):
            self.backbone = OfficialCheckpoint(backbone)
        elif backbone:
            self.timm_name = get_full_timm_name(str(backbone))
        self.is_announced = False  # whether an enclosing call has announced the stages

    def train(
        self,
        method: str | type[Method],
        settings: Settings,
        out: str | Path | None = None,
        extend: str | Path | None = None,
    ) -> Run:
        """Trains a method, after whichever earlier stages it lacks.

        Args:
            method: A name, a subclass of `Method`, or "module:Class".
            settings: Its settings.
            out: The run's directory, from which training resumes. Without it, nothing is saved.
            extend: A finished run with fewer steps, from whose weights the run in `out` continues.
        """
        config = self.create_run_config(method, settings)
        if out is None:
            if extend:
                raise InputError("`extend` needs `out`, the directory of the longer run.")
            return self.train_in_memory(config)
        directory = Path(out).expanduser()
        search_paths = [directory.parent]
        finished_run = None
        if extend:
            finished_run = load_run(extend, self.device)
            config = create_extended_config(config, finished_run, self.data)
            search_paths.append(find_run_directory(extend).parent)
        validate_output_directory(directory, config)
        return self.train_in_directory(directory, config, search_paths, extended_run=finished_run)

    def load_or_train(
        self, method: str | type[Method], settings: Settings, search_paths: Sequence[Path] = ()
    ) -> Run:
        """Returns a finished run of `method` with `settings`. It trains only if none exists.

        Args:
            method: A name, a subclass of `Method`, or "module:Class".
            settings: Its settings. They apply to testing too, wherever the weights come from.
            search_paths: Further directories whose subdirectories may be finished runs.
        """
        return self.load_or_train_stage(self.create_run_config(method, settings), search_paths)

    def create_run_config(self, method: str | type[Method], settings: Settings) -> RunConfig:
        """Returns the run's configuration, after checking that the data can supply every stage.

        Args:
            method: A name, a subclass of `Method`, or "module:Class".
            settings: Its settings.
        """
        name = resolve_method(method)
        settings = complete_settings(name, settings)
        if self.timm_name and settings.backbone.name != self.timm_name:
            image_size = settings.images.size  # `self.data` is already decoded for it
            settings = use_timm_backbone(settings, self.timm_name).change(
                {"images.size": image_size}
            )
        classes = {"source": self.data.source.classes, "auxiliary": self.data.auxiliary.classes}
        for stage in resolve_stages(name):
            model = create_model(stage, settings, classes, self.data)  # its samplers check the data
            check_trainable(model)
        check_validation_settings(model, self.data)
        config = RunConfig.create(name, settings, self.data)
        if self.backbone:
            self.backbone.validate_backbone(name, settings)
            config.fingerprints["backbone"] = self.backbone.fingerprint
        if settings.backbone.name:
            config.fingerprints["backbone"] = compute_weights_fingerprint(settings.backbone.name)
        return replace(config, code=compute_stage_fingerprints(name, settings, self.data))

    def build_model(self, config: RunConfig, search_paths: Sequence[Path] = ()) -> Method:
        """Returns a model that is ready for its first step, with its data and earlier stages."""
        stages = {}
        with self.announce_stages(config, search_paths, is_trained=False):
            for name in get_method(config.method).model.prerequisites:
                stage_config = config.create_stage_config(name, self.data)
                stages[name] = self.load_or_train_stage(stage_config, search_paths).model
        model = create_model(
            config.method, config.settings, config.classes, self.data, stages, pretrained=not stages
        )
        return model.to(self.device)

    def load_or_train_stage(self, config: RunConfig, search_paths: Sequence[Path] = ()) -> Run:
        """Returns the finished run `config`.

        Its weights are rounded like a shipped run's, so it does not matter where they were found.
        """
        store = StageStore(self.stage_directory, search_paths)
        if directory := store.find_run(config):
            run = self.reuse_run(directory, config)
        elif self.stage_directory:
            directory = store.get_training_directory(config)
            run = self.train_in_directory(directory, config, search_paths, is_stage=True)
        else:
            with use_cache_entry("stages", store.get_training_directory(config).name) as directory:
                remove_damaged_files(directory)
                run = self.train_in_directory(directory, config, search_paths, is_stage=True)
        if not config.settings.backbone.name:  # never shipped, and may exceed float16's range
            run.model.load_state_dict(to_half(run.model.state_dict()))
        return run

    def reuse_run(self, directory: Path, config: RunConfig) -> Run:
        """Returns the weights in `directory` as the run `config`, and says where they are from."""
        is_shipped = directory.parent == SHIPPED_RUNS
        location = str(directory)
        if is_shipped:
            location = f"the shipped run icons/{directory.name}"
        elif directory.parent == get_cache_directory("stages"):
            location = "the cache"
        announcement.report_stage(f"Reusing {config.method} from {location}")
        return restore_run(config, directory / WEIGHTS_FILENAME, self.device)

    def train_in_directory(
        self,
        directory: Path,
        config: RunConfig,
        search_paths: Sequence[Path],
        is_stage: bool = False,
        extended_run: Run | None = None,
    ) -> Run:
        """Trains, resumes or reuses the run `config` in `directory`.

        With `is_stage`, the directory is shared, so this waits for a process that trains there.
        With `extended_run`, training continues from that run.
        """
        is_main_process = get_rank() == 0
        with lock_run_directory(directory, config, is_stage) if is_main_process else nullcontext():
            synchronize_processes()
            if (directory / WEIGHTS_FILENAME).exists():
                return self.reuse_run(directory, config)
            checkpoint = Checkpoint(directory / CHECKPOINT_FILENAME)
            if is_main_process:
                config.write(directory)
                if "auxiliary" in config.fingerprints:
                    write_list(directory / AUXILIARY_FILENAME, self.data.auxiliary.contents)
                if extended_run and not checkpoint.path.exists():
                    write_initial_checkpoint(extended_run, config, self.data, checkpoint.path)
            synchronize_processes()
            with CurveWriter(directory, use_tensorboard=not is_stage) as curves:
                run = self.train_in_memory(config, checkpoint, search_paths, is_stage, curves)
            if is_main_process:
                run.save(directory)
                checkpoint.path.unlink(missing_ok=True)
            synchronize_processes()
            if is_main_process:
                return run
            return restore_run(config, directory / WEIGHTS_FILENAME, self.device)

    def train_in_memory(
        self,
        config: RunConfig,
        checkpoint: Checkpoint | None = None,
        search_paths: Sequence[Path] = (),
        is_stage: bool = False,
        curves: CurveWriter | None = None,
    ) -> Run:
        """Trains the run `config`, and returns it with its model in evaluation mode."""
        with self.announce_stages(config, search_paths, checkpoint=checkpoint, is_stage=is_stage):
            model = self.build_model(config, search_paths).eval()
        if self.backbone and config.is_official_backbone:
            self.backbone.copy_into(model, "backbone.")
            return Run(config, model, history=[])
        best_weights = checkpoint.best_weights if checkpoint else {}
        validate = Validator(config, self.data, best_weights)

        def monitor(model: Method, history: History) -> None:
            if get_rank() == 0:
                validate(model, history)
                if curves:
                    curves.write(history)

        title = get_method(config.method).title
        history = fit(model, title, checkpoint, self.accelerate, self.callback, monitor)
        if best_weights:
            model.load_state_dict(best_weights)
        return Run(config, model, history)

    @contextmanager
    def announce_stages(
        self,
        config: RunConfig,
        search_paths: Sequence[Path],
        is_trained: bool = True,
        checkpoint: Checkpoint | None = None,
        is_stage: bool = False,
    ) -> Iterator[None]:
        """Announces the training that is about to start. Calls inside the block announce nothing.

        Args:
            config: The run whose missing earlier stages will train.
            search_paths: Further directories whose subdirectories may be finished runs.
            is_trained: Whether `config` itself will train too.
            checkpoint: The file from which `config` resumes.
            is_stage: Whether `config` trains only because no stored run matches it.
        """
        was_announced = self.is_announced
        if not was_announced and get_rank() == 0 and announcement.is_reporting_enabled():
            store = StageStore(self.stage_directory, search_paths)
            stages = announcement.find_missing_stages(config, self.data, store)
            if is_trained:
                step_count = announcement.count_remaining_steps(config, checkpoint)
                reason = store.explain_missing_run(config) if is_stage else ""
                stages.append(announcement.PendingStage(config, step_count, reason))
            announcement.announce_training(stages, self.data, self.device, self.accelerate)
        self.is_announced = True
        try:
            yield
        finally:
            self.is_announced = was_announced


def check_trainable(model: Method) -> None:
    """Raises an InputError if `model` has training steps, and only frozen parameters."""
    if model.schedule.steps and not any(p.requires_grad for p in model.parameters()):
        raise InputError(
            f"{type(model).__name__} has nothing to train with a wholly frozen backbone. Lower "
            "backbone.frozen_blocks, or score the frozen model with `cdfsl evaluate NAME`."
        )

"""Guards that keep one run's directory from being used for, or mistaken for, another run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cdfsl_core.errors import InputError
from cdfsl_core.methods import get_method
from cdfsl_core.runs.checkpoints import read_tensors
from cdfsl_core.runs.config import METADATA_FILENAME, RunConfig, read_metadata
from cdfsl_core.training.code_fingerprint import find_edited_stage
from cdfsl_core.utils.distributed import get_rank

log = logging.getLogger(__name__)
LOCK_FILENAME = ".lock"


def describe_difference(directory: Path, config: RunConfig, compare_processes: bool) -> str | None:
    """Returns the first difference between the run in `directory` and `config`, or None."""
    stored_method = read_metadata(directory)["method"]
    if stored_method != config.method:
        return f"method: {stored_method} there, {config.method} here"
    stored_config = RunConfig.read(directory)
    stored, requested = stored_config.identity, config.identity
    if compare_processes:
        stored["processes"] = stored_config.processes
        requested["processes"] = config.processes
    for name in requested | stored:
        if stored.get(name) != requested.get(name):
            return f"{name}: {stored.get(name)} there, {requested.get(name)} here"
    has_weights = any(directory.glob("*.safetensors"))  # if not, an edit can invalidate nothing
    if has_weights and (stage := find_edited_stage(stored_config.code, config)):
        return f"the code of {stage} has changed since it was trained"
    return None


def contains_run(directory: Path, config: RunConfig) -> bool:
    """Returns whether `directory` holds the run `config`, finished or not."""
    try:
        return describe_difference(directory, config, compare_processes=False) is None
    except InputError:  # it holds no run, or a damaged one
        return False


def validate_output_directory(directory: Path, config: RunConfig) -> None:
    """Raises an InputError if `directory` holds anything but the run `config`."""
    if (directory / METADATA_FILENAME).exists():
        if difference := describe_difference(directory, config, compare_processes=True):
            remedy = "Choose another --out directory."
            if difference.startswith(f"{get_method(config.method).model.get_schedule_key()}.steps"):
                remedy += f" To continue that run there, add --extend {directory}"
            raise InputError(f"{directory} holds another run ({difference}). {remedy}")
    elif directory.is_file() or any(directory.glob("[!.]*")):
        raise InputError(
            f"{directory} already holds something that is not a run. "
            "Choose another --out directory."
        )


@contextmanager
def lock_run_directory(directory: Path, config: RunConfig, wait: bool = False) -> Iterator[None]:
    """Reserves `directory` for the run `config`. If it is locked, this waits or raises."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / LOCK_FILENAME).acquire(blocking=wait)
    except Timeout:
        raise InputError(
            f"Another command is training in {directory}. Wait, or choose another --out directory."
        ) from None
    with lock:
        validate_output_directory(directory, config)
        for temporary_path in directory.glob(".*.safetensors.*.part"):  # of a killed process
            temporary_path.unlink()
        yield


def remove_damaged_files(directory: Path) -> None:
    """Deletes what is unreadable in the cached stage `directory`, so that it is trained again."""
    if get_rank() != 0 or not directory.exists():
        return
    with FileLock(directory / LOCK_FILENAME):
        try:
            if any(directory.glob("[!.]*")):
                read_metadata(directory)
            for path in directory.glob("*.safetensors"):
                read_tensors(path)
        except InputError:
            log.warning("The cached stage %s is damaged, and will be trained again.", directory)
            for path in directory.glob("[!.]*"):
                path.unlink()

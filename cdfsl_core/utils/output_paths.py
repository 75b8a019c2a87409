"""Checking, before long work, that its output can be written."""

import os
from pathlib import Path

from cdfsl_core.errors import InputError


def check_writable_directory(directory: Path) -> None:
    """Raises `InputError` unless `directory` is writable or can be created. Creates nothing."""
    directory = directory.absolute()
    existing = next(filter(os.path.lexists, [directory, *directory.parents]))
    if not existing.is_dir():
        raise InputError(f"{existing} is not a directory. Choose another output path.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {existing}. Allow it, or choose another output path.")

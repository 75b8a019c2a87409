"""The `cdfsl` command: one file per group of commands."""

from cdfsl_core.cli.app import main

__all__ = ["main"]

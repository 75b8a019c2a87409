"""The run format, checkpoints, and checkpoints of the official ME-D2N code."""

from cdfsl_core.runs.run import load_run

__all__ = ["load_run"]

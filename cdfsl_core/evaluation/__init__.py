"""Episodic evaluation and feature analysis."""

from cdfsl_core.evaluation.episodic import evaluate, interval
from cdfsl_core.evaluation.held_out_sets import held_out

__all__ = ["evaluate", "held_out", "interval"]

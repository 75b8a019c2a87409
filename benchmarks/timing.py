"""Timers and a profiler."""

import time
from collections.abc import Callable
from statistics import median

import torch
from torch.profiler import ProfilerActivity, profile

Job = Callable[[], object]
Measurements = dict[str, float]
PROFILED_OPERATIONS = {
    "convolutions": "convolution",
    "products": "mm",
    "resampling": "grid_sampler",
}


def measure_seconds(job: Job) -> float:
    """Returns the wall time of `job`, including the GPU work that it queues."""
    start = time.perf_counter()
    job()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def compare_timings(baseline: Job, ours: Job, rounds: int, scale: float = 1) -> Measurements:
    """Returns the median seconds of two jobs that alternate, and their ratio.

    Args:
        baseline: The plain implementation.
        ours: The package's.
        rounds: How often each runs. Several rounds are preceded by a warm-up.
        scale: How many times larger our job is than the baseline's.
    """
    if rounds > 1:
        measure_seconds(baseline)
        measure_seconds(ours)
    times = [(scale * measure_seconds(baseline), measure_seconds(ours)) for _ in range(rounds)]
    baseline_seconds, our_seconds = map(median, zip(*times, strict=True))
    return {
        "baseline_seconds": baseline_seconds,
        "our_seconds": our_seconds,
        "ratio": baseline_seconds / our_seconds,
    }


def profile_operations(job: Job) -> Measurements:
    """Returns the fraction of torch's CPU time that `job` spends in PROFILED_OPERATIONS."""
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        job()
    times = {event.key: event.self_cpu_time_total for event in profiler.key_averages()}
    return {
        f"share_{name}": sum(times[key] for key in times if substring in key) / sum(times.values())
        for name, substring in PROFILED_OPERATIONS.items()
    }

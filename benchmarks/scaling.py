"""Time and peak memory as a job grows tenfold. Linux only."""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.inputs import (
    build_untrained_model,
    create_array_set,
    create_noise_set,
    temporary_directory,
    write_jpeg_files,
)
from benchmarks.timing import Job, Measurements, measure_seconds
from cdfsl_core import FewShotClassifier, evaluate, preset
from cdfsl_core.cli.prediction_csv import list_query_paths, write_predictions
from cdfsl_core.training.loop import fit

SETTINGS = preset("tutorial", "me-d2n")


def measure_time_and_memory(job: Job) -> Measurements:
    """Returns the seconds of `job`, and the peak memory of the process afterwards."""
    seconds = measure_seconds(job)
    peak_kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {"seconds": seconds, "peak_mb": int(peak_kilobytes) / 1024}


def measure_evaluation(
    episodes: int = 1000, class_count: int = 50, image_count: int = 40
) -> Measurements:
    """St-Net's test episodes, from `image_count` images in each class."""
    images = create_noise_set(class_count, image_count, SETTINGS)
    model = build_untrained_model("st-net", SETTINGS, images)
    return measure_time_and_memory(partial(evaluate, model, images, episodes))


def measure_prediction(query_count: int) -> Measurements:
    """`predict` with a shipped run as the backbone."""
    with temporary_directory() as directory, open(os.devnull, "w") as output:
        supports = write_jpeg_files(directory / "support", 5, 5, (64, 48))
        queries = write_jpeg_files(directory / "queries", 1, query_count, (64, 48))
        classifier = FewShotClassifier("icons/dapn").fit(supports)

        def predict() -> None:
            summary = write_predictions(classifier, list_query_paths([queries]), output)
            assert summary.classified_count == query_count

        return measure_time_and_memory(predict)


def measure_training(gigabytes: float) -> Measurements:
    """Fifty steps from a memory-mapped cache of this size, in a sparse file."""
    with temporary_directory() as directory:
        shape = (int(gigabytes * 2**30 / (32 * 32 * 3)), 32, 32, 3)
        images = create_array_set(np.memmap(directory / "cache", np.uint8, "w+", shape=shape), 100)
        model = build_untrained_model("st-net", SETTINGS.change({"st_net.steps": 50}), images)
        return measure_time_and_memory(partial(fit, model))


CASES = {
    "scale-test": measure_evaluation,
    "scale-test-episodes": partial(measure_evaluation, episodes=10_000),
    "scale-test-classes": partial(measure_evaluation, class_count=500),
    "scale-test-images": partial(measure_evaluation, image_count=400),
    "scale-predict-1000": partial(measure_prediction, 1000),
    "scale-predict-10000": partial(measure_prediction, 10_000),
    "scale-train-4gb": partial(measure_training, 4),
    "scale-train-40gb": partial(measure_training, 40),
}

"""The `paper` preset on a GPU, with and without `--accelerate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks import baselines
from benchmarks.cpu import time_evaluation
from benchmarks.inputs import (
    RNG,
    build_untrained_model,
    create_noise_set,
    get_me_d2n_settings,
    load_batch,
)
from benchmarks.timing import Job, Measurements, compare_timings, measure_seconds
from cdfsl_core import Trainer, evaluate, load_splits, preset
from cdfsl_core.methods import Method
from cdfsl_core.settings import Settings
from cdfsl_core.training.optimizers import create_optimizer
from cdfsl_core.training.step import gradient_function

PRETRAINING_BATCH = 256
MODES = {"plain": False, "accelerated": True}


@contextmanager
def training_steps(model: Method, accelerate: bool, step_count: int) -> Iterator[Job]:
    """Yields a job of `step_count` whole steps, which also sample and augment their images."""
    optimizer = create_optimizer(model)
    with gradient_function(model.train(), accelerate) as compute_gradients:

        def take_steps() -> None:
            for _ in range(step_count):
                compute_gradients(model.sample_batch(RNG), 0.5)
                optimizer.step()

        yield take_steps


def compare_steps(baseline_step: Job, model: Method, step_count: int) -> Measurements:
    """Returns the seconds per step of `baseline_step`, and of `model` in each of MODES."""
    measurements = {}
    for mode, accelerate in MODES.items():
        with training_steps(model, accelerate, step_count) as ours:
            measurements[f"{mode}_startup_seconds"] = measure_seconds(ours)
            times = compare_timings(lambda: [baseline_step() for _ in range(step_count)], ours, 3)
        measurements["baseline_seconds"] = times["baseline_seconds"] / step_count
        measurements[f"{mode}_seconds"] = times["our_seconds"] / step_count
        measurements[f"{mode}_ratio"] = times["ratio"]
    return measurements


def time_student_step(settings: Settings, step_count: int = 10) -> Measurements:
    """The literal step gets its episodes already on the device. Ours samples and augments them."""
    model = build_untrained_model("me-d2n", settings, create_noise_set(20, 21, settings))
    baseline_step = baselines.create_literal_student_step(model, load_batch(model))
    return compare_steps(baseline_step, model, step_count)


def time_dapn_step(settings: Settings, step_count: int = 10) -> Measurements:
    """The baseline is our model in float32 without channels-last, on episodes already loaded."""
    model = build_untrained_model("dapn", settings, create_noise_set(64, 20, settings))
    plain_model = baselines.copy_without_channels_last(model)
    batch = baselines.make_contiguous(load_batch(model))
    optimizer = create_optimizer(plain_model)
    baseline_step = partial(baselines.take_step, optimizer, lambda: plain_model(batch, 0.5)["loss"])
    return compare_steps(baseline_step, model, step_count)


def project_pipeline(settings: Settings, step_count: int = 30) -> Measurements:
    """Hours for each stage of ME-D2N, from measured steps and the time to compile them."""
    image_count = settings.pretrain.steps * settings.pretrain.batch
    batch_size = min(PRETRAINING_BATCH, image_count)
    settings = settings.change(
        {"pretrain.batch": batch_size, "pretrain.steps": image_count // batch_size}
    )
    images = create_noise_set(64, 30, settings)
    measurements = {}
    for mode, accelerate in MODES.items():
        hours = {}
        for method in ("resnet10", "st-net", "tt-net", "me-d2n"):
            model = build_untrained_model(method, settings, images)
            with training_steps(model, accelerate, step_count) as job:
                startup_seconds = measure_seconds(job)
                step_seconds = measure_seconds(job) / step_count
            hours[method] = (startup_seconds + step_seconds * model.schedule.steps) / 3600
        hours["total"] = sum(hours.values())
        measurements |= {f"{mode}_{stage}_hours": value for stage, value in hours.items()}
    return measurements


def compare_accuracy(method: str, settings: Settings, episodes: int = 1000) -> Measurements:
    """The validation accuracy on the icons after training `method` in each of MODES."""
    data = load_splits(settings)
    measurements = {}
    for mode, accelerate in MODES.items():
        run = Trainer(data, accelerate=accelerate).train(method, settings)
        measurements[f"{mode}_accuracy"] = evaluate(run.model, data.validation, episodes).accuracy
        measurements[f"{mode}_seconds"] = run.history[-1]["seconds"]
    return measurements


CASES = {
    "test-224": partial(time_evaluation, 224, baseline_episodes=20, rounds=3),
    "student-224": partial(time_student_step, get_me_d2n_settings(224)),
    "dapn-84": partial(time_dapn_step, preset("paper", "dapn")),
    "pipeline": partial(project_pipeline, get_me_d2n_settings(224)),
    "accuracy-me-d2n": partial(compare_accuracy, "me-d2n", preset("tutorial", "me-d2n")),
    "accuracy-dapn": partial(compare_accuracy, "dapn", preset("tutorial", "dapn")),
}

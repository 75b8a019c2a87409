"""Each job against its baseline, on a CPU."""

import io
import subprocess
import sys
from functools import partial

import numpy as np
import torch

from benchmarks import baselines
from benchmarks.inputs import (
    RNG,
    build_untrained_model,
    create_noise_set,
    get_me_d2n_settings,
    load_batch,
    temporary_directory,
    write_jpeg_files,
)
from benchmarks.timing import (
    Job,
    Measurements,
    compare_timings,
    measure_seconds,
    profile_operations,
)
from cdfsl_core import FewShotClassifier, evaluate, list_images, preset
from cdfsl_core.cli.prediction_csv import write_predictions
from cdfsl_core.data.batches import Episode
from cdfsl_core.data.directories import load_directory_set
from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.evaluation.episodic import create_test_sampler, score_episodes
from cdfsl_core.models.heads import prototype_logits
from cdfsl_core.training.optimizers import create_optimizer
from tests import literal


def time_student_step(image_size: int, rounds: int) -> Measurements:
    """The literal step against ours, on the same two episodes."""
    settings = get_me_d2n_settings(image_size)
    model = build_untrained_model("me-d2n", settings, create_noise_set(20, 21, settings))
    batch = load_batch(model)
    baseline = baselines.create_literal_student_step(model, batch)
    ours = partial(baselines.take_step, create_optimizer(model), lambda: model(batch)["loss"])
    return compare_timings(baseline, ours, rounds) | profile_operations(ours)


def time_dapn_step() -> Measurements:
    """A step that includes loading its images."""
    settings = preset("paper", "dapn")
    with temporary_directory() as directory:
        images = load_directory_set(write_jpeg_files(directory, 64, 20, (84, 84)), 84)
        model = build_untrained_model("dapn", settings, images)
        plain_model = baselines.copy_without_channels_last(model)

        def compute_plain_loss() -> torch.Tensor:
            samplers = model.samplers.items()
            batch = {name: baselines.load_episode_with_pil(s, settings) for name, s in samplers}
            return plain_model(batch, 0.5)["loss"]

        def compute_loss() -> torch.Tensor:
            return model(load_batch(model), 0.5)["loss"]

        baseline = partial(baselines.take_step, create_optimizer(plain_model), compute_plain_loss)
        ours = partial(baselines.take_step, create_optimizer(model), compute_loss)
        return compare_timings(baseline, ours, rounds=2) | profile_operations(ours)


def time_episode_loading(image_size: int, file_size: tuple[int, int]) -> Measurements:
    """Loading and augmenting one episode."""
    settings = preset("paper", "me-d2n").change({"images.size": image_size})
    with temporary_directory() as directory:
        write_jpeg_files(directory, 5, 25, file_size)
        images = load_directory_set(directory, settings.images.stored_size)
        model = build_untrained_model("st-net", settings, images)
        baseline = partial(baselines.load_episode_with_pil, model.samplers["episode"], settings)
        ours = partial(load_batch, model)
        return compare_timings(baseline, ours, rounds=9) | profile_operations(ours)


@torch.no_grad()
def time_evaluation(image_size: int, baseline_episodes: int, rounds: int = 1) -> Measurements:
    """1,000 test episodes of ME-D2N from 2,000 images. The baseline's time is scaled up."""
    settings = get_me_d2n_settings(image_size)
    images = create_noise_set(50, 40, settings)
    model = build_untrained_model("me-d2n", settings, images).eval()
    plain_model = baselines.copy_without_channels_last(model)
    plain_model.load_images = lambda *arguments: model.load_images(*arguments).contiguous()
    sampler = create_test_sampler(model, images)
    return compare_timings(
        lambda: [
            literal.measure_accuracy(plain_model, sampler, RNG) for _ in range(baseline_episodes)
        ],
        lambda: evaluate(model, images, 1000),
        rounds,
        scale=1000 / baseline_episodes,
    )


@torch.no_grad()
def time_protonet_episodes() -> Measurements:
    """Both sides get the same 1,000 episodes of features, and must reach the same accuracy."""
    from easyfsl.methods import PrototypicalNetworks
    from easyfsl.utils import evaluate_on_one_task

    sampler = EpisodeSampler(create_noise_set(50, 40, get_me_d2n_settings(32)), 5, 5, 15)
    features = torch.randn(2000, 512) + torch.randn(50, 512)[sampler.images.labels] / 4
    episodes = [sampler(RNG) for _ in range(1000)]
    peer = PrototypicalNetworks().eval()
    support_labels = torch.arange(5).repeat_interleave(5)

    def score_with_easyfsl() -> float:
        correct = 0
        for episode in episodes:
            support, query = features[episode.items].split([25, 75])
            correct += evaluate_on_one_task(peer, support, support_labels, query, episode.labels)[0]
        return 100 * correct / (1000 * 75)

    def score_with_cdfsl() -> float:
        remaining = iter(episodes)

        def replay_episode(rng: np.random.Generator) -> Episode:
            return next(remaining)

        vars(replay_episode).update(vars(sampler))
        return score_episodes(features, prototype_logits, replay_episode).accuracy

    assert abs(score_with_easyfsl() - score_with_cdfsl()) < 0.01
    return compare_timings(score_with_easyfsl, score_with_cdfsl, rounds=5)


def time_prediction(image_count: int) -> Measurements:
    """Classifying 12-megapixel photographs, with a cold cache and then with a warm one."""
    with temporary_directory() as directory:
        supports = list_images(write_jpeg_files(directory / "support", 2, 2, (640, 480)))
        queries = list_images(write_jpeg_files(directory / "queries", 1, image_count, (4000, 3000)))
        labels = torch.tensor([0, 0, 1, 1])
        baselines.classify_with_plain_loop(supports, labels, [])  # downloads the weights

        def predict() -> None:
            classifier = FewShotClassifier().fit(supports, ["cat", "cat", "dog", "dog"])
            write_predictions(classifier, list(map(str, queries)), io.StringIO())

        baseline = partial(baselines.classify_with_plain_loop, supports, labels, queries)
        measurements = compare_timings(baseline, predict, rounds=1)
        return measurements | {"warm_cache_seconds": measure_seconds(predict)}


def time_help() -> Measurements:
    """`cdfsl --help` against importing torch."""

    def create_job(*arguments: str) -> Job:
        return partial(
            subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
        )

    return compare_timings(
        create_job("-c", "import torch"), create_job("-m", "cdfsl_core", "--help"), rounds=3
    )


CASES = {
    "student-32": partial(time_student_step, 32, rounds=7),
    "student-84": partial(time_student_step, 84, rounds=3),
    "student-224": partial(time_student_step, 224, rounds=1),
    "dapn-84": time_dapn_step,
    "episode-32": partial(time_episode_loading, 32, (32, 32)),
    "episode-84": partial(time_episode_loading, 84, (500, 375)),
    "episode-224": partial(time_episode_loading, 224, (500, 375)),
    "test-32": partial(time_evaluation, 32, baseline_episodes=50),
    "test-224": partial(time_evaluation, 224, baseline_episodes=10),
    "protonet": time_protonet_episodes,
    "predict": partial(time_prediction, 100),
    "help": time_help,
}

"""Training and testing on a CUDA GPU. `make gpu` runs these."""

import numpy as np
import pytest
import torch
from helpers import build_untrained_model, make_test_settings

from cdfsl_core.data import loading
from cdfsl_core.data.splits import load_splits
from cdfsl_core.evaluation import evaluate
from cdfsl_core.methods import METHODS
from cdfsl_core.runs import load_run
from cdfsl_core.runs.checkpoints import Checkpoint
from cdfsl_core.stages import Trainer
from cdfsl_core.training import acceleration, loop
from cdfsl_core.training.step import gradient_function

pytestmark = pytest.mark.cuda


def run_steps(model, accelerate):
    """The losses of three different steps, and the last one's gradient."""
    losses = []
    with gradient_function(model, accelerate) as compute_gradients:
        for seed in range(3):
            torch.manual_seed(seed)
            batch = model.sample_batch(np.random.default_rng(seed))
            losses.append(compute_gradients(batch, seed / 3)["loss"].item())
        gradient = torch.cat(
            [
                parameter.grad.flatten()
                for parameter in model.parameters()
                if parameter.grad is not None
            ]
        )
    return losses, gradient


@pytest.mark.parametrize("method", METHODS)
def test_a_step_never_synchronizes_with_the_gpu(method):
    model, rng = build_untrained_model(method).cuda(), np.random.default_rng(0)
    with gradient_function(model) as compute_gradients:
        compute_gradients(model.sample_batch(rng), 0)  # fills the caches
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss = compute_gradients(model.sample_batch(rng), 0.5)["loss"]
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("method", METHODS)
def test_a_replayed_step_equals_an_eager_one(method, monkeypatch):
    monkeypatch.setattr(acceleration, "supports_bfloat16", lambda device: False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    plain, replayed = build_untrained_model(method).cuda(), build_untrained_model(method).cuda()
    expected_losses, expected_gradient = run_steps(plain, accelerate=False)
    losses, gradient = run_steps(replayed, accelerate=True)
    assert len(set(losses)) == 3 and losses == pytest.approx(expected_losses, rel=1e-3)
    assert (gradient - expected_gradient).norm() < 0.01 * expected_gradient.norm()
    torch.testing.assert_close(replayed.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method", ["m-base", "me-d2n"])
def test_a_set_too_large_for_the_gpu_gives_the_same_accelerated_steps(method, monkeypatch):
    expected_losses, _ = run_steps(build_untrained_model(method).cuda(), accelerate=True)
    monkeypatch.setattr(loading, "MAX_GPU_MEMORY_FRACTION", 0)
    losses, _ = run_steps(build_untrained_model(method).cuda(), accelerate=True)
    assert losses == pytest.approx(expected_losses, rel=1e-2)


def test_a_compiled_stage_learns(monkeypatch):
    monkeypatch.setattr(acceleration, "MIN_COMPILED_STEPS", 0)
    changes = {"pretrain.steps": 300, "pretrain.batch": 128, "backbone.width": 16}
    history = loop.fit(build_untrained_model("resnet10", changes).cuda(), accelerate=True)
    assert history[-1]["loss"] < history[0]["loss"] - 1


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("method", ["me-d2n", "dapn"])
def test_a_run_trained_on_cuda_scores_the_same_on_the_cpu(method, accelerate, tmp_path):
    data = load_splits(make_test_settings(method))
    run = Trainer(data, "cuda", accelerate=accelerate).train(
        method, make_test_settings(method), tmp_path / "run"
    )
    on_gpu = evaluate(run.model, data.validation, 50)
    on_cpu = evaluate(load_run(tmp_path / "run", "cpu").model, data.validation, 50)
    assert on_gpu.accuracy == pytest.approx(on_cpu.accuracy, abs=1.5)


@pytest.mark.parametrize("method", ["me-d2n", "dapn"])
def test_a_run_started_on_cuda_resumes_on_the_cpu(method, tmp_path, monkeypatch):
    def interrupt_at_row_3(model, row):
        if row == 3:
            raise KeyboardInterrupt
        return {}

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    changes = {"student.steps": 5, "prototypes.steps": 5}
    checkpoint = Checkpoint(tmp_path / "checkpoint.safetensors")
    with pytest.raises(KeyboardInterrupt):
        loop.fit(
            build_untrained_model(method, changes).cuda(), "", checkpoint, True, interrupt_at_row_3
        )
    resumed_rows = []
    history = loop.fit(
        build_untrained_model(method, changes),
        "",
        checkpoint,
        callback=lambda _, row: resumed_rows.append(row) or {},
    )
    assert resumed_rows == [3, 4, 5] and [row["step"] for row in history] == [1, 2, 3, 4, 5]

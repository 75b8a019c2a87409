"""What can be checked of accelerated training without a GPU. test_cuda.py has the rest."""

from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import build_untrained_model, compute_losses, load_batch

from cdfsl_core.data import loading
from cdfsl_core.data.loading import BatchLoader
from cdfsl_core.errors import InputError
from cdfsl_core.methods import METHODS
from cdfsl_core.training import acceleration
from cdfsl_core.training.cuda_graph import CudaGraphStep, list_tensors
from cdfsl_core.training.step import gradient_function


@pytest.mark.parametrize("method", ["me-d2n", "dapn"])
def test_mixed_precision_only_rounds_the_loss_and_is_then_undone(method):
    model = build_untrained_model(method).eval()
    compute_losses(model)  # a first call normalises the cosine classifiers' rows
    exact = compute_losses(model)["loss"]
    with acceleration.mixed_precision(model):
        rounded = compute_losses(model)["loss"]
    assert rounded.dtype == torch.float32 and 0 < abs(rounded - exact) < 0.03 * exact
    assert compute_losses(model)["loss"].item() == pytest.approx(exact.item())


@pytest.mark.parametrize("method", METHODS)
def test_a_step_never_reads_a_value_back(method):
    """Meta tensors have no values, so whatever would make the CPU wait for a GPU raises."""
    model = build_untrained_model(method).to("meta")
    loss = model(load_batch(model), torch.zeros((), device="meta"))["loss"]
    loss.backward()
    assert loss.is_meta and any(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize(
    ("method", "backbone"), [("me-d2n", None), ("dapn", None), ("joint", "test_vit")]
)
def test_a_step_compiles_once_as_one_graph_and_gives_the_same_gradients(
    method, backbone, monkeypatch
):
    graphs = []

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph

    def compute_gradient(accelerate):
        model = build_untrained_model(method, {"backbone.name": backbone})
        with gradient_function(model, accelerate) as compute_gradients:
            for step in range(2):
                torch.manual_seed(step)
                compute_gradients(model.sample_batch(np.random.default_rng(step)), (step + 1) / 4)
            return next(model.backbone.parameters()).grad, model.state_dict()

    compile_function = torch.compile
    monkeypatch.setattr(
        torch,
        "compile",
        lambda function, **options: compile_function(function, backend=record_graph, **options),
    )
    monkeypatch.setattr(acceleration, "should_compile", lambda model: True)
    monkeypatch.setattr(acceleration, "supports_bfloat16", lambda device: False)
    torch.testing.assert_close(
        compute_gradient(True), compute_gradient(False), rtol=1e-3, atol=1e-5
    )
    assert len(graphs) == 1


def test_nothing_is_compiled_without_triton(monkeypatch):
    model = Mock(device=torch.device("cuda"), schedule=Mock(steps=40_000))
    monkeypatch.setattr(acceleration, "supports_bfloat16", lambda device: True)
    for spec, expected in [(object(), True), (None, False)]:
        monkeypatch.setattr(acceleration.importlib.util, "find_spec", lambda name, spec=spec: spec)
        assert acceleration.should_compile(model) is expected


@pytest.mark.parametrize("method", ["m-base", "me-d2n", "ours"])
def test_a_copy_on_the_device_gives_the_same_pixels_as_the_host(method, monkeypatch):
    def transfer_batch(budget):
        monkeypatch.setattr(loading, "get_upload_budget", lambda device: budget)
        loader = BatchLoader(model.device, 32)
        batch = loader.transfer(model.sample_batch(np.random.default_rng(0)))
        return list_tensors(batch), [copy is not None for copy in loader.device_copies.values()]

    model = build_untrained_model(method)
    monkeypatch.setattr(loading, "UPLOAD_CHUNK_BYTES", 10**6)
    (uploaded, are_copied), (streamed, are_copied_without_budget) = map(transfer_batch, (10**9, 1))
    assert all(are_copied) and not any(are_copied_without_budget)
    torch.testing.assert_close(uploaded, streamed, rtol=0, atol=0)


@pytest.fixture
def graph_step(monkeypatch):
    """A model and its CudaGraphStep, whose replay repeats the captured call with its arguments."""
    model = build_untrained_model("dapn")
    loader, calls = BatchLoader(model.device, 32), []

    def step(batch, progress):
        losses = model(loader.augment(batch), progress)
        calls.append((batch, progress, losses))
        return losses

    def replay():
        batch, progress, losses = calls[-1]
        losses.update(model(loader.augment(batch), progress))

    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    for name in ("device", "stream", "graph"):
        monkeypatch.setattr(torch.cuda, name, lambda *args, **kwargs: nullcontext())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Mock(replay=replay))
    return model, loader, CudaGraphStep(model, step)


def test_each_batch_reaches_the_static_inputs_and_warm_up_preserves_the_state(graph_step):
    model, loader, step = graph_step
    plain = build_untrained_model("dapn")
    for seed in range(3):
        torch.manual_seed(seed)
        expected = plain(load_batch(plain, seed), seed / 3)
        torch.manual_seed(seed)
        losses = step(loader.transfer(model.sample_batch(np.random.default_rng(seed))), seed / 3)
        torch.testing.assert_close(losses, expected)
    assert step.static_progress.item() == pytest.approx(2 / 3)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("values", [(0.1, 0.2), (torch.zeros(1), torch.zeros(2))])
def test_a_batch_that_a_graph_cannot_replay_is_refused(values, graph_step):
    model, loader, step = graph_step
    batch = loader.transfer(model.sample_batch(np.random.default_rng(0)))
    step(batch | {"ratio": values[0]}, 0)
    with pytest.raises(InputError, match="leave out --accelerate"):
        step(batch | {"ratio": values[1]}, 0)

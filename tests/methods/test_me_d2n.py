from copy import deepcopy
from dataclasses import replace

import literal
import numpy as np
import pytest
import torch
from helpers import build_untrained_model, compute_losses, load_batch

from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.evaluation import evaluate
from cdfsl_core.evaluation.episodic import create_test_sampler
from cdfsl_core.methods.me_d2n import DSG, STD
from cdfsl_core.models.gate import SOURCE, TARGET, DomainGate
from cdfsl_core.models.graph_head import GraphHead, find_distinct_pairs
from cdfsl_core.runs import load_run
from cdfsl_core.settings import HeadConfig
from cdfsl_core.training.loop import fit


@pytest.mark.parametrize(("ways", "shots", "queries"), [(5, 5, 4), (5, 1, 3), (2, 3, 1)])
def test_the_fast_head_equals_the_literal_one(ways, shots, queries):
    head = GraphHead(12, ways, HeadConfig(projection=10, width=8)).double()
    support, query = (
        torch.randn(3, ways, shots, 12).double(),
        torch.randn(3, ways * queries, 12).double(),
    )
    expected = torch.stack(
        [
            literal.forward_graph_head(head, episode_support, episode_query)
            for episode_support, episode_query in zip(support, query, strict=True)
        ]
    )
    torch.testing.assert_close(head(support, query), expected, atol=1e-5, rtol=0)


def test_each_distinct_pair_is_scored_once():
    pairs = find_distinct_pairs(16, 30, 25, torch.device("cpu"))
    assert len(pairs.first) == 1 + 25 * 24 // 2 + 16 * (25 * 5 + 5 * 4 // 2)


@pytest.mark.parametrize("gated_blocks", range(5))
def test_the_fast_step_equals_the_literal_one(gated_blocks):
    changes = {"student.gated_blocks": gated_blocks, "student.lambda2": 0.3, "student.lambda3": 0.1}
    student = build_untrained_model("me-d2n", changes).double()
    slow = deepcopy(student)
    batch = {
        name: episode.map_items(torch.Tensor.double)
        for name, episode in load_batch(student).items()
    }
    torch.manual_seed(1)
    fast_loss = student(batch)["loss"]
    torch.manual_seed(1)
    slow_loss = literal.compute_student_loss(slow, batch)
    (fast_loss + slow_loss).backward()
    assert fast_loss.item() == pytest.approx(slow_loss.item(), abs=1e-5)
    for fast, expected in zip(student.parameters(), slow.parameters(), strict=True):
        torch.testing.assert_close(fast.grad, expected.grad, atol=1e-5, rtol=1e-3)


@torch.no_grad()
def test_running_statistics_converge_to_the_literal_step_s():
    student = build_untrained_model("me-d2n")
    slow, batch = deepcopy(student), load_batch(student)
    for step in range(50):
        torch.manual_seed(step)
        student(batch)
        torch.manual_seed(step)
        literal.compute_student_loss(slow, batch)
    for (name, fast), expected in zip(student.named_buffers(), slow.buffers(), strict=True):
        if "running" in name:
            torch.testing.assert_close(fast, expected, atol=1e-3, rtol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("run", ["icons/st-net", "icons/me-d2n"])
def test_fast_evaluation_equals_one_episode_at_a_time(run):
    model, images, rng = load_run(run).model, load_icon_set("validation"), np.random.default_rng(0)
    expected = [
        literal.measure_accuracy(model, create_test_sampler(model, images), rng) for _ in range(11)
    ]
    np.testing.assert_allclose(evaluate(model, images, 11).per_episode, expected)


@torch.no_grad()
def test_query_labels_cannot_change_a_blind_prediction():
    model = load_run("icons/me-d2n").model
    sampler = create_test_sampler(model, load_icon_set("validation"))
    episode = sampler(np.random.default_rng(0)).map_items(
        lambda indices: model.load_images(sampler.images, indices)
    )
    relabeled = replace(episode, labels=episode.labels.roll(1))
    original_logits, relabeled_logits = (
        model.compute_logits(
            *candidate.split_support_query(model.extract_features(candidate.items)[None], dim=1)
        )
        for candidate in (episode, relabeled)
    )
    assert torch.equal(original_logits, relabeled_logits)

    def predict_from_position(support, query):
        return torch.eye(5).repeat(len(query), query.shape[1] // 5, 1)

    model.compute_logits = predict_from_position  # the only other route from labels to a model
    assert evaluate(model, sampler.images, 200, protocol="published").accuracy == 100
    assert evaluate(model, sampler.images, 200).accuracy == pytest.approx(20, abs=2)


def test_gates_are_hard_and_random_in_training():
    gate = DomainGate(4000)
    gate.logits.data = torch.tensor([[0.25], [0.75]]).log().expand(2, 4000).clone()
    first, second = gate(), gate()
    torch.testing.assert_close(first, first.round())
    assert not torch.equal(first.round(), second.round())
    assert first[TARGET].mean().item() == pytest.approx(0.75, abs=0.03)


def test_gates_get_gradients():
    student = build_untrained_model("me-d2n")
    compute_losses(student)["loss"].backward()
    assert list(student.gates) == ["3", "4"]
    assert all((gate.logits.grad != 0).double().mean() > 0.9 for gate in student.gates.values())


@torch.no_grad()
def test_gates_are_complementary_at_test():
    student = build_untrained_model("me-d2n").eval()
    for block, mask in student.compute_masks().items():
        logits = student.gates[str(block)].logits
        assert torch.equal(mask[TARGET], (logits[TARGET] > logits[SOURCE]).float())
        assert torch.equal(mask[SOURCE], 1 - mask[TARGET])
    images = load_batch(student)["source"].items
    source, target = (
        student.extract_features(images, SOURCE),
        student.extract_features(images, TARGET),
    )
    assert torch.equal(source[:, STD], target[:, STD])
    assert source[:, DSG].any() and target[:, DSG].any() and not (source * target)[:, DSG].any()


@pytest.mark.parametrize("shared", [False, True])
def test_domains_sample_their_gates_independently_by_default(shared):
    student, masks = build_untrained_model("me-d2n", {"student.shared_draw": shared}), []
    student.gates["4"].register_forward_hook(lambda *call: masks.append(call[-1]))
    compute_losses(student)
    assert len(masks) == (1 if shared else 2)


def test_me_has_no_gates_and_all_three_losses():
    student = build_untrained_model("me")
    losses = compute_losses(student)
    config = student.settings.student
    assert not student.gates and min(losses.values()) > 0
    expected = losses["kd"] + config.lambda2 * losses["fsl"] + config.lambda3 * losses["cls"]
    torch.testing.assert_close(losses["loss"], expected)


def test_teachers_never_change():
    student = build_untrained_model("me-d2n", {"student.steps": 3})
    before = deepcopy([model.state_dict() for model in (student, *student.teachers)])
    fit(student)
    assert not torch.equal(before[0]["head.output.weight"], student.head.output.weight)
    for teacher, weights in zip(student.teachers, before[1:], strict=True):
        torch.testing.assert_close(teacher.state_dict(), weights, atol=0, rtol=0)
        assert all(parameter.grad is None for parameter in teacher.parameters())


def test_the_warm_up_does_not_change_the_backbone():
    model = build_untrained_model("graph-head")
    before = deepcopy(model)
    fit(model)
    torch.testing.assert_close(
        model.backbone.state_dict(), before.backbone.state_dict(), atol=0, rtol=0
    )
    assert not torch.equal(model.head.output.weight, before.head.output.weight)


def test_m_base_mixes_the_domains_in_its_episodes():
    model, rng = build_untrained_model("m-base"), np.random.default_rng(0)
    auxiliary = torch.stack([model.samplers["episode"](rng).classes >= 100 for _ in range(200)])
    assert auxiliary.double().mean() == pytest.approx(0.5, abs=0.05)
    assert (auxiliary.any(1) & ~auxiliary.all(1)).double().mean() > 0.8

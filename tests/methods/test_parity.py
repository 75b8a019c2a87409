"""At full width, ME-D2N gives the numbers that the authors' released code gives.

`parity.json` holds their logits, loss and gradient norms, measured in float64. Weights and inputs
are rebuilt from the names in a released checkpoint. Pairs in that file are [source, target].
"""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from cdfsl_core.data.batches import Episode
from cdfsl_core.methods.me_d2n import DSG, STD
from cdfsl_core.presets import preset
from cdfsl_core.runs.official import get_official_name
from cdfsl_core.runs.run import create_model

CASES = json.loads(Path(__file__).with_name("parity.json").read_text())


def sample_normal(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(tuple(shape))


def make_fixed_weight(role, name, shape):
    noise = sample_normal(f"{role}/{name}", shape)
    if name.endswith("num_batches_tracked"):
        return np.zeros(shape)
    if name.endswith(".mask"):  # so far apart that Gumbel noise cannot flip a gate
        return 1000 * np.sign(noise[0]) * [[1], [-1]]
    if len(shape) > 1:
        return noise * np.sqrt(2 / np.prod(shape[1:]))
    return np.exp(0.1 * noise) if name.endswith(("running_var", "weight")) else 0.1 * noise


def build_fixed_model(method, role):
    model = create_model(
        method, preset("paper", "me-d2n"), {"source": [""] * 64, "auxiliary": [""] * 99}
    )
    weights = {
        name: make_fixed_weight(role, get_official_name(name), value.shape)
        for name, value in model.state_dict().items()
    }
    model.load_state_dict(
        {name: torch.tensor(value, dtype=torch.float32) for name, value in weights.items()}
    )
    return model.eval()


def make_fixed_episode(name, case, classes):
    shots, queries = case["shots"], case["queries"]
    x = torch.tensor(sample_normal(name, (5, shots + queries, 3, 14, 14)), dtype=torch.float32)
    x = x.repeat_interleave(16, -1).repeat_interleave(16, -2)
    items = torch.cat([x[:, :shots].flatten(0, 1), x[:, shots:].transpose(0, 1).flatten(0, 1)])
    return Episode(items, torch.arange(5).repeat(queries), torch.tensor(classes), shots)


def assert_logits(actual, expected):
    by_class = actual.view(-1, 5, 5).transpose(0, 1).flatten(0, 1)
    torch.testing.assert_close(by_class, torch.tensor(expected), atol=1e-3, rtol=0)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['shots']}-shot")
def test_me_d2n_matches_the_released_code(case):
    student = build_fixed_model("me-d2n", "student")
    student.teachers = [
        build_fixed_model("st-net", "source_teacher"),
        build_fixed_model("tt-net", "target_teacher"),
    ]
    names = ["source_episode", "target_episode"]
    episodes = [
        make_fixed_episode(name, case, classes)
        for name, classes in zip(names, case["classes"], strict=True)
    ]

    with torch.no_grad():
        for domain, episode in enumerate(episodes):
            assert_logits(
                student.teachers[domain].classify_episode(episode), case["teacher_logits"][domain]
            )
            features = student.extract_features(episode.items, domain).transpose(0, 1)
            logits = student.head(*episode.split_support_query(features, dim=1))
            assert_logits(logits[DSG], case["gated_logits"][domain])
        assert_logits(logits[STD], case["standard_target_logits"])

    # In channels-last layout, torch's CPU batch statistics round too coarsely for these bounds.
    student.to(memory_format=torch.contiguous_format)
    loss = student.train()({"source": episodes[0], "auxiliary": episodes[1]})["loss"]
    loss.backward()
    assert loss.item() == pytest.approx(case["loss"], abs=1e-5)
    gradients = {
        get_official_name(name): parameter.grad for name, parameter in student.named_parameters()
    }
    for name, norm in case["gradient_norms"].items():
        assert gradients[name].norm().item() == pytest.approx(norm, rel=2e-3), name

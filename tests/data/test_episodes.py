from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.data.sets import ImageSet, MergedSet
from cdfsl_core.errors import InputError
from cdfsl_core.settings import AuxiliaryConfig, Settings


def make_image_set(sizes):
    return ImageSet(
        "toy",
        {f"c{class_index}": [""] * size for class_index, size in enumerate(sizes)},
        decode=None,
    )


@st.composite
def samplers(draw, auxiliary=False):
    ways, shots, queries = (
        draw(st.integers(2, 6)),
        draw(st.integers(1, 5)),
        draw(st.integers(1, 16)),
    )
    min_size = draw(st.integers(1, 6)) if auxiliary else shots + queries
    sizes = draw(st.lists(st.integers(min_size, min_size + 9), min_size=ways, max_size=12))
    auxiliary_config = AuxiliaryConfig(min_size, overlap=draw(st.booleans())) if auxiliary else None
    protocol = draw(st.sampled_from(["blind", "published"]))
    return EpisodeSampler(make_image_set(sizes), ways, shots, queries, protocol, auxiliary_config)


seeds = st.integers(0, 2**32)


@given(samplers() | samplers(auxiliary=True), seeds)
def test_every_item_has_its_true_class(sampler, seed):
    episode = sampler(np.random.default_rng(seed))
    support, query = episode.split_support_query(sampler.images.labels[episode.items])
    assert len(set(episode.classes.tolist())) == sampler.ways
    assert torch.equal(support, episode.classes[:, None].expand(-1, sampler.shots))
    assert torch.equal(query, episode.classes[episode.labels])
    assert torch.equal(episode.global_labels, sampler.images.labels[episode.items])
    assert episode.labels.bincount().tolist() == [sampler.queries] * sampler.ways


@given(samplers(), seeds)
def test_no_image_occurs_twice(sampler, seed):
    items = sampler(np.random.default_rng(seed)).items
    assert len(items.unique()) == len(items) == sampler.ways * (sampler.shots + sampler.queries)


@given(samplers() | samplers(auxiliary=True), seeds)
def test_a_seed_fixes_the_episode(sampler, seed):
    first, second = (sampler(np.random.default_rng(seed)) for _ in range(2))
    assert torch.equal(first.items, second.items) and torch.equal(first.labels, second.labels)


@given(st.integers(2, 8), st.integers(1, 5), st.integers(1, 16), seeds)
def test_without_overlap_no_auxiliary_support_is_a_query(size, shots, queries, seed):
    sampler = EpisodeSampler(
        make_image_set([size] * 5), 5, shots, queries, auxiliary=AuxiliaryConfig(size, False)
    )
    episode = sampler(np.random.default_rng(seed))
    support, query = episode.split_support_query(episode.items)
    assert not torch.isin(query, support).any()


@given(seeds)
def test_both_protocols_see_the_same_images(seed):
    rngs = {protocol: np.random.default_rng(seed) for protocol in ("blind", "published")}
    for _ in range(2):
        blind, published = (
            EpisodeSampler(make_image_set([9] * 8), 5, 2, 4, protocol)(rng)
            for protocol, rng in rngs.items()
        )
        assert sorted(blind.items.tolist()) == sorted(published.items.tolist())
        assert published.labels.tolist() == [0, 1, 2, 3, 4] * 4


def test_a_blind_query_s_position_is_independent_of_its_label():
    sampler, rng = EpisodeSampler(make_image_set([20] * 8), 5, 1, 8), np.random.default_rng(0)
    labels = torch.stack([sampler(rng).labels for _ in range(2000)])
    assert ((labels == 0).double().mean(0) - 0.2).abs().max() < 0.04
    one_of_each = (labels.view(-1, 5).sort().values == torch.arange(5)).all(1).double().mean()
    assert one_of_each == pytest.approx(40 * 32 * 24 * 16 * 8 / (40 * 39 * 38 * 37 * 36), abs=0.01)


def test_published_auxiliary_episodes_repeat_each_image_at_most_ten_times():
    sampler = EpisodeSampler(make_image_set([5] * 5), 5, 5, 45, auxiliary=AuxiliaryConfig())
    assert sampler(np.random.default_rng(0)).items.bincount().tolist() == [10] * 25


def test_small_classes_are_named():
    with pytest.raises(InputError, match=r"need 7 images.*fewer: c1 \(3\), c3 \(6\)\. "):
        EpisodeSampler(make_image_set([9, 3, 7, 6]), 2, 5, 2)
    with pytest.raises(InputError, match=r"c1 \(3\)\. .*auxiliary\.images"):
        EpisodeSampler(make_image_set([5, 3]), 2, 5, 16, auxiliary=AuxiliaryConfig())
    with pytest.raises(InputError, match="2 classes, too few for 5-way"):
        EpisodeSampler(make_image_set([9, 9]), 5, 1, 1)


def test_a_merged_set_reads_from_both_of_its_parts():
    first, second = load_icon_set("source_test"), load_icon_set("validation")
    merged, indices = MergedSet(first, second), torch.tensor([len(first) + 7, 3, len(first)])
    expected = np.stack([second.array[7], first.array[3], second.array[0]])
    np.testing.assert_array_equal(merged.pixels(indices), expected)
    assert merged.labels[indices].tolist() == [len(first.classes), 0, len(first.classes)]


def test_a_mistyped_protocol_is_refused_by_every_constructor():
    constructors = [
        lambda: EpisodeSampler(load_icon_set("validation"), 5, 1, 1, "Blind"),
        lambda: Settings(protocol="Blind"),
        lambda: replace(Settings(), protocol="Blind"),
        lambda: Settings().change({"protocol": "Blind"}),
    ]
    for construct in constructors:
        with pytest.raises(InputError, match="protocol=Blind"):
            construct()

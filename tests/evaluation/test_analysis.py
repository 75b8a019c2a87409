"""The images that the domain-gap analysis compares."""

from dataclasses import replace

import pytest

from cdfsl_core.data.splits import load_splits
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation.analysis import PROBE_IMAGES, select_domain_pair
from cdfsl_core.presets import preset


@pytest.fixture
def data():
    return load_splits(preset("tutorial", "dapn"))


def test_the_icons_pair_has_the_same_classes_in_both_domains(data):
    source, target = select_domain_pair(data, "validation")
    assert source.classes == target.classes == data.validation.classes
    assert {*source.sizes, *target.sizes} == {PROBE_IMAGES}


def test_another_source_contributes_training_classes_under_their_own_name(data):
    data = replace(data, origin=data.origin | {"source": "drawings"})
    source, target = select_domain_pair(data)
    assert source.name == data.source.name
    assert source.classes == data.source.classes[: len(target.classes)]
    assert source.sizes.tolist() == target.sizes.tolist()


def test_an_unknown_or_empty_split_raises_input_error(data):
    with pytest.raises(InputError, match="Did you mean 'novel'"):
        select_domain_pair(data, "novell")
    with pytest.raises(InputError, match="has no classes"):
        select_domain_pair(replace(data, novel=data.novel.select_classes([])))

"""The experiments on an ImageNet backbone."""

import pytest

from cdfsl_core import load_splits, preset
from cdfsl_core.experiments import imagenet
from cdfsl_core.experiments.records import read_record
from cdfsl_core.experiments.registry import IMAGENET_EXPERIMENTS, get_method_name
from cdfsl_core.experiments.searches import read_search
from cdfsl_core.methods import get_method
from scripts.search_settings import IMAGENET_RATES


@pytest.mark.parametrize("name", IMAGENET_EXPERIMENTS)
def test_a_record_is_blind_and_has_its_method_s_best_validated_rate(name):
    record, method = read_record(name), get_method_name(name)
    assert record["protocol"] == "blind"
    assert record["identity"]["backbone.name"] == "resnet18.a1_in1k"
    assert "source" not in record
    if method not in ("resnet10", "resnet18", "graph-head"):
        accuracies = read_search(f"imagenet/{method.removesuffix('-18')}")["validation"]
        assert tuple(map(float, accuracies)) == IMAGENET_RATES
        rate = record["identity"][f"{get_method(method).model.schedule_key}.lr"]
        assert accuracies[str(rate)] == max(accuracies.values())


def test_the_reduced_source_keeps_its_classes_and_has_no_test_classes(monkeypatch):
    monkeypatch.setattr(imagenet, "SOURCE_IMAGES_PER_CLASS", 2)
    data = load_splits(preset("tutorial", "me-d2n"))
    reduced = imagenet.reduce_source(data)
    assert reduced.source.sizes.tolist() == [2] * len(data.source.classes)
    assert data.source_test.classes and not reduced.source_test.classes

import pytest
from helpers import write_icon_directories

from cdfsl_core import FewShotClassifier
from cdfsl_core.classifier.encoders import Encoder


@pytest.fixture
def root(tmp_path):
    """A directory with `support`, `queries` and `auxiliary`, each of class directories."""
    return write_icon_directories(tmp_path)


@pytest.fixture
def classifier(root):
    """A classifier fitted on 5 supports of each of 4 classes."""
    return FewShotClassifier("icons/dapn").fit(root / "support")


@pytest.fixture
def batch_sizes(monkeypatch):
    """The size of each batch that a backbone embeds from now on."""
    sizes = []
    original_call = Encoder.__call__

    def record_call(encoder, pixels):
        sizes.append(len(pixels))
        return original_call(encoder, pixels)

    monkeypatch.setattr(Encoder, "__call__", record_call)
    return sizes

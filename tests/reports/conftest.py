import pytest
import torch
from helpers import make_test_settings

from cdfsl_core import load_splits
from cdfsl_core.runs.config import RunConfig
from cdfsl_core.runs.run import Run, create_model


@pytest.fixture
def save_run(tmp_path, monkeypatch):
    """Returns a function that saves an untrained tiny run in the working directory."""
    monkeypatch.chdir(tmp_path)

    def save(name, method="joint", changes=None, history=(), weight_scale=1, code="a", **data):
        settings = make_test_settings(method, changes)
        config = RunConfig.create(method, settings, load_splits(settings, **data))
        config.code.append(code)
        model = create_model(method, settings, config.classes)
        with torch.no_grad():
            next(model.parameters()).mul_(weight_scale)
        Run(config, model, list(history)).save(tmp_path / name)
        return name

    return save

import logging
import sys

import pytest
import torch
from hypothesis import settings

from cdfsl_core import cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test has its own cache and data, the same random numbers and the CPU."""
    monkeypatch.setenv("CDFSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CDFSL_DATA", str(tmp_path / "named"))
    monkeypatch.setenv("CDFSL_DEVICE", "cpu")
    torch.manual_seed(0)


@pytest.fixture
def cdfsl(monkeypatch, capsys):
    """Runs a command. Returns its standard output, or its error message."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["cdfsl", *map(str, arguments)])
        monkeypatch.setattr(logging.getLogger("cdfsl_core"), "handlers", [])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code or capsys.readouterr().out

    return run_command

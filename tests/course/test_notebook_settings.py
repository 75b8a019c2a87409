"""Notebooks 01 to 07 run away from their defaults: at 1 shot, on small directories, and on a
simulated second device, which raises on the placement errors that a GPU raises on.
"""

from pathlib import Path

import nbformat
import pytest
from helpers import TINY, make_class_sizes, write_noise_classes
from nbclient import execute
from nbclient.exceptions import CellExecutionError

NOTEBOOK_PATHS = sorted(Path(__file__).parents[2].glob("notebooks/0[1-7]_*.ipynb"))
SETTINGS_CELL = """\
SOURCE_DATA, TARGET_DATA = "icons", "icons"  # or directories of class directories
PRESET, SHOTS, SEED = "tutorial", 5, 0
CHANGES = {}  # other settings, such as {"backbone.width": 16}"""
# Scoring 1,000 episodes for each record would take most of the time.
FIRST_CELL = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
import simulated_device
simulated_device.install()

from cdfsl_core.experiments import records
records.EPISODE_COUNT = 20
"""


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Holds an undivided `source` and `target` of noise images, without duplicates."""
    class_sizes = make_class_sizes("source/s", 10, 16) | make_class_sizes("target/t", 20, 16)
    return write_noise_classes(tmp_path_factory.mktemp("notebook_data"), class_sizes)


@pytest.fixture
def run_notebook(data_directory, tmp_path, monkeypatch):
    """Runs a notebook with other settings, and raises CellExecutionError if a cell fails."""

    def run(notebook):
        settings_cell = next(cell for cell in notebook.cells if cell.cell_type == "code")
        assert settings_cell.source == SETTINGS_CELL
        settings_cell.source = (
            f"SOURCE_DATA = {str(data_directory / 'source')!r}\n"
            f"TARGET_DATA = {str(data_directory / 'target')!r}\n"
            'PRESET, SHOTS, SEED = "tutorial", 1, 1\n'
            f"CHANGES = {TINY!r}"
        )
        check = "assert (settings.shots, settings.seed, trainer.device.type) == (1, 1, 'sim')"
        notebook.cells.append(nbformat.v4.new_code_cell(check))
        notebook.cells.insert(0, nbformat.v4.new_code_cell(FIRST_CELL))
        execute(notebook, str(tmp_path))

    monkeypatch.setenv("CDFSL_CACHE", str(data_directory / "cache"))  # share the trained stages
    return run


@pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)
def test_a_notebook_runs_at_one_shot_on_directories(path, run_notebook):
    run_notebook(nbformat.read(path, as_version=4))


def test_a_missing_transfer_to_the_cpu_fails_a_notebook(run_notebook):
    notebook = nbformat.read(NOTEBOOK_PATHS[0], as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace(".cpu()", "")
    with pytest.raises(CellExecutionError, match="same device|numpy"):
        run_notebook(notebook)

"""The notebooks follow the course's conventions, and their assertions detect package faults."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import execute

ROOT = Path(__file__).parents[2]
INSTALL_PATTERN = r"If `cdfsl_core` is not installed .+ run `%pip install .+ restart the kernel"
# Each fault is patched in as the kernel starts. `wraps` keeps the displayed source unchanged, so
# only an assertion on the behaviour can detect it. Values: notebook, expected message, patch.
FAULTS = {
    "reversed KL": (
        "03_d2n_gating",
        "not the divergence from the teacher to the student",
        """
from cdfsl_core import losses
original = losses.distillation_loss
losses.distillation_loss = wraps(original)(
    lambda student, teacher, temperature: original(teacher, student, temperature)
)
""",
    ),
    "dropped gate": (
        "03_d2n_gating",
        "a filter got through both domains' gates",
        """
from cdfsl_core.methods.me_d2n import MeD2N
original = MeD2N.forward_gated_blocks
MeD2N.forward_gated_blocks = wraps(original)(
    lambda self, x, masks, domain: original(self, x, {}, domain)
)
""",
    ),
    "no reversal": (
        "04_dapn_alignment",
        "the gradient was not reversed",
        """
from cdfsl_core.models.alignment import GradientScaling
GradientScaling.backward = staticmethod(lambda ctx, gradient: (-ctx.factor * gradient, None))
""",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_deliberate_fault_fails_a_notebook(fault, tmp_path):
    notebook, message, patch = FAULTS[fault]
    (tmp_path / "fault.py").write_text(f"from functools import wraps\n{patch}")
    command = [sys.executable, "-m", "pytest", "-x", "--nbval", f"notebooks/{notebook}.ipynb"]
    environment = os.environ | {"PYTHONSTARTUP": str(tmp_path / "fault.py"), "NO_COLOR": "1"}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert any("AssertionError" in line and message in line for line in result.stdout.splitlines())


def test_a_progress_bar_is_displayed_while_running_and_cleared_when_closed():
    template = "from cdfsl_core.utils.progress import tqdm\nbar = tqdm(None, '{}', 4, leave=False)"
    sources = [
        template.format("finished") + "\nbar.update(4)\nbar.close()",
        template.format("running"),
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
    finished, running = (cell.outputs for cell in execute(notebook, str(ROOT)).cells)
    assert [output.get("data") for output in finished] == [{}]
    assert running[0].data["text/plain"].startswith("running:   0%")


@pytest.fixture(params=sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def cells(request):
    return json.loads(request.param.read_bytes())["cells"]


def test_a_notebook_begins_with_installation_instructions(cells):
    opening_text = " ".join("".join(cells[0]["source"]).split())
    assert re.search(INSTALL_PATTERN, opening_text)


def select_code_cells(cells):
    return [cell for cell in cells if cell["cell_type"] == "code"]


def test_a_notebook_is_saved_from_one_clean_run(cells):
    code_cells = select_code_cells(cells)
    assert [cell["execution_count"] for cell in code_cells] == list(range(1, len(code_cells) + 1))
    for output in (output for cell in code_cells for output in cell["outputs"]):
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
        assert not [mime_type for mime_type in output.get("data", {}) if "widget" in mime_type]


def test_every_assertion_has_a_message(cells):
    for cell in select_code_cells(cells):
        source = TransformerManager().transform_cell("".join(cell["source"]))  # expands magics
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Assert):
                assert node.msg, f"no message in: {ast.unparse(node)}"


def test_solutions_are_checked_and_hidden(cells):
    solutions = [cell for cell in cells if cell["source"][0].startswith("# Solution")]
    assert len(solutions) >= 2
    for cell in solutions:
        assert re.search(r"\bassert |\bcheck_\w+\(", "".join(cell["source"]))
        assert cell["metadata"]["jupyter"]["source_hidden"]
        # A collapsed cell still shows its first line and its output.
        assert re.fullmatch(r"# Solution \d\n", cell["source"][0])
        assert not cell["outputs"]

"""The files, functions and tests that the manual refers to exist."""

import json
import pkgutil
import re
from pathlib import Path

import pytest

from cdfsl_core.methods import METHODS
from cdfsl_core.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]


def read_markdown(page):
    if page.suffix == ".md":
        return page.read_text()
    cells = json.loads(page.read_bytes())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", read_markdown(page)):
        assert (page.parent / link).exists(), link


def test_each_equation_s_function_and_test_exist():
    rows = re.findall(
        r"^\| [^|]+\|[^|]+\| (`.+`) \| (`.+`) \|$", read_markdown(ROOT / "docs/equations.md"), re.M
    )
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert len(rows) >= 18
    for functions, test_names in rows:
        for name in re.findall(r"`(.+?)`", functions):
            assert callable(pkgutil.resolve_name(f"cdfsl_core.{name}"))
        for name in re.findall(r"`(.+?)`", test_names):
            assert f"def {name}(" in tests


def test_every_method_and_setting_is_documented():
    commands, settings = (
        read_markdown(ROOT / f"docs/{page}.md") for page in ("commands", "settings")
    )
    commands += read_markdown(ROOT / "docs/competitors.md")
    assert not [name for name in METHODS if f"`{name}`" not in commands]
    assert not [
        name
        for name in Settings().flat()
        if not re.search(rf"[`.]{name.split('.')[-1]}`", settings)
    ]

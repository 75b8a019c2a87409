"""A sub-package imports only from its own layer and from the layers above it."""

import ast
from pathlib import Path

import cdfsl_core

PACKAGE = Path(cdfsl_core.__file__).parent
LAYERS = [
    "errors settings presets losses",
    "utils",
    "data",
    "models",
    "methods",
    "runs",
    "evaluation",
    "training stages",
    "plots",
    "classifier",
    "published experiments",
    "reports",
    "tutorial cli",
    "__main__ __init__",
]
LAYER_INDEX = {name: index for index, names in enumerate(LAYERS) for name in names.split()}


def find_imported_packages(path):
    """The top-level modules and sub-packages of `cdfsl_core` that the file imports."""
    modules = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            modules += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
    return {module.split(".")[1] for module in modules if module.startswith("cdfsl_core.")}


def test_no_module_imports_from_a_later_layer():
    imports = {
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), imported)
        for path in PACKAGE.rglob("*.py")
        for imported in find_imported_packages(path)
    }
    assert ("training", "methods") in imports
    assert not {pair for pair in imports if LAYER_INDEX[pair[0]] < LAYER_INDEX[pair[1]]}

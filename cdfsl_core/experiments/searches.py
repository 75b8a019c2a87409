"""The recorded searches for learning rates and temperatures.

A search is named `group/method`. Its group is "imagenet" for that variant, and otherwise the target
data. scripts/search_settings.py writes its file, and docs/run-format.md has the keys.
"""

import json
from typing import Any

from cdfsl_core.utils.storage import SHIPPED_DIRECTORY

SEARCH_DIRECTORY = SHIPPED_DIRECTORY / "searches"


def read_search(name: str) -> dict[str, Any]:
    """Returns the record of the search `name`, or {} if there is none."""
    path = SEARCH_DIRECTORY / f"{name}.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def get_searched_settings(name: str) -> dict[str, float]:
    """Returns the settings that the search `name` chose, by dotted name, or {} if there is none."""
    return read_search(name).get("changes", {})


def list_searches(group: str) -> list[str]:
    """Returns the methods that have a search in `group`, in alphabetical order."""
    return sorted(path.stem for path in (SEARCH_DIRECTORY / group).glob("*.json"))

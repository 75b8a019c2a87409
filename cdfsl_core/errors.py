"""The one error that users can fix themselves."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file, directory or setting is wrong. The message names it and gives the remedy."""


def make_unknown_name_error(
    kind: str, name: str, choices: Iterable[str], remedy: str = ""
) -> InputError:
    """Returns the error for a mistyped name, with the closest match if there is one.

    Args:
        kind: What `name` stands for, such as "method".
        name: The name that was given.
        choices: The valid names.
        remedy: What to say when no choice is close. By default, the choices are listed.
    """
    choices = list(choices)
    closest = get_close_matches(name, choices, n=1)
    if closest:
        remedy = f"Did you mean '{closest[0]}'?"
    elif not remedy:
        remedy = f"Choose from: {', '.join(choices)}."
    return InputError(f"Unknown {kind} '{name}'. {remedy}")

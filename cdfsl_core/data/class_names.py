"""Class names that differ only in case, surrounding whitespace or Unicode form."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from cdfsl_core.data.sets import normalize_nfc
from cdfsl_core.errors import InputError

log = logging.getLogger(__name__)


def get_class_key(name: str) -> str:
    """A string that is equal for all spellings of the class `name`."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def merge_class_names(names: Iterable[str], origin: object) -> dict[str, str]:
    """Gives all spellings of a class one name: the most frequent, without surrounding spaces.

    Args:
        names: Class names, which may repeat.
        origin: The directory or file that they come from, for messages.

    Returns:
        The class name for each distinct spelling.

    Raises:
        InputError: A single letter occurs in both cases, which may well be two classes.
    """
    spellings_by_key = defaultdict(list)
    for name, _ in Counter(names).most_common():
        spellings_by_key[get_class_key(name)].append(name)
    class_names: dict[str, str] = {}
    for key, spellings in spellings_by_key.items():
        quoted = " and ".join(map(repr, spellings))
        if len(key) == 1 and len({normalize_nfc(name).strip() for name in spellings}) > 1:
            raise InputError(
                f"{origin} has the classes {quoted}, which differ only in case or form. Spell them "
                f"alike if they are one class, or else rename one, for example to '{key}_upper'."
            )
        if len(spellings) > 1:
            log.warning("Treating %s in %s as one class.", quoted, origin)
        class_names |= dict.fromkeys(spellings, spellings[0].strip())
    return class_names

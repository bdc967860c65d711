"""The wording that messages about files share, and the log that takes remarks on them."""

import logging
from collections.abc import Iterable

log = logging.getLogger("formcast.files")
"""Gets a warning wherever a reader made a choice for the user, such as skipping a title."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    return f"{', '.join(repr(name) for name in names if name):.300}"

"""`Origin`: where a model was loaded from, so that a task file can name it."""

import os
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Origin:
    loader: str
    """The function of `formcast.models` that loads it."""
    name: str
    """A name on the hub, an absolute path, or a remote model's name on its server."""
    base_url: str | None = None
    """The address of a remote model's server. It never holds a key."""


def origin_of(loader: str, given: object) -> Origin | None:
    """From a loader's first argument: a name, a path, or a loaded model that knows its own."""
    name = getattr(given, "name_or_path", None) or getattr(given, "model_path", given)
    if not name or not isinstance(name, str | os.PathLike):
        return None
    return Origin(loader, os.path.abspath(name) if os.path.exists(name) else os.fspath(name))

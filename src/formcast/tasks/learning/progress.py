"""A progress bar for the stages of learning, on standard error."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from formcast.api.options import Options
from formcast.api.progress import shows_progress

_T = TypeVar("_T")


def tracked(items: Iterable[_T], total: int, stage: str, options: Options) -> Iterable[_T]:
    """`items`, with a bar if `options.progress` asks for one or, by default, in a terminal."""
    if not total or not shows_progress(options.progress):
        return items

    from rich.console import Console
    from rich.progress import track

    return track(items, stage, total, console=Console(stderr=True), transient=not options.progress)

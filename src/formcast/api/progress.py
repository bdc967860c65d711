"""Progress bars on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from typing import TypeVar

from formcast.api.events import Event
from formcast.api.options import Options

_T = TypeVar("_T")
_Event = TypeVar("_Event", bound=Event)

PATIENCE = 2.0
"""The seconds of work after which a terminal gets a bar that was not asked for."""


def shows_progress(wanted: bool | None) -> bool:
    return bool(sys.stderr and sys.stderr.isatty()) if wanted is None else wanted


def tracked(items: Iterable[_T], total: int, stage: str, options: Options) -> Iterable[_T]:
    """`items`, with a bar for one stage of a task's learning."""
    if not total or not shows_progress(options.progress):
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, stage, total, console=Console(stderr=True), transient=not options.progress)


def with_progress(
    events: Iterable[_Event], outputs: int, wanted: bool | None
) -> Generator[_Event, None, None]:
    if not shows_progress(wanted):
        yield from events
        return

    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("outputs, {task.fields[tokens]:,} tokens"),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=not wanted,
        redirect_stdout=False,
    )
    task = bar.add_task("", total=outputs, tokens=0)
    due = time.monotonic() + (0 if wanted else PATIENCE)
    lengths: dict[int, int] = {}
    tokens = 0
    with ExitStack() as stack:
        for event in events:
            tokens += event.tokens - lengths.pop(event.number, 0)
            if event.completion is None:
                lengths[event.number] = event.tokens
            bar.update(task, advance=event.completion is not None, tokens=tokens)
            if not bar.live.is_started and time.monotonic() >= due:
                stack.enter_context(bar)
            yield event

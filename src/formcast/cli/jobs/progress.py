"""How far a batch job has got: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from formcast.files.results.tally import Tally

_LOG_SECONDS = 15


@contextmanager
def progress(tally: Tally, total: int, *, bar: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each row."""
    started, before = time.monotonic(), tally.done

    def describe() -> str:
        text = f"{tally.done:,}/{total:,} rows"
        if tally.done > before:
            rate = (tally.done - before) / max(time.monotonic() - started, 1e-6)
            left = timedelta(seconds=round((total - tally.done) / rate))
            text += f", {rate:.{2 if rate < 10 else 0}f} rows/s, {left} left"
        return text + (f", {tally.failed:,} failed" if tally.failed else "")

    if bar:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = (BarColumn(), TextColumn("{task.description}"))
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as shown:
            task = shown.add_task(describe(), total=total, completed=before)
            yield lambda: shown.update(task, completed=tally.done, description=describe())
        return

    due = started

    def log() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LOG_SECONDS
            print(describe(), file=sys.stderr, flush=True)

    yield log

"""One call's way into the loop, for generators and sessions alike."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from formcast.decoding.beams import Beams
from formcast.decoding.loop import Loop
from formcast.decoding.options import Options
from formcast.decoding.progress import with_progress
from formcast.decoding.row import Row
from formcast.decoding.search import Event, Search, Single
from formcast.decoding.slots import Lease
from formcast.decoding.target import Target

if TYPE_CHECKING:
    from formcast.models.model import Model


def searches_from(row: Row, first: int, target: Target, model: Model) -> Iterator[Search]:
    """The searches for one prompt, whose outputs are numbered from `first`."""
    if row.options.beams > 1:
        yield Beams(first, row, target, model._slots)
        return
    for sample in range(row.options.samples or 1):
        twin = row.copy(Lease() if sample else row.lease)
        twin.dice = row.dice._replace(sample=sample)
        yield Single(first + sample, twin, target, model._slots)


def events_of(
    searches: Iterator[Search], outputs: int, model: Model, options: Options, *, alone: bool
) -> Generator[Event, None, None]:
    """Runs the searches. The failure of an output that is `alone` is the failure of the call."""
    with (
        closing(Loop(model, options, searches).run()) as steps,
        closing(with_progress(steps, outputs, options.progress)) as events,
    ):
        for event in events:
            completion = event.completion
            # An output that the caller paused or stopped may lack a value, and has not failed.
            if alone and completion is not None and completion.error is not None:
                paused = completion.finish_reason == "length" and options.on_limit == "pause"
                if not paused and completion.finish_reason != "stop":
                    raise completion.error
            yield event

"""One call's way into the loop, for generators and sessions alike."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from formcast.api.options import Options
from formcast.api.progress import with_progress
from formcast.api.request_builder import RequestBuilder
from formcast.engine.cache import CacheHandle
from formcast.engine.engine import Engine
from formcast.engine.sequence import Row
from formcast.engine.strategies.beam import Beams
from formcast.engine.strategies.sample import Event, SequenceGroup, Single

if TYPE_CHECKING:
    from formcast.api.model import Model


def searches_from(
    row: Row, first: int, target: RequestBuilder, model: Model
) -> Iterator[SequenceGroup]:
    """The searches for one prompt, whose outputs are numbered from `first`."""
    if row.options.beams > 1:
        yield Beams(first, row, target, model._slots)
        return
    for sample in range(row.options.samples or 1):
        twin = row.copy(CacheHandle() if sample else row.lease)
        twin.dice = row.dice._replace(sample=sample)
        yield Single(first + sample, twin, target, model._slots)


def events_of(
    searches: Iterator[SequenceGroup], outputs: int, model: Model, options: Options, *, alone: bool
) -> Generator[Event, None, None]:
    """Runs the searches. The failure of an output that is `alone` is the failure of the call."""
    with (
        closing(Engine(model, options, searches).run()) as steps,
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

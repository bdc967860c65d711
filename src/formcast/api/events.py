"""`Event`: what a call reports of its outputs, to streams, sessions and the progress bar."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

from formcast.api.completion import Completion
from formcast.api.request_builder import PreparedRequest
from formcast.engine.request import Output


class Event(NamedTuple):
    """The output with this `number` has grown or, with a `completion`, ended."""

    number: int
    completion: Completion | None
    prepared: PreparedRequest | None = None
    output: Output | None = None
    """`None` for an output that could not start."""


def completions_in(events: Generator[Event, None, None]) -> list[Completion]:
    """The completion of each output, in the order of their numbers."""
    with closing(events):
        done = {event.number: event.completion for event in events if event.completion}
    return [done[number] for number in range(len(done))]

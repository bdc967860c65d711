"""`Event`: what a call reports of its outputs, to streams, sessions and the progress bar."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from formcast.api.completion import Completion


@dataclass(frozen=True, slots=True)
class Event:
    """The output with this `number` has grown or, with a `completion`, ended."""

    number: int
    completion: Completion | None
    tokens: int = 0
    """The output's length so far, where it is known."""


def completions_in(events: Generator[Event, None, None]) -> list[Completion]:
    """The completion of each output, in the order of their numbers."""
    with closing(events):
        done = {event.number: event.completion for event in events if event.completion}
    return [done[number] for number in range(len(done))]

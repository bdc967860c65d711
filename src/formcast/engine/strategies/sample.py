"""A `SequenceGroup` is the work for one output, or for the beams of one prompt."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

from formcast.api.completion import Completion
from formcast.api.request_builder import RequestBuilder
from formcast.engine.cache import KVCacheManager
from formcast.engine.prompt_lookup import AcceptanceStats
from formcast.engine.sequence import Pick, Position, Row
from formcast.errors import FormcastError, OutputError


class Answer(NamedTuple):
    """What a row asked for in a pass, and the picks at each of those positions."""

    plan: Sequence[Position]
    picks: Sequence[Sequence[Pick]]


class Event(NamedTuple):
    """The output with this `number` has grown or, with a `completion`, ended."""

    number: int
    row: Row | None
    completion: Completion | None = None


class SequenceGroup(Protocol):
    @property
    def rows(self) -> Sequence[Row]:
        """The rows that wait for the model. None do once the search is over."""

    def advance(self, answers: Mapping[Row, Answer], odds: AcceptanceStats) -> None: ...

    def events(self) -> list[Event]: ...


class Single:
    """One row, started again while validators reject its text and retries are left."""

    def __init__(self, index: int, row: Row, target: RequestBuilder, slots: KVCacheManager) -> None:
        self._index, self._target, self._slots = index, target, slots
        self._start = row.restart or row
        self._row = row.copy(row.lease)
        self._completion: Completion | None = None
        with failing(self._row):
            self._row.skip_ahead()
        self._conclude()

    @property
    def rows(self) -> Sequence[Row]:
        return [] if self._completion else [self._row]

    def advance(self, answers: Mapping[Row, Answer], odds: AcceptanceStats) -> None:
        if not self._row.finish:
            plan, picks = answers[self._row]
            with failing(self._row):
                self._row.advance(plan, [best for best, *_ in picks], odds)
        self._conclude()

    def events(self) -> list[Event]:
        return [Event(self._index, self._row, self._completion)]

    def _conclude(self) -> None:
        while self._row.finish and not self._completion:
            row, completion = self._row, self._target.complete(self._row)
            if isinstance(completion.error, OutputError) and row.dice.attempt < row.options.retries:
                self._retry(row)
            else:
                self._completion = completion
                retire(row, self._slots)

    def _retry(self, rejected: Row) -> None:
        self._row = row = self._start.copy(rejected.lease)
        row.dice = rejected.dice._replace(attempt=rejected.dice.attempt + 1)
        row.usage = replace(rejected.usage, output_tokens=0, forced_tokens=0, drafted_tokens=0)
        with failing(row):
            row.skip_ahead()


class Refused:
    """An output that cannot start, in a batch whose other outputs can."""

    rows: Sequence[Row] = ()

    def __init__(self, index: int, error: FormcastError) -> None:
        self._event = Event(index, None, Completion("", "error", error=error))

    def advance(self, answers: Mapping[Row, Answer], odds: AcceptanceStats) -> None:
        """There is nothing to advance."""

    def events(self) -> list[Event]:
        return [self._event]


@contextmanager
def failing(row: Row) -> Iterator[None]:
    """An error within, such as a grammar that runs past a limit, fails this row and no other."""
    try:
        yield
    except FormcastError as error:
        row.fail(error)


def retire(row: Row, slots: KVCacheManager, *, keep_prompt: bool = True) -> None:
    """Gives back the row's slot, unless that is a session's."""
    if not row.lease.pinned:
        keep = keep_prompt and "prefix" in row.options.shortcuts
        slots.release(row.lease, row.start if keep else 0)

"""`Beams`: a search for the likeliest valid outputs, by their total log-probability."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle, islice

from formcast.api.request_builder import RequestBuilder
from formcast.engine.cache import KVCacheManager
from formcast.engine.prompt_lookup import AcceptanceStats
from formcast.engine.sequence import Row
from formcast.engine.strategies.sample import Answer, Event, failing, retire


class Beams:
    """Gives outputs `index` and on: as many as `samples` asks for, the likeliest first."""

    def __init__(self, index: int, row: Row, target: RequestBuilder, slots: KVCacheManager) -> None:
        self._index, self._target, self._slots = index, target, slots
        self._width = row.options.beams
        self._wanted = row.options.samples or 1
        self._retries = row.options.retries
        self._valid: dict[str, Row] = {}
        self._failed: dict[str, Row] = {}
        self.rows: Sequence[Row] = []
        with failing(row):
            row.skip_ahead()
        if row.finish:
            self._finish(row)
        else:
            self.rows = [row]

    def advance(self, answers: Mapping[Row, Answer], odds: AcceptanceStats) -> None:
        for row in self.rows:
            if row.finish:
                self._finish(row)
        candidates = [
            (row, pick) for row in self.rows if not row.finish for pick in answers[row].picks[0]
        ]
        candidates.sort(key=lambda pair: pair[0].score + pair[1].score, reverse=True)
        children: list[Row] = []
        for parent, pick in candidates:
            if len(children) == self._width or parent.score + pick.score < self._bar:
                break
            child = parent.copy(parent.lease)
            with failing(child):
                child.take(pick)
            if child.finish:
                self._finish(child)
            else:
                children.append(child)
        self._hand_over(children)

    def events(self) -> list[Event]:
        if self.rows:
            return []
        # Retries take the next best in place of a text that validators reject.
        rows = _ranked(self._valid or self._failed)[: self._wanted + self._retries]
        results = [(row, self._target.complete(row)) for row in rows]
        results.sort(key=lambda result: result[1].error is not None)
        chosen = islice(cycle(results), self._wanted)
        return [Event(index, *result) for index, result in enumerate(chosen, self._index)]

    @property
    def _bar(self) -> float:
        """The score below which a beam cannot win any more, since scores only fall."""
        last = _ranked(self._valid)[self._wanted + self._retries - 1 :]
        return last[0].score if last else -float("inf")

    def _finish(self, row: Row) -> None:
        finished = self._failed
        with failing(row):
            if row.error is None and not row.stopped_short:
                finished = self._valid
        # A text has many tokenizations, and counts once.
        best = finished.setdefault(row.transcript.text, row)
        if row.score > best.score:
            finished[row.transcript.text] = row

    def _hand_over(self, children: list[Row]) -> None:
        """A parent's first child takes over its slot, and the others get forks."""
        inherited = {child.lease for child in children}
        for parent in self.rows:
            if parent.lease not in inherited:
                retire(parent, self._slots, keep_prompt=not children)
        for child in children:
            if child.lease in inherited:
                inherited.remove(child.lease)
            else:
                child.lease = self._slots.fork(child.lease)
        self.rows = children


def _ranked(finished: Mapping[str, Row]) -> list[Row]:
    return sorted(finished.values(), key=lambda row: -row.score)

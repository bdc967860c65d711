"""`BeamSearch`: the likeliest valid outputs, by their total log-probability."""

from collections.abc import Iterator, Mapping

from formcast.engine.cache import CacheHandle, KVCacheManager
from formcast.engine.generation import GeneratingSequence
from formcast.engine.request import GenerationRequest, Output, Update
from formcast.engine.sequence import Position, SequenceGroup, Speculation, Verdict
from formcast.errors import BudgetError, FormcastError


class Beam(GeneratingSequence):
    score = 0.0
    verdict: Verdict | None = None
    """The best next tokens, once the model has run for this beam."""

    def plan(self, speculation: Speculation) -> list[Position]:
        position = self.position(self._state)
        # Twice the beams, so that enough go on however many of these end.
        query = position.query._replace(best=2 * self.request.beams, top=position.query.top or 0)
        return [position._replace(query=query)]

    def advance(self, plan: list[Position], verdicts: Iterator[Verdict]) -> None:
        self.verdict = next(verdicts)


class BeamSearch(SequenceGroup):
    """Its beams move on together, though the cache may make them take separate passes."""

    request: GenerationRequest

    def __init__(self, request: GenerationRequest, caller: object, cache: KVCacheManager) -> None:
        super().__init__(request, caller, cache)
        self._beams: list[Beam] = []
        self._valid: dict[str, tuple[float, Output]] = {}
        self._failed: dict[str, tuple[float, Output]] = {}

    def settle(self) -> Update | None:
        if not self._beams:
            first = Beam(self.request, self.request.cache)
            try:
                first.jump_forward()
            except FormcastError as error:
                first.error = error
            self._beams = [first]
        if not any(map(_waits, self._beams)):
            self._hand_over(self._children())
        self.sequences = [beam for beam in self._beams if _waits(beam)]
        if self._beams:
            return None
        best = _ranked(self._valid or self._failed)[: self.request.outputs]
        return Update(self.request, outputs=tuple(output for _, output in best))

    def abort(self) -> None:
        for beam in self._beams:
            self.retire(beam, keep=False)

    def _children(self) -> list[Beam]:
        if broken := next((beam for beam in self._beams if beam.error), None):
            # The failed beam may have led to the likeliest text, so the whole search fails.
            return self._give_up(broken)
        for beam in self._beams:
            if beam.done:
                self._finish(beam)
        candidates = [
            (parent.score + pick.score, parent, pick, parent.verdict.cut_short)
            for parent in self._beams
            if parent.verdict is not None
            for pick in parent.verdict.answer.picks
        ]
        candidates.sort(key=lambda candidate: candidate[0], reverse=True)
        children: list[Beam] = []
        for score, parent, pick, cut_short in candidates:
            if len(children) == self.request.beams or score < self._least_score:
                break
            child = parent.branch()
            child.score, child.verdict = score, None
            try:
                child.take(pick, cut_short)
            except FormcastError as error:
                child.error = error
            if isinstance(child.error, BudgetError) and not children:
                # The likeliest text is in a loop, and a far less likely one is no answer.
                return self._give_up(child)
            if child.done:
                self._finish(child)
            else:
                children.append(child)
        return children

    def _give_up(self, beam: Beam) -> list[Beam]:
        """Makes the error of `beam` the search's result, and gives no beams to go on with."""
        self._valid, self._failed = {}, {"": (0.0, beam.output())}
        return []

    @property
    def _least_score(self) -> float:
        """The score below which a beam cannot win any more, since scores only fall."""
        last = _ranked(self._valid)[self.request.outputs - 1 :]
        return last[0][0] if last else -float("inf")

    def _finish(self, beam: Beam) -> None:
        output = beam.output()
        failed = output.error is not None or output.stopped_short_of(self.request.grammar)
        finished = self._failed if failed else self._valid
        # A text has many tokenizations, and counts once.
        text = output.detokenizer.text
        if text not in finished or beam.score > finished[text][0]:
            finished[text] = beam.score, output

    def _hand_over(self, children: list[Beam]) -> None:
        """A parent's first child takes over its slot, and the others get forks."""
        inherited = {child.handle for child in children}
        for parent in self._beams:
            if parent.handle not in inherited:
                self.retire(parent, keep=not children)
        self._beams = children
        for child in children:
            if child.handle in inherited:
                inherited.remove(child.handle)
            else:
                parents, child.handle = child.handle, CacheHandle()
                self.cache.fork(parents, child.handle)


def _waits(beam: Beam) -> bool:
    return beam.verdict is None and not beam.done


def _ranked(finished: Mapping[str, tuple[float, Output]]) -> list[tuple[float, Output]]:
    return sorted(finished.values(), key=lambda scored: -scored[0])

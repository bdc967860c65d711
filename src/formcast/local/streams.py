"""A call's events as a stream of `Chunk`s."""

from contextlib import closing

from formcast.api.completion import Chunk, Stream
from formcast.api.events import Event
from formcast.engine.request import Output
from formcast.local.attempts import Events
from formcast.local.output_parser import records
from formcast.local.request_builder import PreparedRequest


def chunks(events: Events) -> Stream:
    chunkers: dict[int, _Chunker] = {}
    with closing(events):
        for event in events:
            if event.prepared is None or event.output is None:
                yield Chunk("", None, event.number, event.completion)
                continue
            chunker = chunkers.pop(event.number, None) or _Chunker(event.prepared)
            if event.completion is None:
                chunkers[event.number] = chunker
            if chunk := chunker.next_chunk(event, event.output):
                yield chunk


class _Chunker:
    """Follows one output, and reads only what is new in it."""

    def __init__(self, prepared: PreparedRequest) -> None:
        self._reader = prepared.reader.stream()
        self._recorded = prepared.options.recorded
        self._characters = self._tokens = 0

    def next_chunk(self, event: Event, output: Output) -> Chunk | None:
        last = event.completion is not None
        delta = self._reader.feed(
            output.detokenizer.text[self._characters : output.visible], last=last
        )
        self._characters = output.visible
        if not (delta.text or last):
            return None
        picks = output.history[self._tokens : output.length] if self._recorded else ()
        self._tokens = output.length
        return Chunk(
            text=delta.text,
            partial=None if output.error else delta.snapshot,
            index=event.number,
            completion=event.completion,
            reasoning=delta.reasoning,
            content=delta.content,
            calls=delta.calls,
            tokens=tuple(records(picks, output.grammar_state.index)),
        )

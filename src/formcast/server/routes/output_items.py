"""A response's output as items, and the events that tell of each one's progress.

One item is open at a time. Reasoning that is followed by a call gives these events:

    output_item.added, content_part.added, reasoning_text.delta ..., reasoning_text.done,
    content_part.done, output_item.done,
    output_item.added, function_call_arguments.delta ..., function_call_arguments.done,
    output_item.done
"""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from formcast.api import Chunk
from formcast.server.calls import Call
from formcast.server.endpoint import Json
from formcast.server.generation import Output
from formcast.server.item_store import ItemStore
from formcast.server.routes.replies import logprobs_of, new_id

Event: TypeAlias = tuple[str, Json]
"""An event's type, and its fields."""
OutputItem: TypeAlias = "_TextItem | _CallItem"
"""`start`, `add` and `end` give its events. `fields` gives the item, empty while in progress."""


class OutputItems:
    def __init__(self, store: ItemStore | None) -> None:
        """Each finished item is added to `store`, before the client hears of it."""
        self.done: list[Json] = []
        self._store = store
        self._open: OutputItem | None = None
        self._events: list[Event] = []

    def add(self, chunk: Chunk, output: Output) -> list[Event]:
        """Takes in a chunk, and gives the events that it causes."""
        if chunk.reasoning:
            self._ensure_open("reasoning")
            self._write(chunk.reasoning, [])
        # An output with no text and no calls is an empty message.
        if chunk.content or (output.finish_reason and not output.calls and not any(output.content)):
            self._ensure_open("message")
        if self._open and self._open.kind == "message" and (chunk.content or chunk.tokens):
            self._write(chunk.content, logprobs_of(chunk.tokens))
        for piece in chunk.calls:
            if piece.name is not None:
                self._start(_CallItem(output.calls[piece.index]))
            self._write(piece.arguments, [])
        if output.finish_reason:
            self._end("incomplete" if output.finish_reason == "length" else "completed")
        events, self._events = self._events, []
        return events

    def _ensure_open(self, kind: Literal["message", "reasoning"]) -> None:
        if self._open is None or self._open.kind != kind:
            self._start(_TextItem(kind))

    def _start(self, item: OutputItem) -> None:
        self._end("completed")
        self._open = item
        self._emit("output_item.added", {"item": item.fields("in_progress")})
        self._emit_for(item, item.start())

    def _write(self, text: str, logprobs: list[Json]) -> None:
        assert self._open is not None
        self._emit_for(self._open, self._open.add(text, logprobs))

    def _end(self, status: str) -> None:
        if (item := self._open) is not None:
            self._emit_for(item, item.end())
            self._emit("output_item.done", {"item": (fields := item.fields(status))})
            self.done.append(fields)
            if self._store is not None:
                self._store.add(fields)
            self._open = None

    def _emit_for(self, item: OutputItem, events: Iterator[Event]) -> None:
        for kind, fields in events:
            self._emit(kind, fields | {"item_id": item.id})

    def _emit(self, kind: str, fields: Json) -> None:
        self._events.append((f"response.{kind}", fields | {"output_index": len(self.done)}))


class _TextItem:
    """A message or reasoning. Its content is one part of text."""

    def __init__(self, kind: Literal["message", "reasoning"]) -> None:
        self.kind, self._is_message = kind, kind == "message"
        self.id = new_id("msg_" if self._is_message else "rs_")
        self._part_type = "output_text" if self._is_message else "reasoning_text"
        self._texts: list[str] = []
        self._logprobs: list[Json] = []

    def start(self) -> Iterator[Event]:
        yield "content_part.added", {"content_index": 0, "part": self._part()}

    def add(self, text: str, logprobs: list[Json]) -> Iterator[Event]:
        self._texts.append(text)
        self._logprobs += logprobs
        yield self._event("delta", {"delta": text}, logprobs)

    def end(self) -> Iterator[Event]:
        yield self._event("done", {"text": "".join(self._texts)}, self._logprobs)
        yield "content_part.done", {"content_index": 0, "part": self._part()}

    def fields(self, status: str) -> Json:
        content = [] if status == "in_progress" else [self._part()]
        extras: Json = {"role": "assistant"} if self._is_message else {"summary": []}
        return {"type": self.kind, "id": self.id, "status": status, "content": content} | extras

    def _event(self, stage: str, fields: Json, logprobs: list[Json]) -> Event:
        scores = {"logprobs": _without_bytes(logprobs)} if self._is_message else {}
        return f"{self._part_type}.{stage}", {"content_index": 0} | fields | scores

    def _part(self) -> Json:
        extras = {"annotations": [], "logprobs": [*self._logprobs]} if self._is_message else {}
        return {"type": self._part_type, "text": "".join(self._texts)} | extras


class _CallItem:
    """A function's arguments are sent as they come, and a custom tool's input once it is whole."""

    def __init__(self, call: Call) -> None:
        self._call, self._is_custom = call, call.tool.is_custom
        self.id = new_id("ctc_" if self._is_custom else "fc_")
        self.kind = "custom_tool_call" if self._is_custom else "function_call"

    def start(self) -> Iterator[Event]:
        yield from ()

    def add(self, text: str, logprobs: list[Json]) -> Iterator[Event]:
        if text and not self._is_custom:
            yield "function_call_arguments.delta", {"delta": text}

    def end(self) -> Iterator[Event]:
        if self._is_custom:
            yield "custom_tool_call_input.delta", {"delta": self._call.input}
            yield "custom_tool_call_input.done", {"input": self._call.input}
        else:
            yield "function_call_arguments.done", {"arguments": self._call.arguments}

    def fields(self, status: str) -> Json:
        call, is_open = self._call, status == "in_progress"
        item = {"type": self.kind, "id": self.id, "call_id": call.id, "name": call.tool.name}
        item |= {"namespace": call.tool.namespace} if call.tool.namespace else {}
        if self._is_custom:
            return item | {"input": "" if is_open else call.input}
        if status == "incomplete" and call.is_whole:
            status = "completed"  # The cut fell in a later call, which was never sent.
        return item | {"status": status, "arguments": "" if is_open else call.arguments}


def _without_bytes(logprobs: list[Json]) -> list[Json]:
    """Events give log-probabilities without the tokens' bytes."""

    def pair(entry: Json) -> Json:
        return {"token": entry["token"], "logprob": entry["logprob"]}

    return [pair(e) | {"top_logprobs": list(map(pair, e["top_logprobs"]))} for e in logprobs]

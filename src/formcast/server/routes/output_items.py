"""A response's output as items, and the events that tell of each one's progress.

One item is open at a time. Reasoning that is followed by a call gives these events:

    output_item.added, content_part.added, reasoning_text.delta ..., reasoning_text.done,
    content_part.done, output_item.done,
    output_item.added, function_call_arguments.delta ..., function_call_arguments.done,
    output_item.done
"""

from collections.abc import Iterator
from typing import Protocol, TypeAlias

from formcast.api import Chunk
from formcast.server.calls import Call
from formcast.server.endpoint import Json
from formcast.server.generation import Output
from formcast.server.item_store import ItemStore
from formcast.server.routes.replies import logprobs_of, new_id

Event: TypeAlias = tuple[str, Json]
"""An event's type, and its fields."""


class OutputItem(Protocol):
    id: str

    def start(self) -> Iterator[Event]: ...

    def add(self, text: str, logprobs: list[Json]) -> Iterator[Event]: ...

    def end(self) -> Iterator[Event]: ...

    def fields(self, status: str) -> Json:
        """The item itself: empty while it is in progress, and whole afterwards."""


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
            if not isinstance(self._open, _Reasoning):
                self._start(_Reasoning())
            self._write(chunk.reasoning, [])
        # An output with no text and no calls is an empty message.
        is_empty = output.finish_reason and not output.calls and not any(output.content)
        if (chunk.content or is_empty) and not isinstance(self._open, _Message):
            self._start(_Message())
        if isinstance(self._open, _Message) and (chunk.content or chunk.tokens):
            self._write(chunk.content, logprobs_of(chunk.tokens))
        for piece in chunk.calls:
            if piece.name is not None:
                call = output.calls[piece.index]
                self._start(_CustomCall(call) if call.tool.is_custom else _FunctionCall(call))
            self._write(piece.arguments, [])
        if output.finish_reason:
            self._end("incomplete" if output.finish_reason == "length" else "completed")
        events, self._events = self._events, []
        return events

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


class _Reasoning:
    def __init__(self) -> None:
        self.id = new_id("rs_")
        self._texts: list[str] = []

    def start(self) -> Iterator[Event]:
        yield "content_part.added", {"content_index": 0, "part": self._part()}

    def add(self, text: str, logprobs: list[Json]) -> Iterator[Event]:
        self._texts.append(text)
        yield "reasoning_text.delta", {"content_index": 0, "delta": text}

    def end(self) -> Iterator[Event]:
        yield "reasoning_text.done", {"content_index": 0, "text": "".join(self._texts)}
        yield "content_part.done", {"content_index": 0, "part": self._part()}

    def fields(self, status: str) -> Json:
        content = [] if status == "in_progress" else [self._part()]
        item = {"type": "reasoning", "id": self.id, "status": status}
        return item | {"summary": [], "content": content}

    def _part(self) -> Json:
        return {"type": "reasoning_text", "text": "".join(self._texts)}


class _Message:
    def __init__(self) -> None:
        self.id = new_id("msg_")
        self._texts: list[str] = []
        self._logprobs: list[Json] = []

    def start(self) -> Iterator[Event]:
        yield "content_part.added", {"content_index": 0, "part": self._part()}

    def add(self, text: str, logprobs: list[Json]) -> Iterator[Event]:
        self._texts.append(text)
        self._logprobs += logprobs
        yield "output_text.delta", {"content_index": 0, "delta": text, "logprobs": _brief(logprobs)}

    def end(self) -> Iterator[Event]:
        text, logprobs = "".join(self._texts), _brief(self._logprobs)
        yield "output_text.done", {"content_index": 0, "text": text, "logprobs": logprobs}
        yield "content_part.done", {"content_index": 0, "part": self._part()}

    def fields(self, status: str) -> Json:
        content = [] if status == "in_progress" else [self._part()]
        item = {"type": "message", "id": self.id, "status": status}
        return item | {"role": "assistant", "content": content}

    def _part(self) -> Json:
        text, logprobs = "".join(self._texts), list(self._logprobs)
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}


class _FunctionCall:
    def __init__(self, call: Call) -> None:
        self.id, self.call = new_id("fc_"), call

    def start(self) -> Iterator[Event]:
        yield from ()

    def add(self, text: str, logprobs: list[Json]) -> Iterator[Event]:
        if text:
            yield "function_call_arguments.delta", {"delta": text}

    def end(self) -> Iterator[Event]:
        yield "function_call_arguments.done", {"arguments": self.call.arguments}

    def fields(self, status: str) -> Json:
        arguments = "" if status == "in_progress" else self.call.arguments
        if status == "incomplete" and self.call.is_whole:
            status = "completed"  # The cut fell in a later call, which was never sent.
        item = {"type": "function_call", "id": self.id, "status": status}
        return item | _names(self.call) | {"arguments": arguments}


class _CustomCall:
    """The model writes the input as a JSON string, so it is given when that is whole."""

    def __init__(self, call: Call) -> None:
        self.id, self.call = new_id("ctc_"), call

    def start(self) -> Iterator[Event]:
        yield from ()

    def add(self, text: str, logprobs: list[Json]) -> Iterator[Event]:
        yield from ()

    def end(self) -> Iterator[Event]:
        yield "custom_tool_call_input.delta", {"delta": self.call.input}
        yield "custom_tool_call_input.done", {"input": self.call.input}

    def fields(self, status: str) -> Json:
        text = "" if status == "in_progress" else self.call.input
        item = {"type": "custom_tool_call", "id": self.id}
        return item | _names(self.call) | {"input": text}


def _names(call: Call) -> Json:
    names = {"call_id": call.id, "name": call.tool.name}
    return names | {"namespace": call.tool.namespace} if call.tool.namespace else names


def _brief(logprobs: list[Json]) -> list[Json]:
    """Events give log-probabilities without the tokens' bytes."""

    def pair(entry: Json) -> Json:
        return {"token": entry["token"], "logprob": entry["logprob"]}

    return [pair(e) | {"top_logprobs": list(map(pair, e["top_logprobs"]))} for e in logprobs]

"""Checks replies against the SDK's own types: strictly, and with no field that they lack."""

import json
from itertools import groupby

from openai.types import Completion, Decision, ErrorObject, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

OUR_FIELDS = {"closed_early", "confidence", "fields", "reasoning_content"}
BODIES = {
    "/v1/chat/completions": ChatCompletion,
    "/v1/completions": Completion,
    "/v1/responses": Response,
    "/v1/decisions": Decision,
}
RESPONSE_EVENT = TypeAdapter(ResponseStreamEvent)


def check_reply(path, status, content_type, text):
    if status != 200:
        assert content_type == "application/json"
        check_error(json.loads(text))
    elif content_type.startswith("text/event-stream"):
        (check_response_events if path == "/v1/responses" else check_chunks)(path, text)
    elif path in BODIES:
        strictly(BODIES[path], json.loads(text))
    elif path.startswith("/v1/models"):
        body = json.loads(text)
        for card in body.get("data", [body]):
            strictly(Model, card)


def events_in(text):
    """The data of each server-sent event, up to the mark of the end."""
    assert text.isascii()
    assert text.endswith("\n\n")
    events = []
    for block in text.removesuffix("data: [DONE]\n\n").split("\n\n")[:-1]:
        fields = dict(line.split(": ", 1) for line in block.split("\n"))
        events.append(json.loads(fields.pop("data")))
        assert fields == ({"event": events[-1]["type"]} if "type" in events[-1] else {})
    return events


def strictly(kind, data):
    adapter = kind if isinstance(kind, TypeAdapter) else TypeAdapter(kind)
    check_no_strange_fields(adapter.validate_json(json.dumps(data, allow_nan=False), strict=True))


def check_no_strange_fields(value):
    if isinstance(value, BaseModel):
        assert set(value.model_extra or ()) <= OUR_FIELDS, value
        value = list(vars(value).values())
    for item in value if isinstance(value, list) else ():
        check_no_strange_fields(item)


def check_error(body):
    assert body.keys() == {"error"}
    assert body["error"].keys() == {"message", "type", "param", "code"}
    strictly(ErrorObject, body["error"])


def check_chunks(path, text):
    assert text.endswith("data: [DONE]\n\n")
    chunks = events_in(text)
    if failed := "error" in chunks[-1]:
        check_error(chunks.pop())
    assert len({chunk["id"] for chunk in chunks}) <= 1
    assert all(chunk["choices"] and "usage" not in chunk for chunk in chunks[:-1])

    rows = {}
    for chunk in chunks:
        for choice in chunk["choices"]:
            rows.setdefault(choice["index"], []).append(choice)
        if path == "/v1/chat/completions":
            strictly(ChatCompletionChunk, chunk)
        else:
            # The SDK has one type for this route's body and its chunks, with no null here.
            ended = [c | {"finish_reason": c["finish_reason"] or "stop"} for c in chunk["choices"]]
            strictly(Completion, chunk | {"choices": ended})
    for row in rows.values():
        assert not any(choice["finish_reason"] for choice in row[:-1])
        assert failed or row[-1]["finish_reason"]
    if path == "/v1/chat/completions":
        assert list(rows) == list(range(len(rows)))
        for row in rows.values():
            check_deltas([choice["delta"] for choice in row])


def check_deltas(deltas):
    assert ["role" in delta for delta in deltas] == [True] + [False] * (len(deltas) - 1)
    pieces = [piece for delta in deltas for piece in delta.get("tool_calls", ())]
    for place, (index, call) in enumerate(groupby(pieces, lambda piece: piece["index"])):
        first, *later = call
        assert index == place
        assert first["id"]
        assert first["function"]["name"]
        assert all(piece.keys() == {"index", "function"} for piece in later)
        assert all(piece["function"].keys() == {"arguments"} for piece in later)


def check_response_events(path, text):
    events = events_in(text)
    for number, event in enumerate(events):
        strictly(RESPONSE_EVENT, event)
        assert event["sequence_number"] == number
    first, second, *middle, last = events
    assert (first["type"], second["type"]) == ("response.created", "response.in_progress")
    if last["type"] == "response.failed":
        return
    assert last["type"] == f"response.{last['response']['status']}"
    groups = [(index, list(group)) for index, group in groupby(middle, lambda e: e["output_index"])]
    for (index, group), (place, item) in zip(
        groups, enumerate(last["response"]["output"]), strict=True
    ):
        assert index == place
        check_item_events(group, item)


def check_item_events(events, item):
    name, field = {
        "message": ("output_text", "text"),
        "reasoning": ("reasoning_text", "text"),
        "function_call": ("function_call_arguments", "arguments"),
        "custom_tool_call": ("custom_tool_call_input", "input"),
    }[item["type"]]
    order = [f"{name}.delta", f"{name}.done"]
    if "content" in item:
        order = ["content_part.added", *order, "content_part.done"]
    kinds = [kind for kind, _ in groupby(e["type"].removeprefix("response.") for e in events)]
    deltas = [event["delta"] for event in events if "delta" in event]
    assert kinds == [
        "output_item.added",
        *(kind for kind in order if deltas or not kind.endswith("delta")),
        "output_item.done",
    ]
    assert events[-1]["item"] == item
    assert all(event["item_id"] == item["id"] for event in events[1:-1])
    [done] = [event for event in events if event["type"] == f"response.{name}.done"]
    assert "".join(deltas) == done[field] == item.get("content", [item])[0][field]

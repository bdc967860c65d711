"""Normalizes chat messages, however a user or an OpenAI client wrote them.

Afterwards each tool call has an id and its arguments as a dict, reasoning is under
`reasoning_content`, and each tool result is text with the id of its call.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from formcast.errors import OptionError
from formcast.ir import Reader
from formcast.replies.frames import FramedReader
from formcast.replies.reasoning import ReasoningReader
from formcast.tools import ToolCall

Message: TypeAlias = Mapping[str, Any]
Tools: TypeAlias = list[dict[str, Any]] | None

REASONING = "reasoning_content"
REASONING_KEYS = (REASONING, "thinking", "reasoning", "tool_plan")
"""Where clients put an assistant's reasoning, and where templates look for it."""

_CALL = '{"function": {"name": ..., "arguments": {...}}}'


def normalized(messages: Sequence[Message]) -> list[Message]:
    found: list[Message] = []
    unanswered: list[Message] = []
    for place, message in enumerate(messages):
        match message["role"]:
            case "developer":
                message = {**message, "role": "system"}
            case "assistant":
                message = _reply(message, f"messages[{place}]")
                unanswered = list(message.get("tool_calls", ()))
            case "tool":
                message = _result(message, unanswered, f"messages[{place}]")
        found.append(message)
    return found


def reply_message(reader: Reader, text: str) -> dict[str, Any]:
    """An output as OpenAI's assistant message, ready to be sent back as history."""
    if not isinstance(reader, FramedReader | ReasoningReader):
        return {"role": "assistant", "content": text}
    whole = reader.stream().feed(text, last=True)
    message: dict[str, Any] = {"role": "assistant", "content": whole.content}
    if whole.reasoning:
        message[REASONING] = whole.reasoning
    calls = [
        call_entry(short_id(call.index, text), call.name or "", call.arguments)
        for call in whole.calls
        if _is_json(call.arguments)  # An output that was cut short may end within a call.
    ]
    if calls:
        message["tool_calls"] = calls
    return message


def joined_reply(first: Message, second: Message) -> Message:
    """Joins two assistant's messages, for a turn that was generated in two parts."""
    reply = with_text(first, after=second["content"])
    for key in (REASONING, "tool_calls"):
        if key in second:
            reply[key] = reply[key] + second[key] if reply.get(key) else second[key]
    return reply


def call_entry(id: str, name: str, arguments: Any) -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def short_id(*parts: object) -> str:
    """An id of nine letters and digits, the only form that Mistral's templates accept."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:9]


def text_of(content: Any) -> str:
    """The text in a message's content, which may be a list of parts."""
    if isinstance(content, list | tuple):
        return "\n".join(part["text"] for part in content if is_text_part(part))
    return "" if content is None else str(content)


def with_text(message: Message, before: str = "", after: str = "") -> dict[str, Any]:
    """`message` with more text around its content. Images keep their places."""
    content = message.get("content")
    if not is_text(content):
        first, last = ([{"type": "text", "text": text}] if text else [] for text in (before, after))
        return {**message, "content": [*first, *message["content"], *last]}
    return {**message, "content": before + text_of(content) + after}


def is_text(content: Any) -> bool:
    """Whether a message's content has nothing but text, and so no image."""
    return not isinstance(content, list | tuple) or all(map(is_text_part, content))


def is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


def _reply(message: Message, place: str) -> Message:
    # Templates test whether a key is defined, so keys whose value is `None` are dropped.
    reply = {key: value for key, value in message.items() if value is not None}
    reply.setdefault("content", "")
    thoughts = [reply.pop(key) for key in REASONING_KEYS if isinstance(reply.get(key), str)]
    if any(thoughts):
        reply[REASONING] = next(filter(None, thoughts))
    if calls := reply.pop("tool_calls", None):
        if not isinstance(calls, list | tuple):
            raise OptionError(f"{place}.tool_calls is not a list: give a list of {_CALL}")
        reply["tool_calls"] = [
            _call(call, index, f"{place}.tool_calls[{index}]") for index, call in enumerate(calls)
        ]
    return reply


def _call(call: object, index: int, place: str) -> Message:
    if isinstance(call, ToolCall):
        call = {"id": call.id, "name": call.name, "arguments": call.arguments}
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise OptionError(f"{place} is not a tool call: give a ToolCall, or {_CALL}")
    assert isinstance(call, Mapping)
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments if isinstance(arguments, str) else _json(arguments, place))
    except (RecursionError, ValueError) as error:
        raise OptionError(
            f"the arguments of {place} are not JSON ({error}): correct them"
        ) from None
    if not isinstance(arguments, dict):
        raise OptionError(f"the arguments of {place} are not a JSON object: give them by name")
    name = function["name"]
    return call_entry(str(call.get("id") or short_id(index, name, arguments)), name, arguments)


def _result(message: Message, unanswered: list[Message], place: str) -> Message:
    """Pairs a result with a call in `unanswered`, and removes that: by id, name or else order."""
    result, content = dict(message), message.get("content")
    if not isinstance(content, str) and not _is_parts(content):
        result["content"] = _json(content, place)
    named = [call for call in unanswered if call["id"] == message.get("tool_call_id")]
    by_tool = [call for call in unanswered if call["function"]["name"] == message.get("name")]
    if call := next(iter(named or by_tool or unanswered), None):
        unanswered.remove(call)
        result |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
    return result


def _is_parts(content: object) -> bool:
    """Whether a result is a list of OpenAI's text parts and images, and not data of its own."""
    parts = content if isinstance(content, list | tuple) else ()
    return bool(parts) and all(
        part == {"type": "image"} or (is_text_part(part) and part.get("type") == "text")
        for part in parts
    )


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (RecursionError, ValueError):
        return False
    return True


def _json(value: Any, place: str) -> str:
    from pydantic_core import to_jsonable_python

    try:
        return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
    except (RecursionError, ValueError) as error:
        raise OptionError(f"{place} cannot be written as JSON ({error}): give text") from None

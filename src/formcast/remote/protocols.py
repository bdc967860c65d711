"""Requests and replies as they go over the wire.

The rest of the package writes requests in OpenAI's form, which nearly all servers take. Ollama's
copy of that route drops the start of a long chat without a word, and only its own `/api/chat` can
be told not to. So requests for Ollama are translated.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from formcast.api.completion import TokenRecord
from formcast.chat.messages import text_of
from formcast.engine.request import Usage
from formcast.errors import OptionError
from formcast.remote.connection import Json

UNKNOWN_TOKEN = -1
"""The `id` of a token whose server does not tell it."""


@dataclass(slots=True)
class RawCall:
    """A tool call as the server gave it, not yet checked."""

    name: str = ""
    arguments: str = ""
    id: str | None = None


@dataclass(slots=True)
class ServerReply:
    """A server's reply, or as much of it as has been streamed."""

    content: str = ""
    reasoning: str = ""
    refusal: str = ""
    calls: dict[int, RawCall] = field(default_factory=dict)
    tokens: list[TokenRecord] = field(default_factory=list)
    finish_reason: str | None = None
    """The server's own word, in lower case. `None` until the reply has ended."""
    usage: Usage = field(default_factory=Usage)


class WireFormat(NamedTuple):
    url: Callable[[str], str]
    """Where chats go, given the base URL."""
    encode: Callable[[Json], Json]
    decode: Callable[[Any, ServerReply], None]
    """Adds a whole response, or one piece of a stream, to the reply."""


def _decode_openai(document: Any, reply: ServerReply) -> None:
    if usage := document.get("usage"):
        cached = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
        read, written = (int(usage.get(it) or 0) for it in ("prompt_tokens", "completion_tokens"))
        # Some servers leave the cached tokens out of the prompt's count.
        reply.usage = Usage(read + cached if cached > read else read, cached, written)
    for choice in (document.get("choices") or ())[:1]:
        is_whole = "message" in choice and "delta" not in choice
        message = choice["message"] if is_whole else choice.get("delta") or {}
        reply.content += text_of(message.get("content"))
        reply.reasoning += message.get("reasoning_content") or message.get("reasoning") or ""
        reply.refusal += message.get("refusal") or ""
        for place, call in enumerate(message.get("tool_calls") or ()):
            _add_call(reply, place if is_whole else call.get("index", place), call)
        reply.tokens += _records((choice.get("logprobs") or {}).get("content"))
        ending = choice.get("finish_reason") or ("stop" if is_whole else None)
        reply.finish_reason = ending.lower() if ending else reply.finish_reason


def _decode_ollama(document: Any, reply: ServerReply) -> None:
    message = document.get("message") or {}
    reply.content += message.get("content") or ""
    reply.reasoning += message.get("thinking") or ""
    for call in message.get("tool_calls") or ():
        _add_call(reply, len(reply.calls), call)
    reply.tokens += _records(document.get("logprobs"))
    if document.get("done"):
        reply.finish_reason = document.get("done_reason") or "stop"
        reply.usage = Usage(document.get("prompt_eval_count", 0), 0, document.get("eval_count", 0))


def _add_call(reply: ServerReply, index: int, piece: Json) -> None:
    call, function = reply.calls.setdefault(index, RawCall()), piece.get("function") or {}
    arguments = function.get("arguments") or ""
    call.name = str(function.get("name") or call.name)
    call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
    call.id = piece.get("id") or call.id


def _records(entries: Iterable[Json] | None) -> list[TokenRecord]:
    return [
        TokenRecord(
            entry.get("id", UNKNOWN_TOKEN),
            bytes(entry.get("bytes") or entry["token"].encode(errors="replace")),
            float("-inf" if entry["logprob"] is None else entry["logprob"]),
            tuple(_records(entry.get("top_logprobs"))),
        )
        for entry in entries or ()
    ]


_OLLAMA_FIELDS = ("model", "tools", "logprobs", "top_logprobs")
_OLLAMA_OPTIONS = {"max_tokens": "num_predict"} | {
    name: name
    for name in (
        "temperature", "top_p", "top_k", "min_p", "seed", "stop",
        "repeat_penalty", "presence_penalty", "frequency_penalty",
    )
}  # fmt: skip


def _encode_ollama(request: Json) -> Json:
    body = {name: request[name] for name in _OLLAMA_FIELDS if name in request}
    match request.get("response_format"):
        case {"json_schema": {"schema": schema}}:
            body["format"] = schema
        case {"type": "json_object"}:
            body["format"] = "json"
    for name, value in request.get("chat_template_kwargs", {}).items():
        if name != "enable_thinking":
            raise OptionError(f"Ollama takes no template variable but enable_thinking: omit {name}")
        body["think"] = value
    return body | {
        "messages": [_ollama_message(message) for message in request["messages"]],
        "options": {its: request[ours] for ours, its in _OLLAMA_OPTIONS.items() if ours in request},
        "stream": request.get("stream", False),
        # Otherwise Ollama cuts the prompt to fit, and forgets its start as the reply grows.
        "truncate": False,
        "shift": False,
    }


def _ollama_message(message: Json) -> Json:
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    functions = [call["function"] for call in message.get("tool_calls", ())]
    extras = {
        "images": [it["image_url"]["url"].partition(",")[2] for it in parts if "image_url" in it],
        "tool_calls": [
            {"function": it | {"arguments": json.loads(it["arguments"])}} for it in functions
        ],
        "tool_call_id": message.get("tool_call_id"),
    }
    plain = {"role": message["role"], "content": text_of(content)}
    return plain | {name: value for name, value in extras.items() if value}


def ollama_url(base_url: str, route: str = "chat") -> str:
    return f"{base_url.removesuffix('/v1')}/api/{route}"


OPENAI = WireFormat("{}/chat/completions".format, dict, _decode_openai)
OLLAMA = WireFormat(ollama_url, _encode_ollama, _decode_ollama)

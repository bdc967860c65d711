"""Conversations as requests spell them, and as the messages that a chat template takes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import from_json

from formcast.chat.images import ImageLimits, with_images_read
from formcast.chat.messages import call_entry, is_text, text_of
from formcast.models import Message
from formcast.server import limits
from formcast.server.bodies.base import Fields, Tagged
from formcast.server.bodies.tools import ToolSpecs
from formcast.server.constraints import Tool
from formcast.server.errors import ApiError

Role = Literal["system", "developer", "user", "assistant", "tool"]

_IMAGE_LIMITS = ImageLimits(paths=False, count=limits.MAX_IMAGES, pixels=limits.MAX_PIXELS)


class Part(Tagged):
    """A text or an image."""

    type: Literal[
        "text", "input_text", "output_text", "reasoning_text", "refusal", "input_json",
        "image_url", "input_image",
    ]  # fmt: skip
    text: str | None = None
    refusal: str | None = None
    data: dict[str, Any] | list[Any] | None = None
    url: str | None = None
    image_url: str | None = None

    @property
    def is_image(self) -> bool:
        return self.type in ("image_url", "input_image")

    @property
    def value(self) -> str | None:
        """The text, or the image's URL."""
        if self.is_image:
            return self.url or self.image_url
        if self.data is not None:
            return json.dumps(self.data, ensure_ascii=False)
        return self.text if self.refusal is None else self.refusal

    @model_validator(mode="after")
    def _is_inline(self) -> Self:
        if self.is_image and not (self.value or "").startswith("data:"):
            raise ValueError(
                "this server fetches no URL and reads no file: "
                "send the image itself, as data:image/png;base64,..."
            )
        if self.value is None:
            raise ValueError(f"this part of type {self.type} is empty: give its text")
        return self

    def for_template(self) -> dict[str, Any]:
        if self.is_image:
            return {"type": "image_url", "image_url": {"url": self.value}}
        return {"type": "text", "text": self.value}


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


Content = Annotated[list[Part], Field(max_length=limits.MAX_MESSAGES), BeforeValidator(_as_parts)]


def content_of(parts: Sequence[Part]) -> str | list[dict[str, Any]]:
    """A string unless there is an image, since many templates take nothing else."""
    content = [part.for_template() for part in parts]
    return text_of(content) if is_text(content) else content


def past_call(call_id: str, name: str, arguments: str, custom_input: str | None) -> dict[str, Any]:
    """A call for a message's `tool_calls`. A custom tool is a function of one `input`."""
    if custom_input is not None:
        return call_entry(call_id, name, json.dumps({"input": custom_input}, ensure_ascii=False))
    with suppress(ValueError):
        # Agents send a cut call back with an error as its result. Only finished arguments are kept.
        if not arguments.rstrip().endswith("}"):
            arguments = json.dumps(from_json(arguments, allow_partial=True), ensure_ascii=False)
    return call_entry(call_id, name, arguments)


class ChatCall(Tagged):
    type: Literal["function", "custom"] = "function"
    id: str
    name: str
    arguments: str = "{}"
    input: str | None = None


class ChatMessage(Fields):
    """A message of `/v1/chat/completions`."""

    role: Role
    content: Content = Field([])
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ChatCall] = Field([], max_length=limits.MAX_MESSAGES)
    tool_call_id: str | None = None
    # These would be lost from the conversation if they were passed over.
    audio: None = None
    images: None = None
    function_call: None = None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"a message of the role {self.role} needs content")
        return self

    def for_template(self) -> dict[str, Any]:
        calls = [past_call(c.id, c.name, c.arguments, c.input) for c in self.tool_calls]
        others = self.model_dump(include={"name", "reasoning_content", "tool_call_id"})
        others["tool_calls"] = calls
        return _message(self.role, self.content) | {k: v for k, v in others.items() if v}


_NEEDED = {
    "message": {"role", "content"},
    "item_reference": {"id"},
    "function_call": {"call_id", "name"},
    "custom_tool_call": {"call_id", "name"},
    "function_call_output": {"call_id", "output"},
    "custom_tool_call_output": {"call_id", "output"},
}


class InputItem(Fields):
    """An item of the `input` of `/v1/responses` or `/v1/decisions`."""

    type: Literal[
        "message", "reasoning", "item_reference", "additional_tools", "web_search_call",
        "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output",
    ] = "message"  # fmt: skip
    id: str = ""
    role: Role | None = None
    content: Content = Field([])
    call_id: str = ""
    name: str = ""
    namespace: str | None = None
    arguments: str = "{}"
    input: str | None = None
    output: Content = Field([])
    tools: ToolSpecs = Field([])

    @classmethod
    def _fields_of(cls, data: dict[str, Any]) -> dict[str, Any]:
        is_bare_id = [key for key, value in data.items() if value is not None] == ["id"]
        return data | {"type": "item_reference"} if is_bare_id else data

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if missing := _NEEDED.get(self.type, set()) - self.model_fields_set:
            raise ValueError(f"an item of type {self.type} needs {' and '.join(sorted(missing))}")
        return self


def _as_items(items: Any) -> Any:
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


_SOME = Field(min_length=1, max_length=limits.MAX_MESSAGES)
ChatMessages = Annotated[list[ChatMessage], _SOME]
InputItems = Annotated[list[InputItem], _SOME, BeforeValidator(_as_items)]


def messages_of(items: Sequence[InputItem]) -> list[Message]:
    """Items as messages. Reasoning, text and calls that follow each other are one turn."""
    if all(item.type in ("reasoning", "additional_tools", "web_search_call") for item in items):
        raise ApiError("there is no message: give at least one", "input")
    messages: list[dict[str, Any]] = []

    def turn() -> dict[str, Any]:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        return messages[-1]

    for item in items:
        match item.type:
            case "message" if item.role == "assistant" and not turn()["content"]:
                turn()["content"] = content_of(item.content)
            case "message":
                messages.append(_message(item.role or "user", item.content))
            case "reasoning" if item.content:
                turn()["reasoning_content"] = content_of(item.content)
            case "function_call" | "custom_tool_call":
                name = Tool.qualified(item.name, item.namespace)
                call = past_call(item.call_id, name, item.arguments, item.input)
                turn().setdefault("tool_calls", []).append(call)
            case "function_call_output" | "custom_tool_call_output":
                messages.append(_message("tool", item.output) | {"tool_call_id": item.call_id})
    return list(messages)


def with_images(messages: list[Message]) -> list[Message]:
    """With their images decoded and held to the limits. It may take a while."""
    return with_images_read(messages, _IMAGE_LIMITS)


def with_instruction(messages: list[Message], instruction: str) -> list[Message]:
    """With `instruction` after the leading system messages, to which the library joins it.

    The user's own message is left alone, since it is the text that quotes are taken from.
    """
    if not instruction:
        return messages
    leading = list(takewhile(lambda message: message["role"] == "system", messages))
    return [*leading, {"role": "system", "content": instruction}, *messages[len(leading) :]]


def _message(role: Role, parts: Sequence[Part]) -> dict[str, Any]:
    return {"role": "system" if role == "developer" else role, "content": content_of(parts)}

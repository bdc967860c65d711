"""`Conversation`: messages with their tools and their format, and the prompt that they make.

A chat that grows would cost more at each turn, if all of it were rendered and tokenized again. So
new messages are rendered after a *window*: the chat's first messages and its last few.

    known tokens    system user1 reply1 ... reply98 user99 reply99 user100
    window          system user1            reply98 user99 reply99 user100
    window, grown   system user1            reply98 user99 reply99 user100 reply100 user101

Whatever the new messages change in the window's tokens is changed in the known ones. That is done
only if the window's last messages come out just as they stand in the known tokens, if its first
stay as they are, and if it holds every kind of message that is added. So a template that numbers
its turns, or moves the system message, gets the whole chat.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from formcast.chat.encoder import ChatTemplate, OpaqueTemplate, escaped_messages
from formcast.chat.formats import ChatFormat
from formcast.chat.history import fitted
from formcast.chat.images import Image, take_images
from formcast.chat.messages import Message, Tools, normalized, text_of
from formcast.errors import ModelError, OptionError
from formcast.masks.sequences import common_length
from formcast.tools.styles import NamedStyle

_RESERVED = ("messages", "tools", "add_generation_prompt", "self")
_MIN_WINDOW, _MAX_WINDOW = 4, 64
"""How many of a chat's last messages a window holds."""


class FormatCache:
    """A tokenizer's formats: one for each set of `chat_template_kwargs`, kept for a while."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._opaque = OpaqueTemplate(tokenizer)
        self._formats = cached(
            LRUCache(16), key=lambda template, variables: (template, repr(variables)), lock=Lock()
        )(_new_format)

    def get(self, variables: Mapping[str, Any] | None = None) -> ChatFormat:
        # Asked of the class, since a wrapper that forwards attributes may have its own encode_chat.
        is_ours = hasattr(type(self._tokenizer), "chat_encoder")
        template: ChatTemplate = (is_ours and self._tokenizer.chat_encoder) or self._opaque
        return self._formats(template, dict(variables or {}))


def _new_format(template: ChatTemplate, variables: dict[str, Any]) -> ChatFormat:
    if reserved := [name for name in _RESERVED if name in variables]:
        raise OptionError(f"chat_template_kwargs holds {reserved[0]!r}: leave it out")
    return ChatFormat(template, template.escaped(variables))


@dataclass(frozen=True, slots=True)
class Conversation:
    format: ChatFormat
    messages: tuple[Message, ...] = ()
    """With a bare part in the place of each of `images`."""
    images: tuple[Image, ...] = ()
    tools: Tools = None
    style: NamedStyle | None = None
    """The style that the tools were asked for in, unless it is the model's own."""

    @property
    def begun(self) -> str | None:
        """The text of the last message, if it is the assistant's and so is to be continued."""
        last = self.messages[-1]
        is_open = last["role"] == "assistant" and not last.get("tool_calls")
        return text_of(last.get("content")) if is_open else None

    def extended(self, messages: Sequence[Message]) -> Conversation:
        bare, images = take_images(messages)
        return replace(self, messages=(*self.messages, *bare), images=(*self.images, *images))

    def tokens(self) -> list[int]:
        """The prompt, with one placeholder for each image."""
        template = self.format.template
        messages = escaped_messages(template, normalized(self.messages))
        tools = template.escaped(self.tools, markup=True)
        messages, tools = fitted(messages, tools, self.format, self.style)
        return template.encode(messages, tools, self.format.variables, self.begun is not None)

    def tokens_after(self, earlier: Conversation, tokens: list[int]) -> list[int]:
        """`self.tokens()`, given those of `earlier`, which this is with more messages."""
        try:
            return self._spliced(earlier, tokens) or self.tokens()
        except (ModelError, OptionError):
            # The error is to name a message by its place in the whole chat.
            return self.tokens()

    def _spliced(self, earlier: Conversation, tokens: list[int]) -> list[int] | None:
        old, new = earlier.messages, self.messages[len(earlier.messages) :]
        window = _window(old, new, self.format)
        if window is None or earlier.begun is not None:
            return None
        head, tail = window
        opening, before, after = (
            replace(self, messages=messages).tokens()
            for messages in (head, (*head, *tail), (*head, *tail, *new))
        )
        start, change = common_length(opening, before), common_length(before, after)
        if change <= start or tokens[start - len(before) :] != before[start:]:
            return None
        return tokens[: len(tokens) - len(before) + change] + after[change:]


def _window(
    old: tuple[Message, ...], new: Sequence[Message], format: ChatFormat
) -> tuple[tuple[Message, ...], tuple[Message, ...]] | None:
    """The chat's messages up to the user's first, and its last ones from some reply on."""
    message_horizon = format.template.message_horizon
    numbers = [value for value in format.variables.values() if type(value) is int]
    if message_horizon is None or numbers:
        return None
    size = next((place + 1 for place, message in enumerate(old) if message["role"] == "user"), 0)
    missing = set(map(_kind, new))
    for start in range(len(old) - 1, max(size, len(old) - _MAX_WINDOW), -1):
        missing.discard(_kind(old[start]))
        is_enough = not missing and len(old) - start >= max(message_horizon, _MIN_WINDOW)
        # An even number is left out, for the templates that tell odd places from even.
        if size and is_enough and old[start]["role"] == "assistant" and (start - size) % 2 == 0:
            return old[:size], old[start:]
    return None


def _kind(message: Message) -> tuple[object, ...]:
    """What a template may go by in writing a message."""
    content = message.get("content")
    parts = content if isinstance(content, list | tuple) else ()
    types = frozenset(str(part.get("type")) for part in parts if isinstance(part, Mapping))
    return message["role"], types, frozenset(key for key, value in message.items() if value)

"""`Conversation`: messages with their tools and their format, and the prompt that they make.

Rendering and tokenizing the whole chat at every turn would get slower as it grows. So new messages
are rendered after a *window*: the chat's first messages and its last few.

    known tokens    system user1 reply1 ... reply98 user99 reply99 user100
    window          system user1            reply98 user99 reply99 user100
    window, grown   system user1            reply98 user99 reply99 user100 reply100 user101

The change that the new messages make to the window's tokens is then applied to the known tokens.
That is safe only if the window's last messages render exactly as in the known tokens, its first
messages stay unchanged, and it holds every kind of message being added. Otherwise, as with a
template that numbers its turns or moves the system message, the whole chat is rendered.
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
    """A tokenizer's `ChatFormat` for each recently used set of `chat_template_kwargs`."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._opaque = OpaqueTemplate(tokenizer)
        self._formats = cached(
            LRUCache(16), key=lambda template, variables: (template, repr(variables)), lock=Lock()
        )(_new_format)

    def get(self, variables: Mapping[str, Any] | None = None) -> ChatFormat:
        # Check the class: a wrapper may forward `chat_encoder` and yet override `encode_chat`.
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
    """Each image is replaced by `{"type": "image"}`, and kept in `images`."""
    images: tuple[Image, ...] = ()
    tools: Tools = None
    style: NamedStyle | None = None
    """The style that the user named for the tools, or `None` for the model's own."""

    @property
    def begun(self) -> str | None:
        """If the chat ends with an assistant's message, the text that the model is to continue."""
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
        """`self.tokens()`, computed from the `tokens` of an `earlier` state of this chat."""
        try:
            return self._spliced(earlier, tokens) or self.tokens()
        except (ModelError, OptionError):
            # Fail on the whole chat, so that the error has the message's real index.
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
    """The messages up to the first user's, and the last few from a reply on; `None` if unsafe."""
    message_horizon = format.template.message_horizon
    numbers = [value for value in format.variables.values() if type(value) is int]
    if message_horizon is None or numbers:
        return None
    size = next((place + 1 for place, message in enumerate(old) if message["role"] == "user"), 0)
    missing = set(map(_kind, new))
    for start in range(len(old) - 1, max(size, len(old) - _MAX_WINDOW), -1):
        missing.discard(_kind(old[start]))
        is_enough = not missing and len(old) - start >= max(message_horizon, _MIN_WINDOW)
        # Skip an even number of messages, since some templates check that roles alternate.
        if size and is_enough and old[start]["role"] == "assistant" and (start - size) % 2 == 0:
            return old[:size], old[start:]
    return None


def _kind(message: Message) -> tuple[object, ...]:
    """The features of a message that a template may branch on: role, part types and keys."""
    content = message.get("content")
    parts = content if isinstance(content, list | tuple) else ()
    types = frozenset(str(part.get("type")) for part in parts if isinstance(part, Mapping))
    return message["role"], types, frozenset(key for key, value in message.items() if value)

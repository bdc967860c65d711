"""Prompts as users give them: a text, a list of messages, or a batch of either."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Self, TypeAlias

from formcast.backends.protocol import Message
from formcast.errors import OptionError

Prompt: TypeAlias = str | Sequence[Message]
Prompts: TypeAlias = Prompt | Iterable[Prompt]

_SHAPES = 'a str or a list of {"role": ..., "content": ...} messages'


class TokenizedText(str):
    """A raw prompt whose tokens are given, so that the model reads exactly those."""

    tokens: tuple[int, ...]

    def __new__(cls, text: str, tokens: Iterable[int]) -> Self:
        self = super().__new__(cls, text)
        self.tokens = tuple(tokens)
        return self


def quotable_text(prompt: Prompt) -> str | None:
    """The text that quotes are taken from: a raw prompt, or the last user message."""
    if isinstance(prompt, str):
        return prompt
    content = next((m.get("content") for m in reversed(prompt) if m["role"] == "user"), None)
    if isinstance(content, list | tuple):
        texts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
        return "\n".join(text for text in texts if isinstance(text, str)) or None
    return content if isinstance(content, str) else None


def split_batch(prompts: Prompts) -> tuple[list[Prompt], bool]:
    """The prompts in `prompts`, and whether they were given as a batch."""
    if isinstance(prompts, str):
        return [prompts], False
    # A tensor or an array of no dimensions only claims to be iterable.
    scalar = getattr(prompts, "ndim", None) == 0
    if scalar or not isinstance(prompts, Iterable) or isinstance(prompts, Mapping | Set | bytes):
        raise OptionError(
            f"the prompt is {_kind(prompts)}: give {_SHAPES}, or a list of such prompts"
        )
    items = list(prompts)
    if items and isinstance(items[0], Mapping):
        return [checked_prompt(items)], False
    return [checked_prompt(item, f"prompt {place}") for place, item in enumerate(items)], True


def checked_prompt(prompt: object, name: str = "the prompt") -> Prompt:
    if isinstance(prompt, str):
        return prompt
    if not isinstance(prompt, list | tuple) or not prompt:
        raise OptionError(f"{name} is {_kind(prompt)}: give {_SHAPES}")
    for place, message in enumerate(prompt):
        if not isinstance(message, Mapping) or "role" not in message:
            raise OptionError(
                f'item {place} of {name} is {_kind(message)} with no "role": give {_SHAPES}'
            )
    return list(prompt)


def _kind(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, list) and not value:
        return "an empty list"
    return f"of type {type(value).__name__}"

"""Prompts as users give them, and as the tokens that an output follows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

from formcast.backends.protocol import Backend, Message
from formcast.chat.text import known
from formcast.errors import ModelError, OptionError

Prompt: TypeAlias = str | Sequence[Message]
Prompts: TypeAlias = Prompt | Iterable[Prompt]

_SHAPES = 'a str or a list of {"role": ..., "content": ...} messages'


@dataclass(frozen=True, slots=True)
class Context:
    """What the model has read when an output begins."""

    tokens: list[int]
    source: tuple[int, ...] | None = None
    """The prompt of an encoder-decoder model; `tokens` are then the decoder's."""
    last: str = ""
    """The last character of the text that the output goes on with; empty if it starts a text."""
    written: bool = True
    """Whether the last token is the user's, and not one that the model chose."""

    def __len__(self) -> int:
        return len(self.tokens if self.source is None else self.source)

    @property
    def wants_space(self) -> bool:
        """Whether a new word would start with a space here."""
        return bool(self.last) and not self.last.isspace()

    def room(self, backend: Backend) -> int:
        """How many tokens the context window leaves for the output."""
        room = backend.context_length - len(self.tokens)
        if room < 1 or len(self) > backend.context_length:
            raise ModelError(
                f"the prompt is {len(self):,} tokens long, which leaves no room in the model's "
                f"context of {backend.context_length:,}\n"
                "Shorten it, or use a model with a longer context"
            )
        return room


def context_of(
    prompt: Prompt, backend: Backend, tools: list[dict[str, Any]] | None = None
) -> Context:
    tokenizer, vocabulary = backend.tokenizer, backend.tokenizer.vocabulary
    if isinstance(prompt, str):
        tokens, last = known(tokenizer.encode_prompt(prompt), vocabulary), prompt[-1:]
        if last == " " and not vocabulary.tokens[tokens[-1]].endswith(b" "):
            # The tokenizer trims the ends of a text, so the model never sees this space.
            last = prompt.rstrip()[-1:]
    else:
        tokens, last = known(tokenizer.encode_chat(prompt, tools), vocabulary), ""
    if backend.decoder_start is None:
        return Context(tokens, last=last)
    return Context(list(backend.decoder_start), source=tuple(tokens))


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

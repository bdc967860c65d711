"""Prompts as users give them, and as the tokens that an output follows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

from formcast.api.loaded_model import LoadedModel
from formcast.backends.protocol import Backend, Media, Message
from formcast.chat.text import known
from formcast.errors import ContextLengthError, OptionError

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
    media: tuple[Media, ...] = ()
    quotable: str | None = None
    """The text that quotes are taken from: a raw prompt, or the last user message."""

    def __len__(self) -> int:
        return len(self.tokens if self.source is None else self.source)

    @property
    def wants_space(self) -> bool:
        """Whether a new word would start with a space here."""
        return bool(self.last) and not self.last.isspace()

    def room(self, model: LoadedModel) -> int:
        """How many tokens the context window leaves for the output."""
        room = model.context_length - len(self.tokens)
        if room >= 1 and len(self) <= model.context_length:
            return room
        if model.context_length < model.backend.context_length:
            limit, fix = f"cache_tokens={model.context_length:,}", "raise cache_tokens"
        else:
            limit = f"the model's context of {model.context_length:,}"
            fix = "use a model with a longer context"
        raise ContextLengthError(
            f"the prompt is {len(self):,} tokens long, which leaves no room in {limit}\n"
            f"Shorten it, or {fix}"
        )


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
        return Context(tokens, last=last, quotable=_quotable(prompt))
    return Context(list(backend.decoder_start), tuple(tokens), quotable=_quotable(prompt))


def _quotable(prompt: Prompt) -> str | None:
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

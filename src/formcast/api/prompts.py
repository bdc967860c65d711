"""Prompts as users give them, and as the tokens that an output follows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias
from weakref import WeakKeyDictionary

from formcast.api.loaded_model import LoadedModel
from formcast.backends.protocol import Media, Message
from formcast.chat import images
from formcast.chat.binding import Place, named_style, place_after, text_before_answer
from formcast.chat.conversation import Conversation, FormatCache
from formcast.chat.formats import ChatFormat
from formcast.chat.text import known
from formcast.errors import ContextLengthError, OptionError
from formcast.ir import Reader

Prompt: TypeAlias = str | Sequence[Message]
Prompts: TypeAlias = Prompt | Iterable[Prompt]

_SHAPES = 'a str or a list of {"role": ..., "content": ...} messages'
_ENDING = 64
"""How many of a prompt's last tokens can show that a block of reasoning is open or closed."""
_FORMATS: WeakKeyDictionary[LoadedModel, FormatCache] = WeakKeyDictionary()


class TokenizedText(str):
    """A raw prompt whose tokens are given, so that the model reads exactly those."""

    tokens: tuple[int, ...]

    def __new__(cls, text: str, tokens: Iterable[int]) -> Self:
        self = super().__new__(cls, text)
        self.tokens = tuple(tokens)
        return self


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
    format: ChatFormat | None = None
    """That of the chat, with its `chat_template_kwargs`."""
    place: Place = Place.TEXT
    chat: Conversation | None = None
    """Set if the output is a whole turn of a chat, which a retry may then add messages to."""

    def __len__(self) -> int:
        return len(self.tokens if self.source is None else self.source)

    @property
    def wants_space(self) -> bool:
        """Whether a new word would start with a space here."""
        return bool(self.last) and not self.last.isspace()

    def ending(self, model: LoadedModel) -> str:
        """The last of the text, with its control tokens spelled out."""
        return model._index.spell(self.tokens[-_ENDING:]).decode(errors="ignore")

    def place_after(self, text: str, model: LoadedModel) -> Place:
        if self.format is None:
            return Place.TEXT
        return place_after(text, self.format, self.place, self.ending(model))

    def at_answer(self, model: LoadedModel) -> Context:
        """This, with any open reasoning closed and any channel chosen: the answer comes next."""
        if self.format is None:
            return self
        text = text_before_answer(self.format, self.place, self.ending(model))
        tokens = self.tokens + model._index.encode_raw(text) if text else self.tokens
        return replace(self, tokens=tokens, place=Place.TEXT)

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


def format_of(model: LoadedModel, variables: Mapping[str, Any] | None = None) -> ChatFormat:
    if model not in _FORMATS:
        _FORMATS[model] = FormatCache(model.backend.tokenizer)
    return _FORMATS[model].get(variables)


def context_of(
    prompt: Prompt,
    model: LoadedModel,
    reader: Reader = Reader(),  # noqa: B008 (frozen)
    variables: Mapping[str, Any] | None = None,
) -> Context:
    """A chat is shown the tools that `reader` has, and its template is given `variables`."""
    if not isinstance(prompt, str):
        chat = Conversation(format_of(model, variables), tools=reader.tools())
        chat = extended(replace(chat, style=named_style(reader)), prompt, model)
        context = chat_context(chat, chat.tokens(), model)
        return replace(context, chat=chat) if chat.begun is None else context
    if isinstance(prompt, TokenizedText):
        given = Context(list(prompt.tokens), last=prompt[-1:], written=False, quotable=str(prompt))
        return _for_model(given, model)
    tokenizer, vocabulary = model.backend.tokenizer, model.backend.tokenizer.vocabulary
    tokens, last = known(tokenizer.encode_prompt(prompt), vocabulary), prompt[-1:]
    if last == " " and not vocabulary.tokens[tokens[-1]].endswith(b" "):
        # The tokenizer trims the ends of a text, so the model never sees this space.
        last = prompt.rstrip()[-1:]
    return _for_model(Context(tokens, last=last, quotable=prompt), model)


def extended(chat: Conversation, messages: Sequence[Message], model: LoadedModel) -> Conversation:
    """Refuses images that the model cannot see, before its template's own error hides the cause."""
    chat = chat.extended(messages)
    if chat.images:
        images.require_vision(model.backend)
    return chat


def chat_context(chat: Conversation, tokens: list[int], model: LoadedModel) -> Context:
    """The context of `chat`, given its `tokens`."""
    tokens, media = images.place(model.backend, tokens, chat.images)
    context = Context(
        tokens,
        media=media,
        quotable=quotable_text(chat.messages),
        format=chat.format,
        place=Place.TURN,
    )
    if (begun := chat.begun) is not None:
        place = place_after(
            begun, chat.format, Place.TURN, context.ending(model).removesuffix(begun)
        )
        context = replace(context, last=begun[-1:], place=place)
    return _for_model(context, model)


def _for_model(context: Context, model: LoadedModel) -> Context:
    """An encoder-decoder model reads the prompt as its source."""
    if (start := model.backend.decoder_start) is None:
        return context
    return Context(list(start), tuple(context.tokens), quotable=context.quotable)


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

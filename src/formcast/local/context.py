"""`Context`: a prompt as the tokens that an output follows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from formcast.api.prompts import Prompt, TokenizedText, quotable_text
from formcast.backends.protocol import Capabilities, Media, Message
from formcast.chat.binding import Place, named_style, place_after, text_before_answer
from formcast.chat.conversation import Conversation
from formcast.chat.formats import ChatFormat
from formcast.chat.text import known
from formcast.errors import ContextLengthError
from formcast.ir import Reader
from formcast.local.loaded_model import LoadedModel

_ENDING = 64
"""How many of a prompt's last tokens can show that a block of reasoning is open or closed."""


@dataclass(frozen=True, slots=True)
class Context:
    """What the model has read when an output begins."""

    tokens: list[int]
    source: tuple[int, ...] | None = None
    """The prompt of an encoder-decoder model; `tokens` are then the decoder's."""
    last_char: str = ""
    """The character just before the output. It is empty if the output starts a text or a turn."""
    user_wrote_last: bool = True
    """Whether the last token is the user's, and not one that the model chose."""
    media: tuple[Media, ...] = ()
    quotable: str | None = None
    """The text that quotes are taken from: a raw prompt, or the last user message."""
    format: ChatFormat | None = None
    """The chat's format, under the call's `chat_template_kwargs`. `None` for a raw prompt."""
    place: Place = Place.TEXT
    chat: Conversation | None = None
    """Set if the output is a whole turn of a chat, which a retry may then add messages to."""

    def __len__(self) -> int:
        return len(self.tokens if self.source is None else self.source)

    @property
    def wants_space(self) -> bool:
        """Whether a new word would start with a space here."""
        return bool(self.last_char) and not self.last_char.isspace()

    def ending(self, model: LoadedModel) -> str:
        """The end of the text, with its control tokens spelled out."""
        return model.token_index.spell(self.tokens[-_ENDING:]).decode(errors="ignore")

    def place_after(self, text: str, model: LoadedModel) -> Place:
        if self.format is None:
            return Place.TEXT
        return place_after(text, self.format, self.place, self.ending(model))

    def at_answer(self, model: LoadedModel) -> Context:
        """This context, taken to where the answer begins: past any reasoning and channel marker."""
        if self.format is None:
            return self
        text = text_before_answer(self.format, self.place, self.ending(model))
        tokens = self.tokens + model.token_index.encode_raw(text) if text else self.tokens
        return replace(self, tokens=tokens, place=Place.TEXT)

    def tokens_left(self, model: LoadedModel) -> int:
        """How many tokens the context window leaves for the output. Raises if it leaves none."""
        left = model.context_length - len(self.tokens)
        if left >= 1 and len(self) <= model.context_length:
            return left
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
    prompt: Prompt,
    model: LoadedModel,
    reader: Reader = Reader(),  # noqa: B008 (frozen)
    variables: Mapping[str, Any] | None = None,
) -> Context:
    """A chat is shown the tools that `reader` has, and its template is given `variables`."""
    if not isinstance(prompt, str):
        chat = Conversation(model.chat_format(variables), tools=reader.tools())
        chat = extended(replace(chat, style=named_style(reader)), prompt, model)
        context = chat_context(chat, chat.tokens(), model)
        return replace(context, chat=chat) if chat.begun is None else context
    if isinstance(prompt, TokenizedText):
        given = Context(
            list(prompt.tokens), last_char=prompt[-1:], user_wrote_last=False, quotable=str(prompt)
        )
        return _for_model(given, model)
    tokenizer, vocabulary = model.backend.tokenizer, model.backend.tokenizer.vocabulary
    tokens, last = known(tokenizer.encode_prompt(prompt), vocabulary), prompt[-1:]
    if last == " " and not vocabulary.tokens[tokens[-1]].endswith(b" "):
        # The tokenizer trims the ends of a text, so the model never sees this space.
        last = prompt.rstrip()[-1:]
    return _for_model(Context(tokens, last_char=last, quotable=prompt), model)


def extended(chat: Conversation, messages: Sequence[Message], model: LoadedModel) -> Conversation:
    """`chat` and then `messages`. Images are checked first: the template's error would be vague."""
    chat = chat.extended(messages)
    if chat.images:
        model.check_vision()
    return chat


def chat_context(chat: Conversation, tokens: list[int], model: LoadedModel) -> Context:
    """The context of `chat`, given its `tokens`."""
    media: Sequence[Media] = ()
    if chat.images and (place_images := Capabilities.of(model.backend).place_images):
        tokens, media = place_images(tokens, chat.images)
    context = Context(
        tokens,
        media=tuple(media),
        quotable=quotable_text(chat.messages),
        format=chat.format,
        place=Place.TURN,
    )
    if (begun := chat.begun) is not None:
        place = place_after(
            begun, chat.format, Place.TURN, context.ending(model).removesuffix(begun)
        )
        context = replace(context, last_char=begun[-1:], place=place)
    return _for_model(context, model)


def _for_model(context: Context, model: LoadedModel) -> Context:
    """An encoder-decoder model reads the prompt as its source."""
    if (start := model.backend.decoder_start) is None:
        return context
    return Context(list(start), tuple(context.tokens), quotable=context.quotable)

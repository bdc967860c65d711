"""The back ends' `Tokenizer`, over the vocabulary and the tokenizer inside a model file."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property

from formcast.chat.encoder import ChatEncoder, no_template_error
from formcast.chat.jinja import Render
from formcast.chat.messages import Message, Tools
from formcast.chat.text import control_splitter, encodable
from formcast.errors import ModelError
from formcast.masks import Vocabulary

# ggml's tokenizers split words with std::regex, which recurses on each character of a match.
_MOST_CHARACTERS = 2048
# Places that no token spans, the surest first: between words, and after one.
_CUTS = (re.compile(r".*[^\W_](?= [^\W\d_])", re.DOTALL), re.compile(r".*\w(?=\W)", re.DOTALL))


class FileTokenizer:
    """Wraps a native tokenizer. It handles control tokens, and input that would crash that one.

    `tokenize` takes plain text as the start of a document, and adds no start token. Raw prompts
    begin with `start_id` if `adds_start`. `template` is the chat template's renderer and source,
    and `markup_ids` are as for `ChatEncoder`. White space after a control token in `trimming_ids`
    is dropped.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        tokenize: Callable[[str], list[int]],
        start_id: int | None,
        adds_start: bool,
        template: tuple[Render, str] | None = None,
        markup_ids: Collection[int] = (),
        trimming_ids: Collection[int] = (),
    ) -> None:
        self.vocabulary = vocabulary
        self._tokenize = tokenize
        self._start_id = start_id
        self._adds_start = adds_start
        self._template = template
        self._markup_ids = markup_ids
        self._trimming_ids = trimming_ids

        tokens = vocabulary.tokens
        special = {*vocabulary.special_ids, *vocabulary.eos_ids}
        self._text_ids = {data: token for token, data in enumerate(tokens) if token not in special}
        self._missing_bytes = {byte for byte in range(256) if bytes([byte]) not in self._text_ids}
        self._split_at_controls = control_splitter(vocabulary)
        self.strips_leading_space = self._spelling(self._encode_start("a")).startswith(b" ")

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    def encode_prompt(self, text: str) -> list[int]:
        tokens = self._encode(text)
        if self._start_id is None:
            if not tokens:
                raise ModelError("the prompt is empty and the model has no start token: give text")
        elif not tokens or (self._adds_start and tokens[0] != self._start_id):
            tokens.insert(0, self._start_id)
        return tokens

    def encode_chat(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        if self.chat_encoder is None:
            raise no_template_error()
        return self.chat_encoder(messages, tools)

    def encode_text(self, text: str) -> list[int]:
        return [token for part in self._parts(text) for token in self._continue(part)]

    @cached_property
    def chat_encoder(self) -> ChatEncoder | None:
        if self._template is None:
            return None
        return ChatEncoder(
            *self._template, self.vocabulary, self._encode, self.encode_text, self._markup_ids
        )

    def _encode(self, text: str) -> list[int]:
        """Text in which the spelling of a control token is that token."""
        tokens = []
        for control, part in self._split_at_controls(encodable(text)):
            if control is not None:
                tokens.append(control)
            trims = control in self._trimming_ids
            tokens += self._encode_start(part.lstrip(" \t\n\r\v\f") if trims else part)
        return tokens

    def _encode_start(self, text: str) -> list[int]:
        parts = self._parts(text)
        tokens = self._tokenize(first) if (first := next(parts, "")) else []
        return tokens + [token for part in parts for token in self._continue(part)]

    def _continue(self, text: str) -> list[int]:
        if not self.strips_leading_space:
            return self._tokenize(text)
        if text.startswith(" ") and len(text) > 1:
            return self._tokenize(text[1:])
        # The tokenizer adds a space in front. Let a dummy character take it, and drop both.
        for anchor in filter(self._can_spell, "\n\x01"):
            head, tokens = self._tokenize(anchor), self._tokenize(anchor + text)
            if tokens[: len(head)] == head:
                return tokens[len(head) :]
        return [token for character in text for token in self._spell(character)]

    def _parts(self, text: str) -> Iterator[str]:
        """`text` in short parts, less the characters that the vocabulary cannot spell."""
        unknown = [char for char in set(encodable(text)) if not self._can_spell(char)]
        text = text.translate(dict.fromkeys(map(ord, unknown)))
        start = 0
        while start < len(text):
            end = start + _MOST_CHARACTERS
            if end < len(text):
                cuts = (cut.match(text, start, end) for cut in _CUTS)
                end = next((found.end() for found in cuts if found), end)
            yield text[start:end]
            start = end

    def _can_spell(self, character: str) -> bool:
        data = character.encode()
        return data in self._text_ids or self._missing_bytes.isdisjoint(data)

    def _spell(self, character: str) -> list[int]:
        data = character.encode()
        if data in self._text_ids:
            return [self._text_ids[data]]
        return [self._text_ids[bytes([byte])] for byte in data]

    def _spelling(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.vocabulary.tokens[token] for token in tokens)

"""`Encoder`: reads a text once, for all of a task's slots.

    A receipt from a shop.          the opening, which the prefix cache keeps
    Text: Corner Shop ...           the text: a vector for each token, in which spans are found
    Label:                          a question for each slot with labels: a vector at its end

A long text is read in overlapping parts. Each token takes its vector from the first part that has
it, so all that comes after this file sees one whole text.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np

from formcast.api.options import Options
from formcast.api.progress import tracked
from formcast.syntax.words import word_spans
from formcast.tasks.encoding.projection import Projection, normalized
from formcast.tasks.language_model import LanguageModel, TokenStates
from formcast.tasks.learning.arrays import Array
from formcast.tasks.prompts.prompter import Prompter, Shot
from formcast.tasks.schema.description import paragraph
from formcast.tasks.texts.documents import Document
from formcast.tasks.texts.parts import Part, split

_DEPTHS = (0.2, 0.4, 0.6, 0.8)
"""The layers that are read. The last fifth of a model mostly predicts the next token."""
_QUESTION_LAYERS = 2  # A question's vector is made of this many of the deepest of those.
_WHOLE_TOKENS, _PART_TOKENS = 1536, 1024  # The longest text that is read whole; a part's size.
_SAMPLE_TOKENS = 8192  # How many tokens the projection is fitted to.


@dataclass(frozen=True, eq=False)
class Encoding:
    text: str
    tokens: Array
    """A vector for each token, in 16 bits. They are empty if the model gives no hidden states."""
    token_ends: Array
    """Where each token ends in the text. The last token is a line break after the text."""
    questions: Array
    """A vector for each question."""

    @classmethod
    def without_states(cls, text: str, questions: int = 0) -> Encoding:
        ends = np.array([*(end for _, end in word_spans(text)), len(text) + 1])
        return cls(text, np.zeros((len(ends), 0), np.float16), ends, np.zeros((questions, 0)))

    @property
    def text_tokens(self) -> Array:
        """`tokens` without the closing line break, unless that is the only token."""
        return self.tokens[: max(len(self.tokens) - 1, 1)].astype(np.float32)


class Encoder:
    def __init__(
        self,
        model: LanguageModel,
        header: str = "",
        demonstrations: Sequence[Shot] = (),
        questions: Sequence[str] = (),
        *,
        with_last_layer: bool = False,
    ) -> None:
        """The last layer adds a little to a question's vector, and a quarter to the time."""
        self._model, self._header, self._demonstrations = model, header, demonstrations
        self._questions = questions
        self._depths = (*_DEPTHS, 1.0) if with_last_layer else _DEPTHS
        self._question_layers = _QUESTION_LAYERS + with_last_layer

    def fit_encode(
        self, texts: Sequence[str], options: Options
    ) -> tuple[Projection | None, list[Encoding]]:
        """Fits a projection to the first of the texts, and encodes all of them with it."""
        if self._model.state_reader is None or not texts:
            return None, [*self.encode(texts, None, options)]
        parts = [self._parts(text) for text in texts]
        states, sample = self._states(parts, options), list[TokenStates]()
        while sum(len(s.text) for s in sample) < _SAMPLE_TOKENS and (read := next(states, None)):
            sample.append(read)
        projection = Projection.fit(np.concatenate([read.text for read in sample]))
        encodings = self._encodings(texts, parts, chain(sample, states), projection)
        return projection, [*tracked(encodings, len(texts), "Reading the examples", options)]

    def encode(
        self, texts: Sequence[str], projection: Projection | None, options: Options
    ) -> Iterator[Encoding]:
        if projection is None:
            return (Encoding.without_states(text, len(self._questions)) for text in texts)
        parts = [self._parts(text) for text in texts]
        return self._encodings(texts, parts, self._states(parts, options), projection)

    def prompts(self, text: str) -> list[str]:
        questions = paragraph(*self._questions)
        return [f"{self._opening} {part.document.text}\n{questions}" for part in self._parts(text)]

    @cached_property
    def _opening(self) -> str:
        """The prompt before a text. It takes at most half of the context, if it can."""
        reserve = self._model.context_length // 2
        prompter = Prompter(self._model, self._header, self._demonstrations, reserve=reserve)
        return str(prompter.prompt(Document(""))).rstrip()

    @cached_property
    def _max_text_tokens(self) -> int:
        frame = f"{self._opening} \n{paragraph(*self._questions)}"
        slack = 8 + len(self._questions)
        return self._model.context_length - self._model.prompt_length(frame) - slack

    def _parts(self, text: str) -> list[Part]:
        limit = self._max_text_tokens
        whole, size = min(limit, _WHOLE_TOKENS), min(limit, _PART_TOKENS)
        return split(Document(text), self._model.count_tokens, whole=whole, size=size)

    def _states(self, parts: Sequence[list[Part]], options: Options) -> Iterator[TokenStates]:
        reader = self._model.state_reader
        assert reader is not None
        texts = (part.document.text for text_parts in parts for part in text_parts)
        return reader.hidden_states(self._opening, texts, self._questions, self._depths, options)

    def _encodings(
        self,
        texts: Sequence[str],
        parts: Sequence[list[Part]],
        states: Iterator[TokenStates],
        projection: Projection,
    ) -> Iterator[Encoding]:
        for text, text_parts in zip(texts, parts, strict=True):
            tokens, ends, questions, covered = [], [], [], -1
            for part, read in zip(text_parts, islice(states, len(text_parts)), strict=True):
                in_whole = read.ends + part.span[0] - part.header_length
                # Skip the repeated header and the overlap, and any line break but the text's last.
                is_new = (in_whole > covered) & (read.ends > (part.header_length or -1))
                if (covered := part.span[1]) < len(text):
                    is_new &= in_whole <= covered
                tokens.append(projection.apply(read.text[is_new]).astype(np.float16))
                ends.append(in_whole[is_new])
                questions.append(normalized(read.questions[:, -self._question_layers :]))
            yield Encoding(text, np.vstack(tokens), np.concatenate(ends), np.mean(questions, 0))

"""One vector for a whole text, from three equally weighted views of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.encoding.spelling import SpellingVectorizer
from formcast.tasks.learning.arrays import Array, unit


@dataclass(frozen=True)
class TextVectorizer:
    """The views are the spelling, the mean of the tokens, and the state after a question."""

    spelling: SpellingVectorizer
    token_mean: Array
    question_mean: Array
    question_deviation: Array

    @classmethod
    def fit(cls, encodings: Sequence[Encoding]) -> TextVectorizer:
        questions = np.array([encoding.questions for encoding in encodings], np.float32)
        return cls(
            SpellingVectorizer.fit([encoding.text for encoding in encodings]),
            np.mean([encoding.text_tokens.mean(0) for encoding in encodings], 0),
            questions.mean(0),
            questions.std(0) + np.float32(1e-4),
        )

    def question_view(self, encoding: Encoding, question: int) -> Array:
        centred = encoding.questions[question] - self.question_mean[question]
        return unit(centred / self.question_deviation[question]).astype(np.float32)

    def vector(self, encoding: Encoding, question: int | None) -> Array:
        return unit(np.concatenate(self.views(encoding, question)))

    def views(self, encoding: Encoding, question: int | None) -> list[Array]:
        views = [
            self.spelling.vector(encoding.text),
            unit(encoding.text_tokens.mean(0) - self.token_mean),
        ]
        if question is not None:
            views.append(self.question_view(encoding, question))
        return views

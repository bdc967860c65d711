"""`LabelNames`: which labels a text names outright.

A record's label is often stated by one word of a page, as in "Status: overdue" or "€12.50". That
word hardly shows in a vector for the whole page, so it is a feature of its own.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from babel.numbers import get_currency_symbol, list_currencies

from formcast.syntax.words import word_spans
from formcast.tasks.learning.arrays import Array
from formcast.tasks.schema.description import in_words
from formcast.tasks.schema.view import Label

_MIN_LENGTH = 3  # A label such as "A" or "no" stands in many texts by chance.


class LabelNames:
    def __init__(self, labels: Sequence[Label]) -> None:
        names = [label.value if isinstance(label.value, str) else "" for label in labels]
        self._are_currencies = 2 * len(list_currencies() & {*names}) > len(names)
        self._spellings = [[*self._spellings_of(name)] for name in names]

    def named_in(self, text: str) -> Array:
        """1 for each label that stands in `text` as whole words, and 0 for the others."""
        words = self._spaced_words(text)
        return np.array([any(name in words for name in names) for names in self._spellings], float)

    def _spellings_of(self, name: str) -> Iterator[str]:
        if len(name) >= _MIN_LENGTH:
            other = get_currency_symbol(name, "en") if self._are_currencies else in_words(name)
            yield from map(self._spaced_words, (name, other))

    def _spaced_words(self, text: str) -> str:
        """Letter case counts only for currencies, among which ALL and TRY are also words."""
        words = f" {' '.join(text[start:end] for start, end in word_spans(text))} "
        return words if self._are_currencies else words.casefold()

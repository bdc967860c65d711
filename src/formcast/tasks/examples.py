"""A task's examples: checked once, and searched for those that suit a text best."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from formcast import limits
from formcast.errors import FormcastError, LimitError, OptionError
from formcast.ir import Grammar
from formcast.outputs.quotes import quote_spans
from formcast.tasks.answers.codecs import Codec, codec_of
from formcast.tasks.encoding.spelling import SpellingVectorizer
from formcast.tasks.learning.arrays import Array
from formcast.tasks.texts.documents import Document, document_of
from formcast.tasks.texts.spans import Span

_FEW = 8
"""Up to this many examples all go into every prompt, where the model reads them only once."""
_MAX_SHOWN_CHARACTERS = 6000
"""Bounds the examples that are chosen for one text, since the prefix cache cannot share them."""


@dataclass(frozen=True)
class Example:
    """A text and its right answer. A plain pair will do as well.

    `spans` maps the JSON pointers of some of the answer's values to their `(start, end)` in the
    text, in code points. The task finds the others itself.
    """

    text: Any
    answer: Any
    spans: Mapping[str, Sequence[int]] | None = None


@dataclass(frozen=True, slots=True)
class CheckedExample:
    document: Document
    value: Any
    """The answer as JSON."""
    spans: Mapping[str, Span] = field(default_factory=dict)

    @property
    def held_out(self) -> Document:
        """The document, marked so that prompts leave this example out."""
        return replace(self.document, example_text=self.document.text)


class Examples:
    def __init__(self, examples: Iterable[CheckedExample] = ()) -> None:
        self._all = list(examples)

    @classmethod
    def checked(cls, given: object, codec: Codec, noun: str = "example") -> Examples:
        """Raises for the first bad example, and names it by `noun` and index: "pair 3"."""
        if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
            raise OptionError(f"the {noun}s are {given!r:.60}: give a list of (text, answer) pairs")
        return cls(_checked(pair, f"{noun} {index}", codec) for index, pair in enumerate(given))

    def __iter__(self) -> Iterator[CheckedExample]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def check_size(self, count_tokens: Callable[[str], int]) -> None:
        """Raises `LimitError` if there are too many examples or tokens to learn from."""
        if len(self) > limits.MAX_EXAMPLES:
            raise LimitError(
                f"a task takes at most {limits.MAX_EXAMPLES:,} examples (MAX_EXAMPLES), not "
                f"{len(self):,}: give a sample of them"
            )
        tokens = 0
        for place, example in enumerate(self):
            if (tokens := tokens + count_tokens(example.document.text)) > limits.MAX_EXAMPLE_TOKENS:
                raise LimitError(
                    f"a task's examples may have {limits.MAX_EXAMPLE_TOKENS:,} tokens in all "
                    f"(MAX_EXAMPLE_TOKENS), and example {place} goes past that: give fewer"
                )

    def without_images(self) -> Examples:
        return Examples(example for example in self if not example.document.images)

    def distinct(self) -> Examples:
        """Without duplicates, which would leak the answer of an example that is held out."""
        by_content = {(example.document, json.dumps(example.value)): example for example in self}
        return Examples(by_content.values())

    def shuffled(self) -> list[CheckedExample]:
        """In a random order, which is the same each time."""
        return [self._all[place] for place in np.random.default_rng(0).permutation(len(self))]

    def nearest(self, document: Document, count: int) -> list[CheckedExample]:
        """The examples to show before a text: all if they are few, else the most similar last."""
        if len(self) <= _FEW:
            return [example for example in self if example.document.text != document.example_text]
        vectorizer, vectors = self._spellings
        similarity = vectors @ vectorizer.vector(document.text)
        shown: list[CheckedExample] = []
        budget = _MAX_SHOWN_CHARACTERS
        for place in np.argsort(similarity, kind="stable")[::-1][: 4 * count]:
            text = self._all[place].document.text
            if len(shown) < count and text != document.example_text and len(text) <= budget:
                shown.insert(0, self._all[place])
                budget -= len(text)
        return shown

    @cached_property
    def _spellings(self) -> tuple[SpellingVectorizer, Array]:
        texts = [example.document.text for example in self]
        vectorizer = SpellingVectorizer.fit(texts)
        return vectorizer, np.array([*map(vectorizer.vector, texts)])


def fold_numbers(texts: Sequence[Hashable], folds: int) -> list[int]:
    """A fold for each text, for cross-validation. Equal texts share a fold, so none leaks."""
    numbers = {text: place % folds for place, text in enumerate(dict.fromkeys(texts))}
    return [numbers[text] for text in texts]


def answer_checker(grammar: Grammar | None) -> Callable[[Any, str], Any]:
    """A function that checks an example's answer and text as a `Task` would, with no model.

    It returns the answer as JSON, or raises a `FormcastError` that says what does not fit.
    """
    return codec_of(grammar).example_value


def _checked(given: object, name: str, codec: Codec) -> CheckedExample:
    if not isinstance(given, Example):
        if isinstance(given, str) or not isinstance(given, Sequence) or len(given) != 2:
            raise OptionError(f"{name} is {given!r:.60}: give a pair, (text, answer)")
        given = Example(*given)
    document = document_of(given.text, f"the text of {name}")
    document.check(f"the text of {name}")
    try:
        value = codec.example_value(given.answer, document.text)
        return CheckedExample(document, value, _spans(given.spans, value, document.text, codec))
    except FormcastError as error:
        raise OptionError(f"{name}: {error}") from error


def _spans(given: object, value: Any, text: str, codec: Codec) -> dict[str, Span]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise OptionError(f"spans={given!r:.60}: give a dict from JSON pointers to (start, end)")
    leaves = {pointer: (leaf, view) for pointer, leaf, view in codec.view.leaves(value)}
    spans, size = {}, len(text)
    for pointer, span in given.items():
        if pointer not in leaves:
            raise OptionError(f"the span {pointer!r} is for no value of the answer: remove it")
        match span:
            case [Integral() as start, Integral() as end] if 0 <= int(start) < int(end) <= size:
                spans[pointer] = int(start), int(end)
            case _:
                raise OptionError(
                    f"the span of {pointer!r} is {span!r:.40}: give (start, end) within the "
                    f"text's {size:,} characters"
                )
        (leaf, view), found = leaves[pointer], text[slice(*spans[pointer])]
        if view.is_quote and not (isinstance(leaf, str) and _is_spelling_of(found, leaf)):
            raise OptionError(
                f"the span of {pointer!r} holds {found!r:.60}, not the quote {leaf!r:.60}: count "
                "it in code points, or leave it out"
            )
    return spans


def _is_spelling_of(found: str, quote: str) -> bool:
    return found == quote or (0, len(found)) in quote_spans(found, quote, loose=True)

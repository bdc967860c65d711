"""A task's examples: checked once, and searched for those that suit a text best."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from formcast.api.model import Model
from formcast.errors import FormcastError, OptionError
from formcast.tasks.codecs import Codec
from formcast.tasks.documents import Text, parts_of, read_text
from formcast.tasks.features import Spelling

FEW = 8
"""Up to this many examples all go into every prompt, where the model reads them only once."""


class Example(NamedTuple):
    text: Text
    """It is `held_out`, so a solver that is given it answers without this example."""
    answer: Any
    """As it is in JSON."""


class Examples:
    def __init__(self, examples: Iterable[Example] = ()) -> None:
        self._all = list(examples)

    @classmethod
    def checked(cls, pairs: object, codec: Codec) -> Examples:
        if isinstance(pairs, str | Mapping) or not isinstance(pairs, Iterable):
            raise OptionError(f"examples={pairs!r:.60}: give a list of (text, answer) pairs")
        return cls(_checked(pair, f"example {place}", codec) for place, pair in enumerate(pairs))

    def __iter__(self) -> Iterator[Example]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def without_images(self) -> Examples:
        return Examples(example for example in self if not example.text.images)

    def clipped(self, model: Model, room: int) -> Examples:
        """With its first part for each text of more than `room` tokens."""
        return Examples(Example(parts_of(text, room, model)[0], answer) for text, answer in self)

    def nearest(self, text: Text, count: int) -> list[Example]:
        """The examples to show before `text`: all if they are few, else the likest one last."""
        if len(self) <= FEW:
            places, count = np.arange(len(self)), FEW
        else:
            [vector] = self._spelling([text.content])
            places = np.argsort(self._spelling.known @ vector, kind="stable")
        others = (self._all[place] for place in places[::-1])
        shown = (it for it in others if not (text.held_out and it.text == text))
        return list(islice(shown, count))[::-1]

    def sample(self, most: int, kind: Callable[[Any], Hashable] = type) -> list[Example]:
        """Up to `most`, shuffled the same way each time. Each `kind` of answer takes its turn."""
        seen: Counter[Hashable] = Counter()
        turns = {}
        for place in np.random.default_rng(0).permutation(len(self)):
            seen[name := kind(self._all[place].answer)] += 1
            turns[place] = seen[name]
        return [self._all[place] for place in sorted(turns, key=turns.__getitem__)[:most]]

    @cached_property
    def _spelling(self) -> Spelling:
        return Spelling([example.text.content for example in self])


def _checked(pair: object, name: str, codec: Codec) -> Example:
    if isinstance(pair, str) or not isinstance(pair, Sequence) or len(pair) != 2:
        raise OptionError(f"{name} is {pair!r:.60}: give a pair, (text, answer)")
    text = read_text(pair[0], f"the text of {name}")
    try:
        return Example(replace(text, held_out=True), codec.checked(pair[1], text.content))
    except FormcastError as error:
        raise OptionError(f"{name}: {error}") from error

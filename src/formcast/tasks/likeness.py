"""A first look at a text: how like each label's name, description and examples it is.

It costs one short pass for any number of labels. The text becomes a vector, from its spelling and
from what the model would say next, and a ridge regression maps that to a score for each label. So
"I was charged twice" is near "billing" with no example, as the model would go on alike after both.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from formcast.api.options import Options
from formcast.syntax.words import word_spans
from formcast.tasks.documents import Text
from formcast.tasks.features import Matrix, Spelling, levelled, probe_tokens, unit
from formcast.tasks.fitting import Ridge
from formcast.tasks.prompts import Prompter, encode, next_logprobs

_MOST_LABEL_TOKENS = 1024


class Known(NamedTuple):
    """A text, and the places of the labels that it has."""

    text: Text
    labels: Collection[int]


class Likeness:
    def __init__(
        self,
        prompter: Prompter,
        question: str,
        names: Sequence[str],
        known: Sequence[Known],
        options: Options,
    ) -> None:
        """Reads each of the `known` texts once."""
        self._prompter, self._question = prompter, question
        words = dict.fromkeys(name[slice(*span)] for name in names for span in word_spans(name))
        own = {token: None for word in words for token in encode(prompter.model, f" {word}")[:1]}
        self._general = probe_tokens(prompter.model.vocabulary)
        self._probes = [*self._general, *list(own)[:_MOST_LABEL_TOKENS]]

        texts = [text for text, _ in known]
        self._spelling = Spelling([text.content for text in texts])
        logprobs = self._read(texts, options)
        self._centre = logprobs.mean(0)
        vectors = self._vectors(self._spelling.known, logprobs)
        self._remembered = dict(zip(texts, vectors, strict=True))
        targets = np.zeros((len(known), len(names)))
        for target, (_, labels) in zip(targets, known, strict=True):
            target[list(labels)] = 1
        self._ridge = Ridge(vectors, targets, texts)

    def scores(self, texts: Sequence[Text], options: Options) -> list[Matrix]:
        """For each text, a score for each label: about 1 where it fits, and 0 where it does not."""
        new = [text for text in texts if text not in self._remembered]
        spelling = self._spelling([text.content for text in new])
        read = dict(zip(new, self._vectors(spelling, self._read(new, options)), strict=True))
        vectors = ChainMap(read, self._remembered)
        return [self._ridge.predict(vectors[it], it if it.held_out else None) for it in texts]

    def _read(self, texts: Sequence[Text], options: Options) -> Matrix:
        contexts = (self._prompter.context(text, (), self._question) for text in texts)
        return next_logprobs(self._prompter.model, contexts, self._probes, options)

    def _vectors(self, spelling: Matrix, logprobs: Matrix) -> Matrix:
        """Three views count alike: the spelling, any words next, and the labels' words next."""
        views = np.split(logprobs - self._centre, [len(self._general)], axis=1)
        return np.hstack([spelling, *(unit(levelled(view)) for view in views)]) / np.float32(3**0.5)

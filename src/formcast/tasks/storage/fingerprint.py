"""`Fingerprint`: tells whether two models are the same, by how each reads one fixed text.

A name cannot tell: a folder may be trained further, or be moved. Nor can a hash of the weights,
since the same model at another precision should keep what was learned on it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.tasks.language_model import LanguageModel, Question
from formcast.tasks.learning.arrays import Array, unit

_TEXT = "On 7 May, Ana Ito paid 12.50 for two blue mugs."
_DEPTHS = (0.4, 0.8)
_MIN_CORRELATION = 0.98


@dataclass(frozen=True)
class Fingerprint:
    response: Array
    """The text's hidden states or, if the model gives none, its log-probabilities."""

    @classmethod
    def of(cls, model: LanguageModel, options: Options) -> Fingerprint:
        if model.state_reader is not None:
            [states] = model.state_reader.hidden_states("Text:", [_TEXT], (), _DEPTHS, options)
            layers = unit(states.text)
            return cls(((layers - layers.mean(0)) / (layers.std(0) + 1e-6)).astype(np.float16))
        if model.scorer is None:
            return cls(np.zeros(0))
        chat: Prompt = [{"role": "user", "content": "Go on."}]
        question = Question(
            chat if model.has_chat_template else "Text:", [model.scorer.tokenize(_TEXT)]
        )
        [[logprobs]] = model.scorer.score([question], options)
        return cls(np.array(logprobs, np.float32))

    def matches(self, other: Fingerprint) -> bool:
        if self.response.shape != other.response.shape:
            return False
        one, two = (it.response.astype(float).ravel() for it in (self, other))
        if np.allclose(one, two):
            return True
        return bool(unit(one - one.mean()) @ unit(two - two.mean()) > _MIN_CORRELATION)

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
_DEPTHS = (0.4, 0.8)  # The layers that are compared, as shares of the model's depth.
_MIN_CORRELATION = 0.98  # Leaves a margin for the same model at another precision.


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
        ours, theirs = self.response.astype(float).ravel(), other.response.astype(float).ravel()
        if np.allclose(ours, theirs):
            return True
        return bool(unit(ours - ours.mean()) @ unit(theirs - theirs.mean()) > _MIN_CORRELATION)

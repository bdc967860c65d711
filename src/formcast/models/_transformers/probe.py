"""A short trial of a back end against the model's own forward pass.

transformers has hundreds of architectures, and users wrap them in more. Rather than trust a list
of those that a way of running suits, try it on the model at hand.
"""

from __future__ import annotations

from typing import Any

import torch

from formcast.errors import ModelError
from formcast.models._transformers.traits import Traits
from formcast.models._transformers.twin import twin
from formcast.models.backend import Backend, Extension

_TOKENS = 8


class Probe:
    def __init__(self, model: Any, traits: Traits) -> None:
        self._device = traits.device
        # Spread over the vocabulary, clear of the special tokens at its two ends.
        size = min(_TOKENS, traits.context_length)
        self._tokens = [traits.input_ids * (n + 2) // (2 * _TOKENS) for n in range(size)]
        self._source = None if traits.decoder_start is None else self._tokens
        tokens = torch.tensor([self._tokens], device=traits.device)
        inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        if self._source is not None:
            inputs["decoder_input_ids"] = tokens
        try:
            with torch.no_grad():
                logits = twin(model)(**inputs, use_cache=False, return_dict=True).logits
            self._expected: torch.Tensor = logits[0, -size:].to(traits.device, torch.float32)
            self.width = int(logits.shape[2])
        except Exception as error:  # Whatever it is, this is no language model that we can run.
            raise ModelError(
                f"{type(model).__name__} gives no logits for the next token: {error}\n"
                "Load the model with AutoModelForCausalLM or AutoModelForSeq2SeqLM"
            ) from error
        # Sums come out in another order in a pass of another shape, and coarse numbers show it.
        exact = all(parameter.dtype.itemsize >= 4 for parameter in model.parameters())
        self._tolerance = 1e-3 if exact and self._device.type == "cpu" else 1e-2 if exact else 0.15

    def fault(self, backend: Backend, *, some_ids: bool = False) -> str | None:
        """How `backend` fails to give the model's logits, if it does."""
        ids = torch.arange(self.width - 1, 0, -61, device=self._device) if some_ids else None
        try:
            logits, places = self._run(backend, ids)
            expected = self._expected[places]
            expected = expected if ids is None else expected[:, ids]
            # A model may rule tokens out with a logit of minus infinity, or nearly.
            live = expected > -1e4
            error = ((logits - expected)[live].norm() / expected[live].norm()).item()
            spread = (expected[live] - expected[live].mean()).norm() / expected[live].norm()
        except Exception as failure:  # The model met an input that it was not written for.
            return f"{type(failure).__name__}: {failure}"
        if error <= self._tolerance * spread and not (logits[~live] > -1e4).any():
            return None
        return f"its logits are off by {error / spread:.1%}"

    def _run(self, backend: Backend, ids: torch.Tensor | None) -> tuple[torch.Tensor, list[int]]:
        """Rows of two lengths, each given several tokens and then more. Also says which logits."""
        tokens = self._tokens
        long, short = backend.open(self._source), backend.open(self._source)
        try:
            backend.extend([Extension(long, tokens[:4]), Extension(short, tokens[:2], 0)], ids)
            extensions = [Extension(short, tokens[2:3]), Extension(long, tokens[4:], 3)]
            return backend.extend(extensions, ids), [2, -3, -2, -1]
        finally:
            backend.drop(long)
            backend.drop(short)

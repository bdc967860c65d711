"""A short trial of a back end against the model's own forward pass.

transformers has hundreds of architectures, and users wrap them in more. Rather than trust a list
of those that a way of running suits, try it on the model at hand.
"""

from __future__ import annotations

from typing import Any

import torch

from formcast.backends.protocol import Backend, Extension
from formcast.backends.transformers.clone import clone_sharing_weights
from formcast.backends.transformers.model_info import ModelInfo
from formcast.errors import ModelError

_TOKENS = 8
# Errors are relative to the spread of the logits. A wrong position or a lost token makes about 1.
_TOLERANCE = 1e-3
_TOLERANCE_IN_16_BITS = 0.1
_MOST_NOISE = 0.2
# A model may rule tokens out with a logit of minus infinity, or nearly.
_RULED_OUT = -1e4


class Probe:
    def __init__(self, model: Any, info: ModelInfo) -> None:
        self._device = info.device
        # Spread over the vocabulary, clear of the special tokens at its two ends.
        self._tokens = [info.input_ids * (n + 2) // (2 * _TOKENS) for n in range(_TOKENS)]
        self._source = None if info.decoder_start is None else self._tokens
        name, plain = type(model).__name__, clone_sharing_weights(model)
        try:
            self._expected = self._plain_pass(plain, _TOKENS)
            half = self._plain_pass(plain, _TOKENS // 2)
            self.width = self._expected.shape[1]
        except Exception as error:  # Whatever it is, this is no language model that we can run.
            raise ModelError(
                f"{name} gives no logits for the next token: {error}\n"
                "Load the model with AutoModelForCausalLM or AutoModelForSeq2SeqLM"
            ) from error

        # Rounding and quantization make a model disagree with itself in a pass of another shape.
        noise = _error(half, self._expected[: len(half)])
        if noise > _MOST_NOISE:
            raise ModelError(
                f"{name} does not read from left to right: later tokens change earlier logits\n"
                "Use a causal or an encoder-decoder language model"
            )
        coarse = any(parameter.dtype.itemsize < 4 for parameter in model.parameters())
        self._tolerance = max(4 * noise, _TOLERANCE_IN_16_BITS if coarse else _TOLERANCE)

    def fault(self, backend: Backend, *, some_ids: bool = False) -> str | None:
        """How `backend` fails to give the model's logits, if it does."""
        ids = torch.arange(self.width - 1, 0, -31, device=self._device) if some_ids else None
        try:
            logits, places = self._run(backend, ids)
            expected = self._expected[places]
            error = _error(logits, expected if ids is None else expected[:, ids])
        except Exception as failure:  # The model met an input that it was not written for.
            return f"{type(failure).__name__}: {failure}"
        return None if error <= self._tolerance else f"its logits are off by {error:.1%}"

    def _plain_pass(self, model: Any, length: int) -> torch.Tensor:
        tokens = torch.tensor([self._tokens], device=self._device)
        inputs = {"input_ids": tokens[:, :length]}
        if self._source is not None:
            inputs = {"input_ids": tokens, "decoder_input_ids": tokens[:, :length]}
        with torch.no_grad():
            logits: torch.Tensor = model(**inputs, use_cache=False, return_dict=True).logits
        return logits[0, -length:].to(self._device, torch.float32)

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


def _error(logits: torch.Tensor, expected: torch.Tensor) -> float:
    difference = logits.clamp(min=_RULED_OUT) - expected.clamp(min=_RULED_OUT)
    live = expected[expected > _RULED_OUT]
    return float(difference.norm() / (live - live.mean()).norm().clamp(min=1e-6))

"""A short trial of a back end against the model's own forward pass.

transformers has hundreds of architectures, and users wrap them in more. Rather than trust a list
of those that a way of running suits, try it on the model at hand.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from formcast.backends.protocol import Backend, Extension, HiddenStatesBackend
from formcast.backends.transformers.clone import clone_sharing_weights
from formcast.backends.transformers.model_info import ModelInfo
from formcast.errors import ModelError

# Enough that a recurrent layer takes some of them in a scan, and some one at a time.
_TOKENS = 16
# Errors are relative to the spread of the logits. A wrong position or a lost token makes about 1.
_TOLERANCE = 1e-3
_TOLERANCE_IN_16_BITS = 0.1
_MOST_NOISE = 0.2
# A model may rule tokens out with a logit of minus infinity, or nearly.
_RULED_OUT = -1e4


class Probe:
    def __init__(self, model: Any, info: ModelInfo, *, is_rounded: bool) -> None:
        """`is_rounded` says that the model multiplies in fewer than 32 bits."""
        self._device = info.device
        # Spread over the vocabulary, clear of the special tokens at its two ends.
        self._text = [info.input_ids * (n + 2) // (2 * _TOKENS) for n in range(_TOKENS)]
        self._branch = self._text[:4] + self._text[:-4:-1]
        self._source = None if info.decoder_start is None else self._text
        name, plain = type(model).__name__, clone_sharing_weights(model)
        try:
            text, branch = (self._plain_pass(plain, each) for each in (self._text, self._branch))
            # The logits that `_run` asks for.
            self._expected = torch.cat(
                [text[2:3], text[-3:-1], branch[-3:-1], text[-1:], branch[-1:], text[3:4]]
            )
            self.width = text.shape[1]
        except Exception as error:  # Whatever it is, this is no language model that we can run.
            raise ModelError(
                f"{name} gives no logits for the next token: {error}\n"
                "Load the model with AutoModelForCausalLM or AutoModelForSeq2SeqLM"
            ) from error

        # Rounding and quantization make a model disagree with itself in a pass of another shape.
        noise = _error(branch[:4], text[:4])
        if noise > _MOST_NOISE:
            raise ModelError(
                f"{name} does not read from left to right: later tokens change earlier logits\n"
                "Use a causal or an encoder-decoder language model"
            )
        self._tolerance = max(4 * noise, _TOLERANCE_IN_16_BITS if is_rounded else _TOLERANCE)

    def fault(self, backend: Backend, *, some_ids: bool = False) -> str | None:
        """How `backend` fails to give the model's logits, if it does."""
        ids = np.arange(self.width - 1, 0, -31) if some_ids else None
        try:
            expected = self._expected if ids is None else self._expected[:, ids.tolist()]
            return self.difference(self._run(backend, ids), expected)
        except Exception as failure:  # The model met an input that it was not written for.
            return f"{type(failure).__name__}: {failure}"

    def gives_hidden_states(self, backend: HiddenStatesBackend) -> bool:
        """Whether the model has a stack of decoder layers, each of which gives a vector a token."""
        if self._source is not None:
            return False
        slot = backend.open()
        try:
            states = backend.hidden_states([Extension(slot, self._text[:3], 3)], [0.0])
        except Exception:  # The model is built in some other way.
            return False
        finally:
            backend.drop(slot)
        return states.shape[:-1] == (3, 1)

    def difference(self, logits: torch.Tensor, expected: torch.Tensor) -> str | None:
        """How far `logits` are off, if by more than this model's rounding explains."""
        error = _error(logits, expected)
        return None if error <= self._tolerance else f"its logits are off by {error:.1%}"

    def _plain_pass(self, model: Any, text: list[int]) -> torch.Tensor:
        tokens = torch.tensor([text], device=self._device)
        inputs = {"input_ids": tokens}
        if self._source is not None:
            source = torch.tensor([self._source], device=self._device)
            inputs = {"input_ids": source, "decoder_input_ids": tokens}
        with torch.no_grad():
            logits: torch.Tensor = model(**inputs, use_cache=False, return_dict=True).logits
        return logits[0, -len(text) :].to(self._device, torch.float32)

    def _run(self, backend: Backend, ids: NDArray[np.intp] | None) -> torch.Tensor:
        """Three rows, one a fork, each given a number of tokens of its own and then one more."""
        text, branch = self._text, self._branch
        slots = [backend.open(self._source), backend.open(self._source)]
        try:
            long, short = slots
            backend.extend([Extension(long, text[:4]), Extension(short, text[:2], 0)], ids)
            slots.append(fork := backend.fork(long, 4))
            uneven = [
                Extension(short, text[2:3]),
                Extension(long, text[4:-1], 2),
                Extension(fork, branch[4:-1], 2),
            ]
            even = [
                Extension(long, text[-1:]),
                Extension(fork, branch[-1:]),
                Extension(short, text[3:4]),
            ]
            return torch.cat([torch.as_tensor(backend.extend(e, ids)) for e in (uneven, even)])
        finally:
            for slot in slots:
                backend.drop(slot)


def _error(logits: torch.Tensor, expected: torch.Tensor) -> float:
    difference = logits.clamp(min=_RULED_OUT) - expected.clamp(min=_RULED_OUT)
    live = expected[expected > _RULED_OUT]
    return float(difference.norm() / (live - live.mean()).norm().clamp(min=1e-6))

"""Records the outputs of a model's decoder layers, by hooks on a clone that only Formcast holds."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from formcast.backends.transformers.clone import clone_sharing_weights, with_hook
from formcast.backends.transformers.forward_batch import EarlyExit
from formcast.backends.transformers.layers import ModuleProxy
from formcast.backends.transformers.model_info import bare


class LayerRecorder:
    """Runs `model` for its hidden states, and without its output head."""

    def __init__(self, model: Any) -> None:
        layers = _decoder_layers(model)
        numbers = {layer: number for number, layer in enumerate(layers, 1)}
        head = model.get_output_embeddings()

        def swap(module: nn.Module) -> nn.Module | None:
            if module in numbers:
                return with_hook(module, partial(self._record, numbers[module]))
            return _NoHead(module) if module is head else None

        self._layers = len(layers)
        self._model = clone_sharing_weights(model, swap=swap)
        self._outputs: dict[int, Tensor | None] = {}
        self._exit_after: int | None = None

    def run(
        self, inputs: dict[str, Any], depths: Sequence[float], *, exit_early: bool
    ) -> tuple[Tensor, Any]:
        """The states as (token, layer, width), and the model's own output unless it exits early."""
        self._outputs = dict.fromkeys(max(1, round(depth * self._layers)) for depth in depths)
        self._exit_after = max(self._outputs) if exit_early else None
        output = None
        with suppress(EarlyExit):
            output = self._model(**inputs)
        outputs, self._outputs = self._outputs.values(), {}
        return torch.stack([it.cpu() for it in outputs if it is not None], dim=1), output

    def _record(self, number: int, module: nn.Module, inputs: Any, output: Any) -> None:
        if number in self._outputs:
            hidden = output[0] if isinstance(output, tuple | list) else output
            # A copy, since the next layer may add to its input in place.
            self._outputs[number] = hidden[0].to(torch.float32, copy=True)
        if number == self._exit_after:
            raise EarlyExit


class _NoHead(ModuleProxy):
    def forward(self, hidden: Tensor) -> Tensor:
        """One meaningless logit a token, for the model's own code to scale or cap."""
        return hidden[..., :1].clone()


def _decoder_layers(model: Any) -> nn.ModuleList:
    count = model.config.get_text_config(decoder=True).num_hidden_layers
    # A vision tower may have as many layers as the decoder.
    for module in bare(model).get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise LookupError(f"it has no list of {count} layers")

"""The base of the packed and row-wise back ends. It keeps a clone in step with the user's model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from formcast.backends.native import check_extensions
from formcast.backends.protocol import Extension, Slot, Tokenizer
from formcast.backends.transformers.hidden_states import LayerRecorder
from formcast.backends.transformers.model_info import ModelInfo
from formcast.backends.transformers.snapshot import ModelSnapshot
from formcast.backends.transformers.speedups import Speedups
from formcast.backends.transformers.vision import Vision
from formcast.backends.transformers.weights import Weights
from formcast.errors import ModelError

# On recent cards torch prefers cuDNN, which builds a plan for each new length: here, at each step.
_ATTENTION_KERNELS = [
    kernel
    for name, kernel in SDPBackend.__members__.items()
    if name not in ("CUDNN_ATTENTION", "ERROR")
]


class TransformersBackend(ABC):
    max_slots = None
    max_cached_tokens = None

    def __init__(
        self,
        weights: Weights,
        tokenizer: Tokenizer,
        info: ModelInfo,
        speedups: Speedups,
        vision: Vision | None,
    ) -> None:
        self.tokenizer = tokenizer
        self.device = info.device
        self.context_length = info.context_length
        self.decoder_start = info.decoder_start
        self._info = info
        self._speedups = speedups
        self._vision = vision
        self._weights = weights
        self._input_ids = info.input_ids
        self._version = 0
        self._model = self._clone()
        self._snapshot = ModelSnapshot(weights.watched)

    @property
    def _original(self) -> Any:
        return self._weights.model

    def weights_version(self) -> int:
        """Takes up any changes to the user's model, and gives how often it has changed so far."""
        changed = self._snapshot.changed_modules()
        if changed or self._snapshot.has_changed_mode():
            self._version += bool(changed)
            self._follow(changed)
            self._snapshot = ModelSnapshot(self._weights.watched)
        return self._version

    @abstractmethod
    def _clone(self) -> Any:
        """The model to run, which shares the original's weights."""

    def _follow(self, changed: set[nn.Module]) -> None:
        """Rebuilds what was derived from the user's model. Subclasses also empty their caches."""
        if changed:
            self._weights.refresh()
        self._info = ModelInfo.of(self._original)
        self.device = self._info.device
        self._speedups.forget(self._original, changed)
        self._model = self._clone()
        vars(self).pop("_recorder", None)
        if self._vision is not None:
            self._vision.follow(self._original, self.device)

    def _before_pass(self) -> None:
        """A quick check for changes. The engine asks for the full one only as a request starts."""
        if self._snapshot.has_changed_plainly():
            self.weights_version()
        if self._info.input_ids != self._input_ids:
            raise ModelError(
                f"the model had {self._input_ids:,} tokens and now has {self._info.input_ids:,}\n"
                "Wrap it again, with its new tokenizer: models.transformers(model, tokenizer=...)"
            )

    def _check_fit(self, extensions: Sequence[Extension], length: Callable[[Slot], int]) -> None:
        # On a GPU, an id out of range would fail an assertion that ends the process's use of it.
        check_extensions(extensions, length, self.context_length, self._input_ids)

    def _attention_kernels(self) -> AbstractContextManager[object]:
        return nullcontext() if self.device.type == "cpu" else sdpa_kernel(_ATTENTION_KERNELS)

    @cached_property
    def _recorder(self) -> LayerRecorder:
        return LayerRecorder(self._model)

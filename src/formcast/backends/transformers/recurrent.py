"""Recurrent layers in a packed pass: convolutions, state spaces and linear attention.

Such a layer, a *mixer*, cannot take rows end to end, and padding would spoil its states. So it runs
in *rounds*, each on rows that have the same number of tokens, with their states gathered from the
cache. Rows that decode go a token at a time, all together:

    new tokens    a: 1    b: 3    c: 2    d: 200 (a prompt)
    rounds        d by 200;  a, b, c by 1;  b, c by 1;  b by 1

The mixer's own code does the work, so its fused kernels are used where they are installed.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from formcast.backends.transformers.forward_batch import ForwardBatch, current_batch, upload
from formcast.backends.transformers.layers import ModuleProxy
from formcast.backends.transformers.pool import Pages

# A chunked scan pads to 64 tokens or more, so up to this many are quicker one at a time.
STEPWISE_TOKENS = 8

_CACHE_NAMES = ("cache", "cache_params", "past_key_values")


def cache_keyword(module: nn.Module) -> str | None:
    """If `module` is a mixer, the name under which it takes its states."""
    convolves = any(isinstance(child, nn.Conv1d) for child in module.children())
    if not convolves or not hasattr(module, "layer_idx"):
        return None
    parameters = inspect.signature(type(module).forward).parameters
    return next((name for name in _CACHE_NAMES if name in parameters), None)


@dataclass(slots=True)
class _States:
    """A round's states, with the methods of transformers' `Cache` that mixers call."""

    tensors: dict[tuple[str, int], Tensor] = field(default_factory=dict)

    def get_conv_state(self, layer_idx: int, state_idx: int = 0) -> Tensor | None:
        return self.tensors.get(("conv", state_idx))

    def get_recurrent_state(self, layer_idx: int, state_idx: int = 0) -> Tensor | None:
        return self.tensors.get(("recurrent", state_idx))

    def update_conv_state(
        self, inputs: Tensor, layer_idx: int, state_idx: int = 0, *, conv_kernel_size: int
    ) -> Tensor:
        """Gives `inputs` after the earlier ones that the convolution still sees."""
        earlier = self.get_conv_state(layer_idx, state_idx)
        if earlier is None:
            earlier = inputs.new_zeros(*inputs.shape[:-1], conv_kernel_size)
        joined = torch.cat((earlier, inputs), dim=-1)
        self.tensors["conv", state_idx] = joined[..., -conv_kernel_size:]
        return joined

    def update_recurrent_state(self, state: Tensor, layer_idx: int, state_idx: int = 0) -> Tensor:
        self.tensors["recurrent", state_idx] = state
        return state

    def is_recording_past(self, layer_idx: int) -> bool:
        return False

    def get_recurrent_states_to_keep(self, layer_idx: int) -> int:
        return 0

    def increase_count(self, layer_idx: int, state_idx: int) -> None:
        """The cache counts its tokens itself."""


class _Round(NamedTuple):
    fresh: bool
    """Whether the rows start here, and so have no states yet."""
    places: Tensor
    """(row, token): where their tokens are in the pass."""
    pages: Tensor


class _Schedule(NamedTuple):
    rounds: Sequence[_Round]
    outputs: Tensor | None
    """Where each token is among the rounds' outputs. `None` for one round: it keeps the order."""


class Mixer(ModuleProxy):
    """Takes a mixer's place. `scans_on` is shared by a model's mixers, and filled by the first."""

    def __init__(self, inner: nn.Module, keyword: str, scans_on: dict[type, bool]) -> None:
        super().__init__(inner)
        self._keyword = keyword
        self._scans_on = scans_on
        self._state_names: list[tuple[str, int]] = []

    def forward(self, hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
        """The other arguments are the model's own cache and padding mask, which are not in use."""
        batch, kind = current_batch.get(), type(self.inner)
        if kind not in self._scans_on:
            self._scans_on[kind] = self._can_scan_on(hidden_states)
        schedule = batch.once(_schedule, self._scans_on[kind], hidden_states.device)
        layer, tokens = next(batch.layers), hidden_states[0]
        if schedule.outputs is None:
            [only] = schedule.rounds
            output = self._run(tokens.view(*only.places.shape, -1), only, batch, layer)
            return output[None]
        outputs = [self._run(tokens[each.places], each, batch, layer) for each in schedule.rounds]
        return torch.cat(outputs)[schedule.outputs.to(outputs[0].device)][None]

    def _run(self, hidden: Tensor, this: _Round, batch: ForwardBatch, layer: int) -> Tensor:
        pool, states = batch.cache.states, _States()
        if not this.fresh:
            for name in self._state_names:
                stored = pool.tensors[layer, name]
                states.tensors[name] = stored.index_select(0, this.pages.to(stored.device))
        output = self._mix(hidden, states)
        self._state_names = list(states.tensors)
        for name, state in states.tensors.items():
            stored = pool.tensor((layer, name), state)
            stored[this.pages.to(stored.device)] = state.to(stored.dtype)
        return output.flatten(0, 1)

    def _mix(self, hidden: Tensor, states: _States) -> Tensor:
        output: Tensor = self.inner(hidden, **{self._keyword: states})
        return output

    def _can_scan_on(self, hidden: Tensor) -> bool:
        """Whether a scan of several tokens goes on from the state. Mamba 1's starts from nothing.

        If it does, NaN in the state shows in the output, however little the state weighs.
        """
        hidden, states = hidden[:, :1].repeat(1, 2, 1), _States()
        self._mix(hidden, states)
        recurrent = [state for (kind, _), state in states.tensors.items() if kind == "recurrent"]
        for state in recurrent:
            state.fill_(torch.nan)
        return not recurrent or bool(self._mix(hidden, states).isnan().any())


def _schedule(batch: ForwardBatch, scans_on: bool, device: torch.device) -> _Schedule:
    pages = batch.once(_own_pages)
    firsts = np.array([0, *accumulate(piece.size for piece in batch.pieces)])
    fresh, places, rounds_pages = [], [], []
    for (offset, size, starts_here), rows in sorted(_rounds(batch, scans_on).items()):
        fresh.append(starts_here)
        places.append(firsts[rows, None] + np.arange(offset, offset + size))
        rounds_pages.append(pages[rows])
    order = np.argsort(np.concatenate(places, axis=None))
    outputs, *indices = upload([order, *places, *rounds_pages], device)
    rounds = list(map(_Round, fresh, indices, indices[len(fresh) :]))
    return _Schedule(rounds, None if len(rounds) == 1 else outputs)


def _rounds(batch: ForwardBatch, scans_on: bool) -> dict[tuple[int, int, bool], list[int]]:
    """The rows of each round, by the offset in their pieces, the size, and whether it is fresh."""
    rounds = defaultdict(list)
    for row, piece in enumerate(batch.pieces):
        if piece.start == 0 or (scans_on and piece.size > STEPWISE_TOKENS):
            rounds[0, piece.size, piece.start == 0].append(row)
        else:
            for offset in range(piece.size):
                rounds[offset, 1, False].append(row)
    return rounds


def _own_pages(batch: ForwardBatch) -> Pages:
    """A page for each slot's states that no other slot holds: a fork's are copied on write."""
    pool = batch.cache.states
    shared = [slot for slot in batch.slots if pool.is_shared(pool.tables[slot]).any()]
    sources = [pool.tables[slot][0] for slot in shared]
    fresh = [slot for slot in batch.slots if not len(pool.tables[slot])]
    for slot in shared:
        pool.truncate(slot, 0)
    targets = pool.append(shared + fresh, [1] * len(shared + fresh))[: len(shared)]
    if shared:
        pool.copy(np.array(sources), targets)
    return np.concatenate([pool.tables[slot] for slot in batch.slots])

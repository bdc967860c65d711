"""Attention for a pass in which the new tokens of all rows lie end to end in one sequence.

The model's other layers treat each token alone, so they run on that sequence unchanged and pay
for no padding. Only attention must tell the rows apart, and transformers lets us supply it.

Keys and values here are (head, token, dim). The query heads that share a key head are laid out as
that many queries for each token, so that they read its keys once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from formcast.backends.transformers.cache import Store
from formcast.backends.transformers.forward_batch import ForwardBatch, Segment, current_batch

NAME = "formcast"

# Up to this many tokens of a row, two plain products are faster on a CPU than torch's kernel.
_FEW_TOKENS = 32

# What models hand to an attention function that has no bearing on its result.
_IGNORED = {
    "cache_position",
    "dropout",
    "logits_to_keep",
    "output_attentions",
    "output_hidden_states",
    "output_router_logits",
    "position_ids",
    "return_dict",
    "use_cache",
}


@dataclass(frozen=True, slots=True)
class _Window:
    """Stands in for a layer's mask: how many tokens each one sees, itself included, if not all."""

    size: int | None

    def __getitem__(self, index: tuple[slice, ...]) -> _Window:
        # Gemma 4 cuts its masks to the positions whose logits are kept, which here is all of them.
        if any(part not in (slice(None), slice(0, None)) for part in index):
            raise NotImplementedError("it cuts its attention mask")
        return self


class _Row(NamedTuple):
    """A row's queries and what they see: some of the tokens of `bases`, then `keys`."""

    size: int
    queries: Tensor
    bases: Sequence[tuple[Store, int]]
    keys: Tensor
    values: Tensor
    seen: int


@dataclass(slots=True)
class _Layer:
    """One layer's attention in one pass."""

    this: ForwardBatch
    index: int
    window: int | None
    group: int
    softcap: float | None
    sinks: Tensor | None

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
        sizes = [span.size for span in self.this.spans]
        rows = list(
            map(
                self._stored,
                self.this.spans,
                queries.split_with_sizes([size * self.group for size in sizes], dim=1),
                keys.split_with_sizes(sizes, dim=1),
                values.split_with_sizes(sizes, dim=1),
            )
        )
        kernel_lacks = self.softcap is not None or self.sinks is not None
        cpu = queries.is_cpu and queries.dtype == torch.float32
        plain = [kernel_lacks or (r.size <= _FEW_TOKENS and (cpu or bool(r.bases))) for r in rows]
        outputs = iter(self._by_products(list(compress(rows, plain))))
        return [
            next(outputs) if is_plain else self._by_kernel(row)
            for row, is_plain in zip(rows, plain, strict=True)
        ]

    def _stored(self, span: Segment, queries: Tensor, new_keys: Tensor, new_values: Tensor) -> _Row:
        keys, values = span.store.layer(self.index, new_keys, new_values)
        place = span.start - span.store.start
        keys.narrow(1, place, span.size).copy_(new_keys)
        values.narrow(1, place, span.size).copy_(new_values)
        first, bases, seen = 0, span.bases, span.start + span.size
        if self.window is not None and place + 1 >= self.window:
            first, bases, seen = place + 1 - self.window, (), self.window - 1 + span.size
        own = 1, first, place + span.size - first
        return _Row(span.size, queries, bases, keys.narrow(*own), values.narrow(*own), seen)

    def _base(self, store: Store, tokens: int) -> list[Tensor]:
        return [part.narrow(1, 0, tokens) for part in store.layers[self.index]]

    def _by_kernel(self, row: _Row) -> Tensor:
        """By torch's kernel, which never holds all the scores at once."""
        keys, values = row.keys, row.values
        if row.bases:
            pieces = [*(self._base(*base) for base in row.bases), [keys, values]]
            keys, values = (torch.cat(parts, dim=1) for parts in zip(*pieces, strict=True))
        if row.size == 1 and not row.bases:
            batch = row.queries[None], keys[None], values[None]
            return scaled_dot_product_attention(*batch, scale=1.0)[0]
        shape = len(keys), self.group, -1, -1
        output = scaled_dot_product_attention(
            row.queries.view(len(keys), row.size, self.group, -1).transpose(1, 2),
            keys[:, None].expand(shape),
            values[:, None].expand(shape),
            self.this.mask(row.size, row.seen, self.window, 1, keys),
            scale=1.0,
        )
        return output.transpose(1, 2).flatten(1, 2)

    def _by_products(self, rows: list[_Row]) -> list[Tensor]:
        """By plain products, with one for all the rows that share a base, such as a prompt."""
        readers: dict[tuple[Store, int], list[int]] = defaultdict(list)
        for place, row in enumerate(rows):
            for base in row.bases:
                readers[base].append(place)

        # For each base and reader: the scores at first, and the weights later.
        shares: dict[tuple[tuple[Store, int], int], Tensor] = {}
        for base, places in readers.items():
            scores = self._together([rows[at].queries for at in places], self._base(*base)[0].mT)
            shares.update(zip([(base, at) for at in places], scores, strict=True))

        outputs = []
        for place, row in enumerate(rows):
            own = torch.bmm(row.queries, row.keys.mT)
            if row.bases:
                names = [(base, place) for base in row.bases]
                parts = [*map(shares.__getitem__, names), own]
                weights = self._weights(torch.cat(parts, dim=2), row)
                *of_bases, own = weights.split_with_sizes([p.shape[2] for p in parts], dim=2)
                shares.update(zip(names, of_bases, strict=True))
            else:
                own = self._weights(own, row)
            outputs.append(torch.bmm(own, row.values))

        for base, places in readers.items():
            sums = self._together([shares[base, at] for at in places], self._base(*base)[1])
            for place, part in zip(places, sums, strict=True):
                outputs[place] += part
        return outputs

    @staticmethod
    def _together(lefts: list[Tensor], right: Tensor) -> Sequence[Tensor]:
        if len(lefts) == 1:
            return [torch.bmm(lefts[0], right)]
        product = torch.bmm(torch.cat(lefts, dim=1), right)
        return product.split_with_sizes([left.shape[1] for left in lefts], dim=1)

    def _weights(self, scores: Tensor, row: _Row) -> Tensor:
        if self.softcap is not None:
            scores = torch.tanh(scores / self.softcap) * self.softcap
        if row.size > 1 or row.seen > (self.window or row.seen):
            scores += self.this.mask(row.size, row.seen, self.window, self.group, scores)
        if self.sinks is None:
            return scores.softmax(dim=2)
        # A sink is a score for attending to nothing.
        sinks = self.sinks.view(-1, self.group, 1).repeat(1, row.size, 1).to(scores.dtype)
        return torch.cat((scores, sinks), dim=2).softmax(dim=2)[..., :-1]


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Window,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes (1, head, token, dim) and gives (1, token, head, dim), as transformers' own do."""
    if unknown := [name for name in others.keys() - _IGNORED if others[name] is not None]:
        raise NotImplementedError(f"its attention takes {min(unknown)}")
    this = current_batch.get()
    _, heads, length, dim = key.shape
    group = query.shape[1] // heads
    # The window is read from the mask, as in transformers' own: not every model passes the number.
    layer = _Layer(this, next(this.layers), attention_mask.size, group, softcap, s_aux)

    query = query * (dim**-0.5 if scaling is None else scaling)
    queries = query.reshape(heads, group, length, dim).transpose(1, 2).reshape(heads, -1, dim)
    outputs = layer.attend(queries, key[0], value[0])
    output = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)
    output = output.reshape(heads, length, group, -1).transpose(0, 1)
    return output.reshape(1, length, heads * group, -1).contiguous(), None


def _window(*, local_size: int | None = None, use_vmap: bool = False, **_: Any) -> _Window:
    if use_vmap:
        raise NotImplementedError("it lays a mask of its own over the causal one")
    return _Window(local_size)


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _window)

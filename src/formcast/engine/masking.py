"""The masks for a pass, packed as the kernel writes them, and the head's rows that they need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from formcast.engine.sequence import Position
from formcast.errors import FormcastError
from formcast.masks import Vocabulary, fill_masks

Masks: TypeAlias = NDArray[np.int32]

# Cutting the head copies its rows first, which pays only for a small share of them.
_LARGEST_CUT = 1 / 8


def masks_for(
    positions: Sequence[Position], vocabulary: Vocabulary, *, within_budget: bool = False
) -> Masks | None:
    """A mask for each position, or `None` if all allow every token.

    The budget counts only if asked for: the sampler first sees what the model would choose without
    it, which is how a row knows whether it was closed early.
    """
    if not any(p.cursor.matcher or p.index < p.row.least for p in positions):
        return None
    masks = np.empty((len(positions), vocabulary.mask_words), np.int32)
    _fill(positions, masks)
    for position, mask in zip(positions, masks, strict=True):
        cursor = position.cursor
        if position.row.error is not None:
            continue
        if (forced := cursor.forced) is not None:
            mask.fill(0)
            _bytes(mask)[forced >> 3] = 1 << (forced & 7)
            continue
        if cursor.matcher is not None and position.closing and not within_budget:
            cursor.matcher.fill_grammar_mask(mask.data)
        if position.index < position.row.least and cursor.can_end:
            _forbid_ending(mask, vocabulary)
    return masks


def allowed_ids(masks: Masks | None, vocabulary: Vocabulary) -> NDArray[np.intp] | None:
    """The tokens that any of the masks allows, if they are few."""
    if masks is None:
        return None
    bits = np.unpackbits(_bytes(np.bitwise_or.reduce(masks)), bitorder="little")[: len(vocabulary)]
    few = 0 < np.count_nonzero(bits) <= _LARGEST_CUT * len(vocabulary)
    return np.flatnonzero(bits) if few else None


def _fill(positions: Sequence[Position], masks: Masks) -> None:
    """A row whose grammar runs past a limit fails alone."""
    try:
        fill_masks([position.cursor.matcher for position in positions], masks.data)
    except FormcastError as error:
        if len(positions) > 1:
            for place in range(len(positions)):
                _fill(positions[place : place + 1], masks[place : place + 1])
        else:
            positions[0].row.fail(error)
            masks.fill(-1)


def _forbid_ending(mask: Masks, vocabulary: Vocabulary) -> None:
    """Clears the end tokens, unless nothing else is allowed."""
    rest = mask.copy()
    for token in vocabulary.eos_ids:
        _bytes(rest)[token >> 3] &= 0xFF ^ 1 << (token & 7)
    if rest.any():
        mask[:] = rest


def _bytes(mask: Masks) -> NDArray[np.uint8]:
    return mask.view(np.uint8)

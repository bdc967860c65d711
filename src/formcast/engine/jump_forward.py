"""Jump-forward decoding: tokens that the grammar forces need no pass of their own."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from formcast.engine.token_index import TokenIndex
from formcast.masks import Matcher


def forced_tokens(matcher: Matcher, before: Sequence[int], index: TokenIndex) -> tuple[int, ...]:
    """The tokens that must follow `before`, split as the tokenizer would.

    The last ones are held back where a longer legal token could take their place, as `",` can
    that of `"`. Otherwise the model would meet splits that it was never trained on.
    """
    forced = matcher.forced_bytes()
    if not forced:
        return ()
    tokens = index.split_after(before, forced)
    walker, start = matcher.copy(), 0
    ends = accumulate(len(index.pieces[token]) for token in tokens)
    for count, (token, end) in enumerate(zip(tokens, ends, strict=True)):
        places = range(max(start, len(forced) - index.longest), end)
        if not walker.allows(token) or any(
            can_outgrow(walker, forced[start:place], forced[place:], index) for place in places
        ):
            return tuple(tokens[:count])
        walker.accept(token)
        start = end
    return tuple(tokens)


def can_outgrow(matcher: Matcher, first: bytes, rest: bytes, index: TokenIndex) -> bool:
    """Whether, after the bytes `first`, some legal token begins with `rest` and goes on."""
    longer = index.longer_than(rest)
    if not len(longer) or (lead := index.split_anyhow(first)) is None:
        return False
    matcher = matcher.copy()
    for token in lead:
        if not matcher.allows(token):
            return False
        matcher.accept(token)
    words = np.empty(index.vocabulary.mask_words, np.int32)
    matcher.fill_grammar_mask(words.data)
    return bool((words[longer >> 5] >> (longer & 31) & 1).any())

"""Small helpers for driving matchers in tests."""

import numpy as np

from formcast import Grammar, Matcher, Vocabulary

BYTES = [bytes([byte]) for byte in range(256)]


def vocabulary_of(tokens, specials=(), **options):
    """`tokens`, then `specials`, then an end token."""
    everything = [*tokens, *specials, b"<end>"]
    special_ids = range(len(tokens), len(everything))
    return Vocabulary(everything, [len(everything) - 1], special_ids, **options)


def ids_in(words):
    return set(np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist())


def allowed(matcher, vocabulary):
    words = np.full(vocabulary.mask_words, -1, np.int32)
    matcher.fill_mask(words)
    return ids_in(words)


def allowed_texts(matcher, vocabulary):
    return {vocabulary.tokens[token] for token in allowed(matcher, vocabulary)}


def matcher_after(root, vocabulary, *pieces, max_tokens=None):
    matcher = Matcher(root if isinstance(root, Grammar) else Grammar(root), vocabulary, max_tokens)
    for piece in pieces:
        matcher.accept(vocabulary.tokens.index(piece))
    return matcher

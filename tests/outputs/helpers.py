"""Builds constrained types, and feeds texts through a matcher as the loop does."""

import random
import re
from array import array
from typing import Annotated

from pydantic import AfterValidator, Field

from formcast import Matcher, Vocabulary

SPECIALS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "<|python_tag|>"]
END = 256
BYTES = [bytes([byte]) for byte in range(256)]
PLAIN = Vocabulary([*BYTES, b"<end>"], [END])
WITH_SPECIALS = Vocabulary(
    [*BYTES, b"<end>", *map(str.encode, SPECIALS)], [END], range(257, 257 + len(SPECIALS))
)


def checked(kind):
    return Annotated[kind, AfterValidator(lambda value: value)]


def bounded(kind, **limits):
    return Annotated[kind, Field(**limits)]


def fed(grammar, text, vocabulary=PLAIN):
    matcher = Matcher(grammar, vocabulary)
    names = SPECIALS if vocabulary is WITH_SPECIALS else []
    for piece in re.split(f"({'|'.join(map(re.escape, SPECIALS))})", text):
        for token in [257 + names.index(piece)] if piece in names else piece.encode():
            matcher.accept(token)
    return matcher


def read(grammar, text, vocabulary=PLAIN):
    matcher = fed(grammar, text, vocabulary)
    assert matcher.can_end, text
    return grammar.reader.value(text, matcher.spans())


def partial(grammar, text):
    fed(grammar, text)
    return grammar.reader.stream().feed(text).partial


def random_text(grammar, seed, vocabulary=PLAIN):
    """A random valid text with its spans. Some walks favour extreme digits, and some end soon."""
    chance = random.Random(seed)
    budget = len(grammar.probe().completion) + chance.choice([4, 30, 120])
    favoured = chance.choice([b"9", b"0", b"123456789.-", b'",]}', b" "])
    matcher, words, tokens = Matcher(grammar, vocabulary, budget), array("i", bytes(64)), []
    while not matcher.finished:
        matcher.fill_mask(words)
        bits = int.from_bytes(words.tobytes(), "little")
        allowed = [token for token in range(len(vocabulary)) if bits >> token & 1]
        liked = [token for token in allowed if token > END or token in set(favoured)]
        tokens.append(chance.choice(liked if liked and chance.random() < 0.5 else allowed))
        matcher.accept(tokens[-1])
    return b"".join(vocabulary.tokens[token] for token in tokens[:-1]).decode(), matcher.spans()

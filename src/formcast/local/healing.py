"""Token healing, and the optional space between a prompt and its output.

Most tokens carry their space in front, which makes trouble at the end of a raw prompt:

- After "fell in", the model wants " 1989", but no number starts with a space. So the output may
  begin with one space, which is left out of its text.
- "fell in " ends in a lone space token, which the model has rarely seen before a word. Healing
  takes that token off the prompt, and has the output begin with its bytes.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from formcast.ir import Grammar
from formcast.ir.nodes import Concat, Repeat
from formcast.local.context import Context
from formcast.local.loaded_model import LoadedModel
from formcast.masks import Matcher
from formcast.outputs.json_values import JsonReader


class Healing(NamedTuple):
    healed: bytes = b""
    """The bytes of the prompt's last token, if it is taken off to be generated again."""
    optional_space: bool = False
    """Whether the output may begin with a space that is no part of its text."""

    def before(self, grammar: Grammar) -> Grammar:
        """`grammar` after the healed bytes and the optional space."""
        return _prefixed(grammar, self) if self.healed or self.optional_space else grammar


def healing_for(
    context: Context, grammar: Grammar | None, heal: bool | None, model: LoadedModel
) -> Healing:
    return Healing(_healed(context, heal, model), _allows_space(context, grammar, model))


def _healed(context: Context, heal: bool | None, model: LoadedModel) -> bytes:
    # A token that the model wrote is never healed: it would only choose the same one again.
    wanted = context.user_wrote_last and (context.last_char == " " if heal is None else heal)
    if not wanted or len(context.tokens) < 2 or context.tokens[-1] in model.token_index.specials:
        return b""
    return model.token_index.pieces[context.tokens[-1]]


def _allows_space(context: Context, grammar: Grammar | None, model: LoadedModel) -> bool:
    """A choice or a number is a new word after the prompt. Other texts may continue its last."""
    stripped = model.backend.tokenizer.strips_leading_space and not context.last_char
    if grammar is None or not (stripped or context.wants_space):
        return stripped
    if (choices := grammar.reader.choices()) is not None:
        return not any(choice.startswith(" ") for choice in choices)

    matcher = Matcher(grammar, model.vocabulary)
    first = np.empty(model.vocabulary.mask_words, np.int32)
    matcher.fill_mask(first.data)
    index = model.token_index
    if (first & index.starting_with(b" ")).any():
        return False
    if stripped or not (first & index.digit_mask).any():
        return stripped
    if (fixed := matcher.forced_bytes()) and grammar.matches(fixed.decode(errors="ignore")):
        # The grammar dictates this number, so the model has no first token to choose.
        return False
    words = first & ~(index.digit_mask | index.starting_with(b"+-.") | index.end_mask)
    return isinstance(grammar.reader, JsonReader) or not words.any()


@lru_cache(maxsize=16)
def _prefixed(grammar: Grammar, healing: Healing) -> Grammar:
    return Grammar(
        Concat(
            (healing.healed, Repeat(b" ", 0, 1) if healing.optional_space else b"", grammar.root)
        )
    )

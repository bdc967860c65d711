"""The options of a choice as tokens, and how likely the model finds each whole one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from formcast.api.options import Options
from formcast.engine.request import Continuation
from formcast.engine.token_index import TokenIndex
from formcast.errors import GrammarError
from formcast.ir import Grammar
from formcast.local.context import Context
from formcast.local.healing import Healing, healing_for
from formcast.local.loaded_model import LoadedModel
from formcast.local.scoring import score


class Spellings(NamedTuple):
    heals: bool
    """Whether they start with the prompt's last token, and so take its place."""
    options: dict[str, Continuation]
    """The tokens of each option that the vocabulary can spell."""


def spell(choices: Sequence[str], healing: Healing, index: TokenIndex) -> Spellings:
    """Each option in the tokens that are natural after the prompt."""
    healed = healing.healed.decode(errors="replace")
    healed = "" if "\ufffd" in healed else healed
    spelled = {}
    for choice in choices:
        for lead in (" ", "") if healing.optional_space and (choice or healed) else ("",):
            if (tokens := index.split_exactly(healed + lead + choice)) is not None:
                spelled[choice] = tuple(tokens)
                break
    # An option that is a prefix of another ("New York", "New York City") needs an end token. In
    # sorted order, it comes just before one of the longer ones.
    prefixes = {a for a, b in pairwise(sorted(spelled)) if b.startswith(a)}
    options = {
        c: Continuation(tokens, c in prefixes or not tokens) for c, tokens in spelled.items()
    }
    return Spellings(bool(healed), options)


def probabilities(
    model: LoadedModel, grammar: Grammar, contexts: Iterable[Context], options: Options
) -> list[list[float]]:
    """For each context, the probability of each option of `grammar`, normalized over them."""
    choices = grammar.reader.choices() or ()
    spellings_after = cache(partial(spell, choices, index=model.token_index))
    asked: list[Spellings] = []

    def questions() -> Iterator[tuple[Context, Iterable[Continuation]]]:
        for context in contexts:
            spellings = spellings_after(healing_for(context, grammar, options.heal, model))
            asked.append(spellings)
            if not spellings.options:
                raise GrammarError(
                    f"the model's vocabulary cannot spell {choices[0]!r:.60} or any other option\n"
                    "Write the options in characters that it has, or use another model"
                )
            tokens = context.tokens[: len(context.tokens) - spellings.heals]
            yield replace(context, tokens=tokens), spellings.options.values()

    results = []
    for logprobs, spellings in zip(score(model, questions(), options), asked, strict=True):
        totals = np.array([sum(tokens) for tokens in logprobs])
        weights = np.exp(totals - totals.max())
        shares = dict(zip(spellings.options, (weights / weights.sum()).tolist(), strict=True))
        results.append([shares.get(choice, 0.0) for choice in choices])
    return results

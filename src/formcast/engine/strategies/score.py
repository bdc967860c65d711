"""How likely the model finds each whole option of a choice."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import torch

from formcast.api.options import Options
from formcast.api.prompts import Context
from formcast.api.request_builder import RequestBuilder
from formcast.engine.cache import CacheHandle, Request
from formcast.errors import GrammarError, ModelError
from formcast.sampling import filters

if TYPE_CHECKING:
    from formcast.api.model import Model

# Very many options take more than one pass: each position has a logit for every token, and each
# option its own copy of the prompt's cache.
_MAX_POSITIONS = 256
_MAX_CACHED_TOKENS = 16_384


class _Spelling(NamedTuple):
    tokens: list[int]
    ends: bool
    """Whether an end token is scored too, to tell this option from one that goes on."""

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(self.tokens if self.ends else self.tokens[:-1])


def option_probabilities(
    choices: Sequence[str], context: Context, target: RequestBuilder, model: Model, options: Options
) -> list[float]:
    context, spellings = _spelled(choices, context, target, model, options)
    if not spellings:
        raise GrammarError(
            f"the model's vocabulary cannot spell {choices[0]!r:.60} or any other option\n"
            "Write the options in characters that it has, or use another model"
        )
    if max(len(spelling.inputs) for spelling in spellings.values()) > context.room(model.backend):
        raise ModelError(
            "the prompt leaves too little of the model's context for the longest option\n"
            "Shorten it, or use a model with a longer context"
        )
    # Options that differ in their last token only are read off the same logits.
    readers: dict[tuple[int, ...], list[str]] = {}
    for choice, spelling in spellings.items():
        readers.setdefault(spelling.inputs, []).append(choice)

    ends = list(model.vocabulary.eos_ids)
    scores = {}
    for inputs, logprobs in _logprobs(list(readers), context, model, options):
        for choice in readers[inputs]:
            tokens, with_end = spellings[choice]
            score = logprobs[list(range(len(tokens))), tokens].sum()
            scores[choice] = score + logprobs[-1, ends].logsumexp(0) if with_end and ends else score
    totals = torch.stack(list(scores.values()))
    shares = dict(zip(scores, totals.cpu().double().softmax(0).tolist(), strict=True))
    return [shares.get(choice, 0.0) for choice in choices]


def _spelled(
    choices: Sequence[str], context: Context, target: RequestBuilder, model: Model, options: Options
) -> tuple[Context, dict[str, _Spelling]]:
    """The options that the vocabulary can spell, in their tokens, and the context before them."""
    leads = (" ", "") if target.may_lead(context) else ("",)
    healed = target.healed(context, options).decode(errors="replace")
    if healed and "\ufffd" not in healed:
        context = replace(context, tokens=context.tokens[:-1])
    else:
        healed = ""
    spelled = {}
    for choice in choices:
        for lead in leads if choice or healed else ("",):
            if (tokens := model._lexicon.split_exactly(healed + lead + choice)) is not None:
                spelled[choice] = tokens
                break
    # In sorted order, an option that starts others comes just before one of them.
    prefixes = {a for a, b in pairwise(sorted(spelled)) if b.startswith(a)}
    return context, {
        choice: _Spelling(tokens, choice in prefixes or not tokens)
        for choice, tokens in spelled.items()
    }


def _logprobs(
    inputs: list[tuple[int, ...]], context: Context, model: Model, options: Options
) -> Iterator[tuple[tuple[int, ...], torch.Tensor]]:
    """For each of `inputs`, the log-probabilities before its first token and after each one."""
    share = "prefix" in options.shortcuts
    size = max(_MAX_CACHED_TOKENS // len(context), options.batch_size)
    size = min(size, _MAX_POSITIONS // (max(map(len, inputs)) + 1) or 1)
    for start in range(0, len(inputs), size):
        group = inputs[start : start + size]
        requests = [
            Request(CacheHandle(), context.source, [*context.tokens, *tokens], len(tokens) + 1)
            for tokens in group
        ]
        try:
            logits = model._slots.extend(requests, share=share)
        finally:
            for request in requests:
                model._slots.release(request.lease, len(context.tokens) if share else 0)
        parts = torch.split(filters.finite(logits).log_softmax(1), [r.logits for r in requests])
        yield from zip(group, parts, strict=True)

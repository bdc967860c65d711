"""The log-probabilities of given tokens, through the engine. What contexts share is read once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from formcast.api.options import Options
from formcast.engine.request import Continuation, ScoreRequest, Scores
from formcast.engine.tokens import TokenPrompt
from formcast.errors import ContextLengthError
from formcast.local.context import Context
from formcast.local.loaded_model import LoadedModel
from formcast.local.window import results_in_order

Question: TypeAlias = tuple[Context, Iterable[Continuation | Sequence[int]]]
"""A context, and continuations of it."""


def score(
    model: LoadedModel, questions: Iterable[Question], options: Options
) -> list[list[list[float]]]:
    """For each question and each of its continuations, the log-probability of each token.

    One that `ends` has one more, that of any end token. Of `options`, `batch_size` and
    `shortcuts` apply.
    """
    answers = _scores(model, questions, (), options)
    return [[scores.tokens for scores in answer] for answer in answers]


def read_logprobs(
    model: LoadedModel, texts: Iterable[tuple[Context, int]], ids: Sequence[int], options: Options
) -> list[NDArray[np.float32]]:
    """For each context and count: the log-probabilities of `ids` after each of its last tokens."""

    def questions() -> Iterator[Question]:
        for context, count in texts:
            start = len(context.tokens) - count + 1
            # The logits after a continuation's last token are not computed, so any will do.
            yield replace(context, tokens=context.tokens[:start]), [[*context.tokens[start:], 0]]

    answers = _scores(model, questions(), tuple(map(int, ids)), options)
    return [np.array(scores.watched, np.float32) for [scores] in answers]


def _scores(
    model: LoadedModel, questions: Iterable[Question], watched: tuple[int, ...], options: Options
) -> list[tuple[Scores, ...]]:
    requests = (_request(model, question, watched, options) for question in questions)
    return [update.scores for update in results_in_order(model, requests, options.batch_size)]


def _request(
    model: LoadedModel, question: Question, watched: tuple[int, ...], options: Options
) -> ScoreRequest:
    context, given = question
    continuations = [
        it if isinstance(it, Continuation) else Continuation(tuple(it)) for it in given
    ]
    longest = max((len(it.tokens) + it.ends - 1 for it in continuations), default=0)
    if longest > context.room(model):
        raise ContextLengthError(
            "the prompt leaves too little of the model's context for the longest option\n"
            "Shorten it, or use a model with a longer context"
        )
    return ScoreRequest(
        prompt=TokenPrompt(context.tokens, context.source, context.media),
        shortcuts=options.shortcuts,
        batch_size=options.batch_size,
        continuations=tuple(continuations),
        watched=watched,
    )

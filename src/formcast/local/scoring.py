"""The log-probabilities of given tokens, through the engine. What contexts share is read once."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from formcast.api.options import Options
from formcast.engine.request import Continuation, ScoreRequest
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

    A continuation that `ends` also gets that of an end token. Only the options `batch_size` and
    `shortcuts` apply.
    """
    requests = (_request(model, *question, options) for question in questions)
    return [update.scores for update in results_in_order(model, requests, options.batch_size)]


def _request(
    model: LoadedModel,
    context: Context,
    given: Iterable[Continuation | Sequence[int]],
    options: Options,
) -> ScoreRequest:
    continuations = [
        it if isinstance(it, Continuation) else Continuation(tuple(it)) for it in given
    ]
    longest = max((len(it.tokens) + it.ends - 1 for it in continuations), default=0)
    if longest > context.tokens_left(model):
        raise ContextLengthError(
            "the prompt leaves too little of the model's context for the longest option\n"
            "Shorten it, or use a model with a longer context"
        )
    return ScoreRequest(
        prompt=TokenPrompt(context.tokens, context.source, context.media),
        shortcuts=options.shortcuts,
        batch_size=options.batch_size,
        continuations=tuple(continuations),
    )

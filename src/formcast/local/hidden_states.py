"""The hidden states of a text's tokens, through the engine. Tasks learn from them."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from formcast.api.options import Options
from formcast.engine.request import HiddenStatesRequest
from formcast.engine.tokens import TokenPrompt
from formcast.errors import ModelError, OptionError
from formcast.local.context import Context
from formcast.local.loaded_model import LoadedModel
from formcast.local.window import results_in_order


def hidden_states(
    model: LoadedModel,
    texts: Iterable[tuple[Context, int]],
    depths: Sequence[float],
    options: Options,
) -> Generator[NDArray[np.float32], None, None]:
    """For each context and count, the states of its last `count` tokens, as (token, layer, width).

    Each of `depths`, from 0 to 1, names a layer: 0.5 of 30 layers is the output of the 15th. Two
    that name the same layer give it once, and a back end that has only its last layer gives that.
    The tokens before the last `count` may come from the prefix cache.

    `texts` is read at most two batches ahead. Of `options`, `batch_size` and `shortcuts` apply.
    """
    if not model.has_hidden_states:
        raise ModelError(
            "this model gives no hidden states: use a decoder-only model of models.transformers "
            "or models.llamacpp"
        )
    if not len(depths) or not all(0 <= depth <= 1 for depth in depths):
        raise OptionError(f"depths={depths!r}: give one or more numbers from 0 to 1")
    requests = (_request(model, *text, tuple(depths), options) for text in texts)
    with closing(results_in_order(model, requests, options.batch_size)) as updates:
        for update in updates:
            assert update.hidden_states is not None
            yield update.hidden_states


def _request(
    model: LoadedModel, context: Context, count: int, depths: tuple[float, ...], options: Options
) -> HiddenStatesRequest:
    context.tokens_left(model)
    if not 0 <= count <= len(context.tokens):
        raise OptionError(f"a text of {len(context.tokens):,} tokens has no last {count:,}")
    return HiddenStatesRequest(
        prompt=TokenPrompt(context.tokens, context.source, context.media),
        shortcuts=options.shortcuts,
        batch_size=options.batch_size,
        count=count,
        depths=depths,
    )

"""The parts of a reply that several routes write alike."""

import secrets
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from formcast.api import TokenRecord, Usage
from formcast.server.endpoint import Events, Json, event
from formcast.server.errors import api_error
from formcast.server.generation import Generation

_LEAST_LOGPROB = -9999.0
"""What the protocol gives for minus infinity, which JSON cannot spell."""


def new_id(prefix: str) -> str:
    """It cannot be guessed, since an item's id is all that it takes to read the stored item."""
    return prefix + secrets.token_hex(16)


def heading(prefix: str, kind: str, model: str) -> Json:
    """What a completion starts with, and each of its chunks."""
    return {"id": new_id(prefix), "object": kind, "created": int(time.time()), "model": model}


def logprobs_of(tokens: Iterable[TokenRecord]) -> list[Json]:
    return [_scored(token) | {"top_logprobs": list(map(_scored, token.top))} for token in tokens]


def completion_usage(generation: Generation) -> Json:
    usage = generation.usage()
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.prompt_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": generation.reasoning_tokens()},
    }


def response_usage(usage: Usage, reasoning_tokens: int = 0) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.output_tokens,
    }


async def completion_events(
    head: Json, choices: AsyncGenerator[Json, None], generation: Generation, include_usage: bool
) -> Events:
    """A chunk for each of `choices`, then the usage or the error, then the mark of the end."""
    try:
        async with aclosing(choices):
            async for choice in choices:
                yield event(head | {"choices": [choice]})
        if include_usage:
            yield event(head | {"choices": [], "usage": completion_usage(generation)})
    except Exception as error:
        yield event({"error": api_error(error).details()})
    yield "data: [DONE]\n\n"


def _scored(token: TokenRecord) -> Json:
    return {
        "token": token.bytes.decode(errors="replace"),
        "bytes": list(token.bytes),
        "logprob": max(token.logprob, _LEAST_LOGPROB),
    }

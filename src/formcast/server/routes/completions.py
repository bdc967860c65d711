"""`POST /v1/completions`: raw prompts, which reach the model as they are."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from itertools import accumulate
from typing import Annotated, Literal

from pydantic import Field

from formcast.api import TokenRecord
from formcast.server import limits
from formcast.server.bodies import OneOrMore
from formcast.server.constraints import Constraint
from formcast.server.endpoint import Events, Json
from formcast.server.errors import ApiError
from formcast.server.fields import Budget, Format, GeneratingBody, Job, Samples, TopLogprobs
from formcast.server.generation import Generation, Output
from formcast.server.routes.replies import completion_events, completion_usage, heading, logprobs_of
from formcast.server.service import Service

FREE_TEXT_TOKENS = 16
"""The protocol's default budget. A typed output has all that the context leaves."""


class CompletionBody(GeneratingBody):
    prompt: Annotated[list[str], Field(min_length=1, max_length=limits.MAX_OUTPUTS), OneOrMore]
    response_format: Format | None = None
    max_tokens: Budget | None = None
    n: Samples = 1
    logprobs: TopLogprobs | None = None
    best_of: Literal[1] = 1
    echo: Literal[False] = False

    def job(self) -> Job:
        if (outputs := len(self.prompt) * self.n) > limits.MAX_OUTPUTS:
            raise ApiError(
                f"that makes {outputs} outputs: ask for {limits.MAX_OUTPUTS} at most", "n"
            )
        constraint = Constraint(self.answer(self.response_format, "response_format"))
        budget = self.max_tokens or (None if constraint.answer else FREE_TEXT_TOKENS)
        return Job(self.prompt, constraint, self.options(constraint, budget, self.n, self.logprobs))


async def answer(body: CompletionBody, service: Service) -> Json | Events:
    generation = await service.generate(body)
    head = heading("cmpl-", "text_completion", service.settings.name)
    if body.stream:
        pieces = _pieces(generation, body)
        return completion_events(head, pieces, generation, body.stream_options.include_usage)

    choices = []
    for index, output in enumerate(await generation.finish()):
        start = len(body.prompt[index // body.n])
        scores = None if body.logprobs is None else _logprobs(output.tokens, start)
        choices.append(_choice(index, output, str(output.completion), scores))
    return head | {"choices": choices, "usage": completion_usage(generation)}


async def _pieces(generation: Generation, body: CompletionBody) -> AsyncGenerator[Json, None]:
    offsets = [len(prompt) for prompt in body.prompt for _ in range(body.n)]
    async with aclosing(generation.chunks()) as chunks:
        async for chunk, output in chunks:
            scores = None
            if body.logprobs is not None:
                scores = _logprobs(chunk.tokens, offsets[chunk.index])
                offsets[chunk.index] += sum(map(len, scores["tokens"]))
            yield _choice(chunk.index, output, chunk.text, scores)


def _choice(index: int, output: Output, text: str, logprobs: Json | None) -> Json:
    choice = {"index": index, "text": text, "finish_reason": output.finish_reason}
    return choice | {"logprobs": logprobs} | output.remarks()


def _logprobs(tokens: Sequence[TokenRecord], start: int) -> Json:
    """This route's older form: a list for each field. `start` is the first token's offset."""
    entries = logprobs_of(tokens)
    texts = [entry["token"] for entry in entries]
    return {
        "tokens": texts,
        "token_logprobs": [entry["logprob"] for entry in entries],
        "top_logprobs": [
            {top["token"]: top["logprob"] for top in (*entry["top_logprobs"], entry)}
            for entry in entries
        ],
        "text_offset": list(accumulate(map(len, texts), initial=start))[:-1],
    }

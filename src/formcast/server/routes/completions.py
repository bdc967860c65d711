"""`POST /v1/completions`: raw prompts, which reach the model as they are."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from itertools import accumulate
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BeforeValidator, Field, PlainValidator

from formcast.api import TokenRecord
from formcast.api.prompts import TokenizedText
from formcast.models import Model
from formcast.server import limits
from formcast.server.bodies.generating import (
    GeneratingBody,
    GenerationSpec,
    ResponseFormat,
    TopLogprobs,
)
from formcast.server.constraints import Constraint
from formcast.server.endpoint import Events, Json
from formcast.server.errors import ApiError
from formcast.server.generation import Generation, Output
from formcast.server.pacing import off_loop
from formcast.server.routes.replies import completion_events, completion_usage, heading, logprobs_of
from formcast.server.service import Service

FREE_TEXT_TOKENS = 16
"""The protocol's default budget. A typed output has all that the context leaves."""


def _is_tokens(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is int for item in value)


def _text_or_tokens(prompt: Any) -> Any:
    if not isinstance(prompt, str) and not _is_tokens(prompt):
        raise ValueError("give a string, or a list of token ids")
    return prompt


def _as_prompts(value: Any) -> Any:
    return [value] if isinstance(value, str) or _is_tokens(value) else value


RawPrompt = Annotated[str | list[int], PlainValidator(_text_or_tokens)]


class CompletionBody(GeneratingBody):
    prompt: Annotated[
        list[RawPrompt],
        Field(min_length=1, max_length=limits.MAX_OUTPUTS),
        BeforeValidator(_as_prompts),
    ]
    response_format: ResponseFormat | None = None
    logprobs: TopLogprobs | None = None
    best_of: Literal[1] = 1

    def with_tokens_decoded(self, model: Model) -> Self:
        """With each list of token ids as a text that keeps those ids. The offsets need a text."""
        texts = [it if isinstance(it, str) else _decoded(it, model) for it in self.prompt]
        return self.model_copy(update={"prompt": texts})

    def job(self) -> GenerationSpec:
        if (outputs := len(self.prompt) * self.n) > limits.MAX_OUTPUTS:
            raise ApiError(
                f"that makes {outputs} outputs: ask for {limits.MAX_OUTPUTS} at most", "n"
            )
        constraint = Constraint(self.answer(self.response_format, "response_format"))
        budget = None if constraint.answer else FREE_TEXT_TOKENS
        prompts = cast(list[str], self.prompt)
        return GenerationSpec(prompts, constraint, self.options(constraint, self.logprobs, budget))


def _decoded(tokens: list[int], model: Model) -> TokenizedText:
    pieces = model.vocabulary.tokens
    if not 0 <= min(tokens) <= max(tokens) < len(pieces):
        raise ApiError(f"this model's token ids go from 0 to {len(pieces) - 1:,}", "prompt")
    return TokenizedText(b"".join(pieces[id] for id in tokens).decode(errors="replace"), tokens)


async def answer(body: CompletionBody, service: Service) -> Json | Events:
    body = await off_loop(body.size, body.with_tokens_decoded, service.model)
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
    return choice | {"logprobs": logprobs} | output.extra_fields()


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

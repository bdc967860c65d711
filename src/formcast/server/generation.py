"""`Generation`: a request's running outputs, in the terms that all of OpenAI's routes share."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Literal

from formcast.api import Chunk, Completion, TokenRecord, Usage
from formcast.files.results.lines import evidence_json
from formcast.masks import Vocabulary
from formcast.server.bodies.generating import GenerationSpec
from formcast.server.calls import Call, CallBuffer
from formcast.server.constraints import TypeSource
from formcast.server.errors import ApiError, is_model_failure, server_error
from formcast.server.health import Health
from formcast.server.metrics import Metrics


@dataclass(slots=True)
class Output:
    """One output, as far as it has come."""

    call_buffer: CallBuffer
    reasoning: list[str] = field(default_factory=list)
    content: list[str] = field(default_factory=list)
    tokens: list[TokenRecord] = field(default_factory=list)
    completion: Completion | None = None
    finish_reason: Literal["stop", "length", "tool_calls"] | None = None
    closed_early: bool = False
    """Whether it is valid only because it was closed to fit the budget."""

    @property
    def calls(self) -> list[Call]:
        return self.call_buffer.sent

    def extra_fields(self) -> dict[str, Any]:
        """What we add to OpenAI's reply: that it was closed early, and a task's confidence."""
        evidence = evidence_json(self.completion) if self.completion else {}
        return evidence | ({"closed_early": True} if self.closed_early else {})


@dataclass(slots=True)
class Generation:
    job: GenerationSpec
    stream: AsyncGenerator[Chunk, None]
    vocabulary: Vocabulary | None
    """`None` for a task on a remote model."""
    metrics: Metrics
    health: Health
    began: float
    outputs: list[Output] = field(init=False)
    """The first prompt's samples, then the second's, and so on."""

    def __post_init__(self) -> None:
        count = len(self.job.prompts) * self.job.samples
        self.outputs = [Output(CallBuffer(self.job.constraint.tools)) for _ in range(count)]

    async def chunks(self) -> AsyncGenerator[tuple[Chunk, Output], None]:
        """Each chunk, and its output with the chunk added. Closing this frees the rows."""
        is_first = True
        async with aclosing(self.stream):
            try:
                with self.health.watching():
                    async for chunk in self.stream:
                        if is_first:
                            waited, is_first = time.perf_counter() - self.began, False
                            self.metrics.first_token_seconds.observe(waited)
                        yield self._add(chunk), self.outputs[chunk.index]
            except Exception as error:
                self.metrics.outputs.labels("error").inc()
                if is_model_failure(error):
                    raise server_error(error, str(error)) from error
                raise
        self.metrics.count_tokens(self.usage())

    async def finish(self) -> list[Output]:
        async with aclosing(self.chunks()) as chunks:
            async for _ in chunks:
                pass
        return self.outputs

    def usage(self) -> Usage:
        """The request's tokens. A prompt counts once, however many samples it has."""
        usages = [output.completion.usage for output in self.outputs if output.completion]
        n = self.job.samples
        prompts = [usages[start : start + n] for start in range(0, len(usages), n)]
        return Usage(
            prompt_tokens=sum(samples[0].prompt_tokens for samples in prompts),
            cached_tokens=sum(min(usage.cached_tokens for usage in samples) for samples in prompts),
            output_tokens=sum(usage.output_tokens for usage in usages),
            forced_tokens=sum(usage.forced_tokens for usage in usages),
            drafted_tokens=sum(usage.drafted_tokens for usage in usages),
        )

    def reasoning_tokens(self) -> int:
        """How many of the output tokens begin before the end of their output's reasoning."""
        count = 0
        for completion in (output.completion for output in self.outputs):
            if completion and completion.reasoning and self.vocabulary is not None:
                pieces = [self.vocabulary.tokens[token] for token in completion.token_ids]
                reasoning = completion.reasoning.encode()
                end = b"".join(pieces).find(reasoning) + len(reasoning)
                count += sum(start < end for start in accumulate(map(len, pieces[:-1]), initial=0))
        return count

    def _add(self, chunk: Chunk) -> Chunk:
        """Adds a chunk to its output, and gives it back with the calls that may be sent so far."""
        output, completion = self.outputs[chunk.index], chunk.completion
        is_cut = completion is not None and completion.finish_reason in ("length", "closed")
        if completion is not None and completion.error is not None and not is_cut:
            raise completion.error
        output.reasoning.append(chunk.reasoning)
        output.content.append(chunk.content)
        output.tokens += chunk.tokens
        calls = list(output.call_buffer.add(chunk.calls))
        if completion is not None and completion.finish_reason == "stop" and not output.calls:
            _refuse_shortened(self.job.constraint.answer, "".join(output.content))
        if completion is not None:
            if is_cut:
                output.finish_reason = "length"
            else:
                calls += output.call_buffer.finish()
                output.finish_reason = "tool_calls" if output.calls else "stop"
            is_typed = self.job.constraint.answer is not None
            output.closed_early = is_typed and completion.finish_reason == "closed"
            output.completion = completion
            self.metrics.outputs.labels(completion.finish_reason).inc()
        # Copying `partial` would build it, which takes longer the longer the output is.
        return replace(chunk, calls=tuple(calls), partial=None)


def _refuse_shortened(answer: TypeSource | None, content: str) -> None:
    """A stop string can cut a number or a choice and leave another valid one, as 100 becomes 1.

    The library refuses any other cut JSON, which is not valid. A regex or a grammar may rely on a
    stop string to end it.
    """
    language = answer and answer.language
    if language == "choice" or (language == "json" and content[-1:].isdigit()):
        raise ApiError(f"it cut the answer short at {content[-40:]!r}: leave it out", "stop")

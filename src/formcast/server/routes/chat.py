"""`POST /v1/chat/completions`"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Literal

from formcast.api import Chunk, TokenRecord
from formcast.server.bodies.conversation import ConversationBody, Effort
from formcast.server.bodies.generating import GenerationSpec, ResponseFormat, TopLogprobs
from formcast.server.bodies.messages import ChatMessages
from formcast.server.calls import Call
from formcast.server.endpoint import Events, Json
from formcast.server.errors import ApiError
from formcast.server.generation import Generation, Output
from formcast.server.routes.replies import completion_events, completion_usage, heading, logprobs_of
from formcast.server.service import Service
from formcast.server.task_chat import generation_for


class ChatBody(ConversationBody):
    messages: ChatMessages
    response_format: ResponseFormat | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    reasoning_effort: Effort | None = None
    modalities: list[Literal["text"]] | None = None

    def job(self) -> GenerationSpec:
        if self.top_logprobs and not self.logprobs:
            raise ApiError("it needs logprobs to be true", "top_logprobs")
        if self.stream and any(tool.is_custom for tool in self.offered_tools()):
            message = "chat chunks have no form for a custom tool's call: stream /v1/responses"
            raise ApiError(message, "stream")
        return self.conversation_job(
            [message.for_template() for message in self.messages],
            self.answer(self.response_format, "response_format"),
            effort=self.reasoning_effort,
            top_logprobs=self.top_logprobs if self.logprobs else None,
        )


async def answer(body: ChatBody, service: Service) -> Json | Events:
    generation = await generation_for(body, service)
    name = service.name_for(body.model)
    if body.stream:
        head = heading("chatcmpl-", "chat.completion.chunk", name)
        deltas = _deltas(generation, body.logprobs)
        return completion_events(head, deltas, generation, body.stream_options.include_usage)

    head = heading("chatcmpl-", "chat.completion", name)
    choices = [
        _choice(index, output, _logprobs(output.tokens) if body.logprobs else None)
        | {"message": _message(output)}
        for index, output in enumerate(await generation.finish())
    ]
    return head | {"choices": choices, "usage": completion_usage(generation)}


async def _deltas(generation: Generation, logprobs: bool) -> AsyncGenerator[Json, None]:
    """Clients join repeated strings, so a role, an id or a name is sent only once."""
    for index, output in enumerate(generation.outputs):
        yield _choice(index, output, None) | {"delta": {"role": "assistant", "content": ""}}
    async with aclosing(generation.chunks()) as chunks:
        async for chunk, output in chunks:
            delta = _delta(chunk, output)
            scores = _logprobs(chunk.tokens) if logprobs and chunk.tokens else None
            if delta or scores or output.finish_reason:
                yield _choice(chunk.index, output, scores) | {"delta": delta}


def _delta(chunk: Chunk, output: Output) -> Json:
    calls: dict[int, Json] = {}
    for piece in chunk.calls:
        entry = calls.setdefault(piece.index, {"index": piece.index, "function": {"arguments": ""}})
        entry["function"]["arguments"] += piece.arguments
        if piece.name is not None:
            entry |= {"id": output.calls[piece.index].id, "type": "function"}
            entry["function"]["name"] = piece.name
    fields = {
        "reasoning_content": chunk.reasoning,
        "content": chunk.content,
        "tool_calls": list(calls.values()),
    }
    return {name: value for name, value in fields.items() if value}


def _choice(index: int, output: Output, logprobs: Json | None) -> Json:
    choice = {"index": index, "finish_reason": output.finish_reason, "logprobs": logprobs}
    return choice | output.extra_fields()


def _logprobs(tokens: Sequence[TokenRecord]) -> Json:
    return {"content": logprobs_of(tokens), "refusal": None}


def _message(output: Output) -> Json:
    content = "".join(output.content)
    message: Json = {"role": "assistant", "content": content, "refusal": None}
    if reasoning := "".join(output.reasoning):
        message["reasoning_content"] = reasoning
    if output.calls:
        message |= {"content": content or None, "tool_calls": list(map(_call, output.calls))}
    return message


def _call(call: Call) -> Json:
    name = call.tool.full_name
    if call.tool.is_custom:
        return {"id": call.id, "type": "custom", "custom": {"name": name, "input": call.input}}
    function = {"name": name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}

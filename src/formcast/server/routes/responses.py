"""`POST /v1/responses`, where each request brings its conversation, as items or their ids."""

import time
from contextlib import aclosing
from itertools import count
from typing import Any, Literal

from pydantic import Field

from formcast.server.bodies.base import Fields
from formcast.server.bodies.conversation import ConversationBody, Effort
from formcast.server.bodies.generating import GenerationSpec, ResponseFormat, TopLogprobs
from formcast.server.bodies.messages import InputItems, messages_of
from formcast.server.bodies.tools import tools_in
from formcast.server.constraints import Tool
from formcast.server.endpoint import Events, Json, event
from formcast.server.errors import api_error
from formcast.server.generation import Generation
from formcast.server.routes.output_items import OutputItems
from formcast.server.routes.replies import new_id, response_usage
from formcast.server.service import Service
from formcast.server.task_chat import generation_for


class TextConfig(Fields):
    strict_fields = dict.fromkeys(
        ["format", "response_format", "type", "schema", "json_schema"], "give it in text.format"
    )

    format: ResponseFormat | None = None


class ReasoningConfig(Fields):
    # Reasoning is given whole and in the clear, so `summary` is passed over.
    effort: Effort | None = None


class ResponseBody(ConversationBody):
    input: InputItems
    instructions: str | None = None
    text: TextConfig = TextConfig()
    reasoning: ReasoningConfig = ReasoningConfig()
    n: Literal[1] = 1
    top_logprobs: TopLogprobs = 0
    include: list[str] = Field([])
    store: bool = True
    metadata: Any = None

    def offered_tools(self) -> list[Tool]:
        tools = super().offered_tools()
        for place, item in enumerate(self.input):
            tools += tools_in(item.tools, f"input[{place}].tools")
        return tools

    def job(self) -> GenerationSpec:
        messages = messages_of(self.input)
        if self.instructions:
            messages.insert(0, {"role": "system", "content": self.instructions})
        scored = self.top_logprobs or "message.output_text.logprobs" in self.include
        return self.conversation_job(
            messages,
            self.answer(self.text.format, "text.format"),
            effort=self.reasoning.effort,
            top_logprobs=self.top_logprobs if scored else None,
        )

    def echo(self) -> Json:
        """The settings that a response repeats."""
        names = {"instructions", "metadata", "parallel_tool_calls", "top_p", "top_logprobs"}
        names |= {"reasoning", "text", "tools", "tool_choice"}
        echo = self.model_dump(include=names, by_alias=True, exclude_none=True)
        echo["tools"] = [tool for tool in echo["tools"] if tool["type"] != "hosted"]
        # A conversation that is too long is refused, and never cut, whatever was asked.
        echo |= {"max_output_tokens": self.budget(), "truncation": "disabled"}
        if self.text.format is None or self.text.format.type != "json_schema":
            echo["text"]["format"] = {"type": self.text.format.type if self.text.format else "text"}
        if self.tool_choice.type == "mode":
            echo["tool_choice"] = self.tool_choice.mode
        elif self.tool_choice.is_forced:
            echo["tool_choice"] = {"type": self.tool_choice.type, "name": self.tool_choice.name}
        return echo


async def answer(body: ResponseBody, service: Service) -> Json | Events:
    body = body.model_copy(update={"input": service.items.resolved(body.input)})
    generation = await generation_for(body, service)
    response: Json = body.echo() | {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": service.name_for(body.model),
        "temperature": generation.job.options["temperature"],
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
    }
    items = OutputItems(service.items if body.store else None)
    if body.stream:
        return _events(response, items, generation)
    async with aclosing(generation.chunks()) as chunks:
        async for chunk, output in chunks:
            items.add(chunk, output)
    return _finished(response, items, generation)


async def _events(response: Json, items: OutputItems, generation: Generation) -> Events:
    numbers = count()

    def numbered(kind: str, fields: Json) -> str:
        return event({"type": kind, "sequence_number": next(numbers)} | fields, kind)

    yield numbered("response.created", {"response": response})
    yield numbered("response.in_progress", {"response": response})
    try:
        async with aclosing(generation.chunks()) as chunks:
            async for chunk, output in chunks:
                for kind, fields in items.add(chunk, output):
                    yield numbered(kind, fields)
        finished = _finished(response, items, generation)
        yield numbered(f"response.{finished['status']}", {"response": finished})
    except Exception as error:
        failure = api_error(error)
        code = "server_error" if failure.status == 500 else "invalid_prompt"
        failed = {"status": "failed", "error": {"code": code, "message": str(failure)}}
        yield numbered("response.failed", {"response": response | failed | {"output": items.done}})


def _finished(response: Json, items: OutputItems, generation: Generation) -> Json:
    [output] = generation.outputs
    usage = response_usage(generation.usage(), generation.reasoning_tokens())
    ending: Json = {"status": "completed", "completed_at": int(time.time())}
    if output.finish_reason == "length":
        ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return response | ending | {"output": items.done, "usage": usage} | output.extra_fields()

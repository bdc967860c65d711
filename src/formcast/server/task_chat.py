"""A chat or a response whose `model` is a saved task, which answers for the last user message.

A task writes its own prompt, and puts much of its answer together from scores. So the answer comes
whole, as a stream of one chunk, and a type that the request gives can only be checked against it.
"""

import json
import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from formcast.api import Chunk, Completion
from formcast.chat.images import take_images
from formcast.chat.messages import text_of
from formcast.errors import FormcastError
from formcast.files.results.lines import answer_json
from formcast.ir import Grammar
from formcast.models import Message, Model
from formcast.server.bodies.conversation import ConversationBody
from formcast.server.bodies.generating import GenerationSpec
from formcast.server.bodies.messages import with_images
from formcast.server.constraints import Constraint, TypeSource
from formcast.server.errors import ApiError
from formcast.server.generation import Generation
from formcast.server.pacing import off_loop
from formcast.server.served_task import ServedTask, check_length
from formcast.server.service import Service
from formcast.tasks import answer_checker


async def generation_for(body: ConversationBody, service: Service) -> Generation:
    """From the task that the request names, or else from the model."""
    if (task := service.tasks.get(body.model or "")) is None:
        return await service.generate(body)
    began, health = time.perf_counter(), service.health
    job = await off_loop(body.size, body.job)
    _check_fields(job)
    images, text = await off_loop(body.size, _last_user_message, job, task)
    asked = job.constraint.answer
    compiled, _ = await service.compiler.compile(Constraint(asked))
    budgets = job.options["max_tokens"], service.settings.max_tokens
    options = {"on_limit": body.on_limit} if "on_limit" in body.model_fields_set else {}
    [done] = await task.answers([(*images, text) if images else text], health, *budgets, **options)
    if done.error is not None and done.finish_reason != "length":
        service.metrics.outputs.labels("error").inc()
        raise done.error
    content = done.text if done.error else _content(done)
    if asked and compiled.grammar and not done.error:
        content = await off_loop(len(text), _as_asked, done, text, asked, compiled.grammar)

    async def stream() -> AsyncGenerator[Chunk, None]:
        reasoning = done.reasoning or ""
        yield Chunk(done.text, completion=done, reasoning=reasoning, content=content)

    job = replace(job, options=job.options | {"temperature": 0})
    model = task.task.model
    vocabulary = model.vocabulary if isinstance(model, Model) else None
    return Generation(job, stream(), vocabulary, service.metrics, health, began)


def _check_fields(job: GenerationSpec) -> None:
    """Refuses what a client would rely on. Sampling options are hints, and a task has its own."""
    constraint, options = job.constraint, job.options
    refused = {
        "n": job.samples > 1,
        "tool_choice": constraint.tool_choice == "required",
        "logprobs": options["logprobs"],
        "stop": options["stop_at"],
        "logit_bias": options.get("logit_bias"),
    }
    for name in (name for name, is_given in refused.items() if is_given):
        message = "a task gives one answer, of its own type, as the message's content: leave it out"
        raise ApiError(message, name, code="unsupported_parameter")


def _last_user_message(job: GenerationSpec, task: ServedTask) -> tuple[list[Any], str]:
    """Its images and its text."""
    [conversation] = job.prompts
    assert not isinstance(conversation, str)
    last: list[Message] = [message for message in conversation if message["role"] == "user"][-1:]
    if not last:
        raise ApiError("a task answers for the last user message, and there is none: give one")
    check_length([text := text_of(last[0]["content"])], None)
    _, images = take_images(with_images(last))
    if images and isinstance(model := task.task.model, Model):
        model.check_vision()
    return images, text


def _content(done: Completion) -> str:
    """The answer's text. Tool calls are given as JSON, since the client did not offer the tools."""
    if done.message and not done.message.get("tool_calls"):
        return str(done.message["content"])
    return json.dumps(answer_json(done)["output"], ensure_ascii=False)


def _as_asked(done: Completion, text: str, asked: TypeSource, grammar: Grammar) -> str:
    """The answer in the request's own type, which is commonly the task's, as `parse` sends it."""
    if asked.language != "json":
        if grammar.matches(content := _content(done)):
            return content
        cause = f"it is {content!r:.80}"
    else:
        try:
            value = answer_checker(grammar)(answer_json(done)["output"], text)
        except FormcastError as error:
            cause = str(error)
        else:
            return json.dumps(value, ensure_ascii=False)
    message = f"the task's answer does not fit this type ({cause}). Give the task's own, or none"
    raise ApiError(message, asked.param)

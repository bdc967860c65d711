"""`POST /v1/decisions`: questions about one input, answered with a `Task`'s probabilities."""

import json
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from formcast import grammars
from formcast.api import Usage
from formcast.chat.images import take_images
from formcast.chat.messages import text_of
from formcast.models import Message, Model
from formcast.server import limits
from formcast.server.bodies.base import Body, Fields
from formcast.server.bodies.messages import Content, InputItems, content_of, messages_of
from formcast.server.endpoint import Json
from formcast.server.pacing import off_loop
from formcast.server.routes.replies import response_usage
from formcast.server.service import Service
from formcast.tasks import Task

Label = Annotated[str, Field(min_length=1, max_length=limits.MAX_STRING)]
Description = Annotated[str, Field(max_length=limits.MAX_STRING)]
Options = tuple[tuple[str, str | None], ...]
"""Each label that the model is shown, and its description."""


def _text_or_bool(value: Any) -> Any:
    if not isinstance(value, bool | str) or not 0 < len(str(value)) <= limits.MAX_STRING:
        raise ValueError(f"give a boolean, or a string of 1 to {limits.MAX_STRING:,} characters")
    return value


class Choice(Fields):
    strict_fields = dict.fromkeys(["description"])

    value: Annotated[Any, AfterValidator(_text_or_bool)]
    description: Description | None = None


class Level(Fields):
    strict_fields = dict.fromkeys(["description"])

    label: Label
    description: Description | None = None


class Question(Fields):
    type: Literal["predicate", "choice", "score"]
    instructions: Content
    name: str | None = None
    choices: list[Choice] = Field([], min_length=2, max_length=limits.MAX_CHOICES)
    levels: list[Level] = Field([], min_length=2, max_length=limits.MAX_CHOICES)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (bool(self.choices), bool(self.levels)) != (self.type == "choice", self.type == "score"):
            raise ValueError(
                "a choice has choices, a score has levels, and a predicate has neither"
            )
        if len(dict(self.options())) < len(self.options()):
            raise ValueError("two of its options are the same: remove one")
        if any(part.is_image for part in self.instructions):
            raise ValueError("instructions are text: put the image in the input")
        return self

    def options(self) -> Options:
        if self.type == "score":
            return tuple((level.label, level.description) for level in self.levels)
        values = [choice.value for choice in self.choices]
        labels = [value if isinstance(value, str) else json.dumps(value) for value in values]
        if len(set(labels)) < len(labels):
            # The string "true" and the boolean are different choices.
            labels = [json.dumps(value, ensure_ascii=False) for value in values]
        return tuple(zip(labels, (choice.description for choice in self.choices), strict=True))

    def answer(self, probabilities: dict[Any, float]) -> Json:
        answer: Json = {"type": self.type, "name": self.name}
        if self.type == "predicate":
            return answer | {"probability": probabilities[True]}
        entries: list[Json] = [{"probability": probabilities[label]} for label, _ in self.options()]
        for place, entry in enumerate(entries):
            if self.type == "choice":
                entry["value"] = self.choices[place].value
            else:
                entry |= {"value": place, "label": self.levels[place].label}
        best = max(entries, key=lambda entry: entry["probability"])
        answer |= {"probabilities": entries, "confidence": best["probability"]}
        if self.type == "choice":
            return answer | {"choice": best["value"]}
        return answer | {"score": sum(entry["value"] * entry["probability"] for entry in entries)}


class DecisionBody(Body):
    input: InputItems
    questions: list[Question] = Field(min_length=1, max_length=limits.MAX_QUESTIONS)


async def answer(body: DecisionBody, service: Service) -> Json:
    body = body.model_copy(update={"input": service.items.resolved(body.input)})
    with service.health.watching():
        answers, usage = await off_loop(body.size, _decide, body, service)
    service.metrics.count_tokens(usage)
    return {"model": service.settings.name, "answers": answers, "usage": response_usage(usage)}


def _decide(body: DecisionBody, service: Service) -> tuple[list[Json], Usage]:
    subject = _subject(service.checked_messages(messages_of(body.input)))
    answers, total = [], Usage()
    for question in body.questions:
        instructions = service.checked_text(str(content_of(question.instructions)))
        task = _task(service.model, instructions, question.options())
        probabilities, usage = task._decide(subject)
        answers.append(question.answer(probabilities))
        total += usage
    return answers, total


@lru_cache(maxsize=64)
def _task(model: Model, instructions: str, options: Options) -> Task[Any]:
    """Cached, since a task measures the model's bias towards its labels only once."""
    output_type = grammars.choice(dict(options)) if options else bool
    return Task(model, output_type, instructions=instructions)


def _subject(messages: list[Message]) -> Any:
    """What the questions are about, as a task takes it: any images, and then the text."""
    is_conversation = [message["role"] for message in messages] != ["user"]
    contents = [message["content"] for message in messages]
    text = "\n".join(map(_transcribed, messages) if is_conversation else map(text_of, contents))
    _, images = take_images(messages)
    return (*images, text) if images else text


def _transcribed(message: Message) -> str:
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = (f"{function['name']}({function['arguments']})" for function in functions)
    said = " ".join(filter(None, (text_of(message["content"]), *calls)))
    return f"{message['role']}: {said}"

"""Tool calls as a task's answer.

A model whose chat template knows tools writes its calls as it was trained to. Any other has never
seen a call, and gets two easier questions: which tool, as a label; and then its arguments, as a
record. Such a model makes one call.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from formcast.api.model import Model
from formcast.api.options import Options
from formcast.api.prompts import Context, format_of
from formcast.chat.messages import reply_message
from formcast.errors import OutputError
from formcast.ir import Grammar
from formcast.outputs.tool_calls import ToolCall, ToolReader, captures
from formcast.outputs.tool_styles import HERMES, NamedStyle
from formcast.tasks.answers import Answer, container
from formcast.tasks.codecs import Codec, JsonCodec, Spelled, answer_within, codec_of, json_value
from formcast.tasks.confidence import Transcript, json_answer
from formcast.tasks.description import outline, paragraph
from formcast.tasks.documents import Text
from formcast.tasks.examples import Example, Examples
from formcast.tasks.labels import Classifier
from formcast.tasks.prompts import Shot
from formcast.tasks.schema_view import Label
from formcast.tasks.writer import Writer, grounded, read_answer

_KEYS = {"name", "arguments"}
_NO_TOOL = Label("small talk", "Hello, thank you, goodbye.")
"""No tool can have this name, since it has a space."""


class CallsCodec(Codec):
    """In JSON, calls are a list of {"name": ..., "arguments": {...}}."""

    def __init__(self, grammar: Grammar, reader: ToolReader) -> None:
        super().__init__(grammar)
        self.parallel = reader.parallel
        self.answer = codec_of(answer_within(grammar, reader.answer)) if reader.may_answer else None
        self._style = reader.style if isinstance(reader.style, NamedStyle) else HERMES
        found = list(captures(grammar.root))
        names, roots = ([it.body for it in found if it.name == k] for k in ("name", "arguments"))
        allowed = {
            n.decode(): root for n, root in zip(names, roots, strict=True) if type(n) is bytes
        }
        self.tools: dict[str, JsonCodec] = {}
        """The codec of the arguments of each tool that may be called."""
        for tool in (tool for tool in reader.offered if tool.name in allowed):
            spec = json.loads(tool.spec)
            schema = spec["parameters"] | {"description": spec["description"]}
            self.tools[tool.name] = JsonCodec(
                Grammar(allowed[tool.name], reader=tool.arguments), schema
            )

    def is_calls(self, value: Any) -> bool:
        calls = value if isinstance(value, list) else ()
        return bool(calls) and all(isinstance(it, dict) and it.keys() >= _KEYS for it in calls)

    def shown(self, value: Any) -> str:
        if not self.is_calls(value):
            return self._answer().shown(value)
        return self._style.written((call["name"], call["arguments"]) for call in value)

    def spelled(self, value: Any) -> Spelled:
        if not self.is_calls(value):
            return self._answer().spelled(value)
        calls = [
            ToolCall(call["name"], dict(tool.spelled(call["arguments"]).value))
            for call, tool in zip(value, self._tools_of(value), strict=True)
        ]
        return Spelled(self.shown(value), calls)

    def checked(self, answer: Any, text: str) -> Any:
        """One call may stand for a list of one."""
        value = json_value(answer)
        calls = value if isinstance(value, list) else [value]
        if not self.is_calls(calls):
            return self._answer().checked(answer, text)
        return [
            {"name": call["name"], "arguments": tool.checked(call["arguments"], text)}
            for call, tool in zip(calls, self._tools_of(calls), strict=True)
        ]

    def message(self, value: Any, text: str) -> dict[str, Any]:
        return reply_message(self.grammar.reader, text)

    def _answer(self) -> Codec:
        if self.answer is None:
            raise OutputError("the answer has to be a call: give ToolCall(name, arguments)")
        return self.answer

    def _tools_of(self, calls: Sequence[dict[str, Any]]) -> list[JsonCodec]:
        if len(calls) > 1 and not self.parallel:
            raise OutputError(f"there are {len(calls)} calls, and parallel=False: give one")
        for name in (call["name"] for call in calls):
            if not isinstance(name, str) or name not in self.tools:
                raise OutputError(
                    f"{name!r} may not be called: give one of {', '.join(self.tools)}"
                )
        return [self.tools[call["name"]] for call in calls]


class CallWriter(Writer):
    """The model writes its calls whole. A chat shows it the tools in its own way."""

    _codec: CallsCodec

    def _wording(self, instructions: str) -> tuple[str, list[Shot]]:
        if self._in_chat:
            return instructions, []
        tools = (f"Tool {name}: {outline(it.view)}" for name, it in self._codec.tools.items())
        return paragraph(instructions, *tools), []

    def _shown(self, answer: Any) -> Any:
        if self._in_chat and self._codec.is_calls(answer):
            return {"tool_calls": [ToolCall(**call) for call in answer]}
        return self._codec.shown(answer)

    def _read(self, transcript: Transcript, text: Text) -> Answer:
        if not transcript.calls:
            return read_answer(transcript.content, self._codec.answer or Codec(None), text)
        tools = self._codec.tools
        return _calls(
            *(
                (Answer.scalar(name, share), grounded(json_answer(arguments), tools[name], text))
                for name, share, arguments in transcript.calls
            )
        )


def knows_calls(model: Model, options: Options) -> bool:
    """Whether the model's chat template has a way to write a call."""
    has_template = model.backend.tokenizer.has_chat_template
    return has_template and format_of(model, options.chat_template_kwargs).calls is not None


class Router:
    """Chooses a tool, or none where an answer is allowed, and then has the model fill it in."""

    def __init__(
        self,
        model: Model,
        codec: CallsCodec,
        instructions: str,
        examples: Examples,
        options: Options,
    ) -> None:
        forms: dict[str, Codec] = dict(codec.tools)
        labels = [Label(name, tool.view.description) for name, tool in codec.tools.items()]
        if codec.answer is not None:
            forms[_NO_TOOL.value] = codec.answer
            labels.append(_NO_TOOL)
        steps = [(text, *_step(answer, codec)) for text, answer in examples]
        chosen = Examples(Example(text, name) for text, name, _ in steps)
        self._classifier = Classifier(model, labels, instructions, chosen, options)
        self._writers = {
            name: Writer(
                model,
                None if one.is_free else one.grammar,
                one,
                instructions,
                Examples(Example(text, answer) for text, its, answer in steps if its == name),
                options,
            )
            for name, one in forms.items()
        }
        self._options = options

    @property
    def room(self) -> int:
        return min(self._classifier.room, *(writer.room for writer in self._writers.values()))

    def prompts(self, text: Text) -> list[Context]:
        """The second depends on the tool, so this runs the model."""
        [tool] = self._classifier.solve([text], self._options)
        return self._classifier.prompts(text) + self._writers[tool.value].prompts(text)

    def solve(self, texts: Sequence[Text], options: Options) -> list[Answer]:
        tools = self._classifier.solve(texts, options)
        filled = {}
        for name in dict.fromkeys(tool.value for tool in tools):
            own = [text for text, tool in zip(texts, tools, strict=True) if tool.value == name]
            filled[name] = iter(self._writers[name].solve(own, options))
        return [_routed(tool, next(filled[tool.value])) for tool in tools]


def _step(answer: Any, codec: CallsCodec) -> tuple[str, Any]:
    """An example's answer as the label to choose, and what is then to be written."""
    if codec.is_calls(answer):
        return answer[0]["name"], answer[0]["arguments"]
    return _NO_TOOL.value, answer


def _routed(tool: Answer, filled: Answer) -> Answer:
    if filled.error is not None:
        return filled
    if tool.value == _NO_TOOL.value:
        answer = replace(filled, confidence=tool.confidence * filled.confidence)
    else:
        answer = _calls((tool, filled))
    return answer.made_from([tool, filled])


def _calls(*calls: tuple[Answer, Answer]) -> Answer:
    """From the answers for each call's name and arguments."""
    members = [
        container({"name": name, "arguments": arguments}, name.confidence * arguments.confidence)
        for name, arguments in calls
    ]
    return container(members, math.prod(member.confidence for member in members))

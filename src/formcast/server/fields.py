"""The fields that the generating routes share: sampling, the output's type, tools and reasoning."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from formcast.models import Message
from formcast.server import limits
from formcast.server.bodies import Body, Fields, OneOrMore, Tagged
from formcast.server.constraints import Constraint, Language, Reasoning, Source, Tool
from formcast.server.errors import ApiError

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Budget = Annotated[int, Field(ge=1)]
Samples = Annotated[int, Field(ge=1, le=limits.MAX_OUTPUTS)]
TopLogprobs = Annotated[int, Field(ge=0, le=limits.MAX_TOP_LOGPROBS)]
Stop = Annotated[str, Field(min_length=1, max_length=limits.MAX_STRING)]

REASONING_TOKENS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048}
"""The most tokens of reasoning at each effort. The higher ones have no bound of their own."""

_RANDOM = {"temperature", "top_p", "top_k", "min_p", "seed"}
_AS_THEY_ARE = {
    "min_p",
    "min_tokens",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "logit_bias",
}


@dataclass(frozen=True, slots=True)
class Job:
    """What a request asks of the model, whichever route it came by."""

    prompts: Sequence[str | list[Message]]
    constraint: Constraint
    options: dict[str, Any]
    show_type: bool | None = None

    @property
    def samples(self) -> int:
        return self.options["samples"] or 1


def _json_text(schema: Any) -> str:
    """Some clients send a schema as JSON text, which the compiler reads and checks."""
    return schema if isinstance(schema, str) else json.dumps(schema)


SchemaText = Annotated[str, BeforeValidator(_json_text)]


class Format(Tagged):
    """`response_format`, or `text.format`."""

    type: Literal["text", "json_object", "json_schema"]
    name: str = "answer"
    description: str | None = None
    definition: Any = Field(None, alias="schema")
    strict: bool | None = None  # A schema is enforced either way.

    @model_validator(mode="after")
    def _has_schema(self) -> Self:
        if self.type == "json_schema" and self.definition is None:
            raise ValueError('there is no schema: write "json_schema": {"schema": {...}}')
        if self.type == "text" and self.definition is not None:
            raise ValueError('plain text has no schema: give the type "json_schema"')
        return self

    def text(self) -> str | None:
        if self.type == "text":
            return None
        schema = {"type": "object"} if self.definition is None else self.definition
        if self.description and isinstance(schema, dict):
            schema = {"description": self.description} | schema
        return _json_text(schema)


class StructuredOutputs(Fields):
    """vLLM's field."""

    schema_text: SchemaText | None = Field(default=None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None


class StreamOptions(Fields):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class GeneratingBody(Body):
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    temperature: float | None = Field(None, ge=0)
    top_p: float = Field(1, ge=0, le=1)
    top_k: int = Field(0, ge=-1)  # vLLM and llama.cpp turn it off with -1 or 0.
    min_p: float | None = Field(None, ge=0, le=1)
    min_tokens: int | None = Field(None, ge=0)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, gt=0)
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = Field(
        None, max_length=limits.MAX_BIASES
    )
    stop: Annotated[list[Stop], Field(max_length=limits.MAX_STOPS), OneOrMore] = Field([])

    structured_outputs: StructuredOutputs = StructuredOutputs()
    json_schema: SchemaText | None = None  # llama.cpp's, as is `grammar`
    grammar: str | None = None
    regex: str | None = None  # SGLang's, as is `ebnf`
    ebnf: str | None = None

    @abstractmethod
    def job(self) -> Job: ...

    def answer(self, form: Format | None, form_param: str) -> Source | None:
        """The output's type, from the one field that gives it."""
        vllm = self.structured_outputs
        choice = None if vllm.choice is None else json.dumps(vllm.choice)
        any_object = '{"type": "object"}' if vllm.json_object else None
        fields: list[tuple[Language, str | None, str]] = [
            ("json", None if form is None else form.text(), form_param),
            ("json", vllm.schema_text, "structured_outputs.json"),
            ("json", any_object, "structured_outputs.json_object"),
            ("regex", vllm.regex, "structured_outputs.regex"),
            ("choice", choice, "structured_outputs.choice"),
            ("gbnf or lark", vllm.grammar, "structured_outputs.grammar"),
            ("json", self.json_schema, "json_schema"),
            ("gbnf or lark", self.grammar or None, "grammar"),
            ("regex", self.regex, "regex"),
            ("gbnf", self.ebnf, "ebnf"),
        ]
        given = [Source(kind, text, param) for kind, text, param in fields if text is not None]
        if len(given) > 1:
            message = f"{given[0].param} gives the output's type too: keep one of them"
            raise ApiError(message, given[1].param)
        return given[0] if given else None

    def options(
        self, constraint: Constraint, max_tokens: int | None, n: int, top_logprobs: int | None
    ) -> dict[str, Any]:
        """The options of a `Generator`. `top_logprobs` is `None` for no log-probabilities."""
        temperature = self.temperature
        if temperature is None:
            # As in a `Task`, a typed answer is the likeliest unless the request asks for variety.
            is_typed = constraint.answer is not None or constraint.tools
            temperature = 0 if is_typed and n == 1 and not _RANDOM & self.model_fields_set else 1
        return self.model_dump(include=_AS_THEY_ARE, exclude_none=True) | {
            "max_tokens": max_tokens,
            "samples": n if n > 1 else None,
            "temperature": temperature if self.top_p else 0,
            "top_p": self.top_p or None,
            "top_k": self.top_k if self.top_k > 0 else None,
            "stop_at": self.stop,
            "logprobs": top_logprobs is not None,
            "top_logprobs": top_logprobs or None,
        }


class CustomFormat(Tagged):
    """What a custom tool's text follows."""

    type: Literal["text", "grammar"] = "text"
    syntax: Literal["lark", "regex"] | None = None
    definition: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if {self.syntax is None, self.definition is None} != {self.type == "text"}:
            raise ValueError("a grammar has both a syntax and a definition, and a text has neither")
        return self


class ToolSpec(Tagged):
    type: Literal["function", "custom"] = "function"
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None  # The parameters are enforced either way.
    format: CustomFormat | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.format if self.type == "function" else self.parameters) is not None:
            raise ValueError("a function has parameters, and a custom tool has a format")
        return self

    def tool(self, param: str) -> Tool:
        if self.type == "function":
            source = Source("json", json.dumps(self.parameters), param)
        else:
            form = self.format or CustomFormat()
            source = Source(form.syntax or "text", form.definition or "", f"{param}.format")
        return Tool(self.name, self.description or "", source)


class NamedTool(Tagged):
    type: Literal["function", "custom"] = "function"
    name: str


class ToolChoice(Tagged):
    """A mode, one tool that must be called, or some of the tools and a mode."""

    type: Literal["mode", "function", "custom", "allowed_tools"] = "mode"
    mode: Literal["auto", "required", "none"] = "auto"
    name: str | None = None
    tools: list[NamedTool] = Field(default=[], max_length=limits.MAX_TOOLS)

    @property
    def is_forced(self) -> bool:
        return self.type in ("function", "custom")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        named, listed = self.name is not None, bool(self.tools)
        if (named, listed) != (self.is_forced, self.type == "allowed_tools"):
            raise ValueError('give a mode, or {"type": "function", "function": {"name": ...}}')
        return self


def _as_tool_choice(choice: Any) -> Any:
    return {"mode": choice} if isinstance(choice, str) else choice


def _plain_variables(variables: dict[str, Any]) -> dict[str, Any]:
    """A template is given its variables as they are, so they must not be a second prompt."""
    for name, value in variables.items():
        if isinstance(value, dict | list) or len(str(value)) > limits.MAX_STRING:
            raise ValueError(f"give {name[:40]} a boolean, a number or a short string")
    return variables


class ConversationBody(GeneratingBody):
    """A body whose prompt goes through the chat template."""

    tools: list[ToolSpec] = Field([], max_length=limits.MAX_TOOLS)
    tool_choice: Annotated[ToolChoice, BeforeValidator(_as_tool_choice)] = ToolChoice()
    parallel_tool_calls: bool = True
    chat_template_kwargs: Annotated[dict[str, Any], AfterValidator(_plain_variables)] = Field({})
    show_type: bool | None = None
    store: Literal[False] = False

    def conversation_job(
        self,
        messages: list[Message],
        answer: Source | None,
        *,
        effort: Effort | None,
        max_tokens: int | None,
        top_logprobs: int | None,
        n: int = 1,
    ) -> Job:
        choice = self.tool_choice
        mode = "required" if choice.is_forced else choice.mode
        constraint = Constraint(
            answer=None if mode == "required" else answer,
            tools=self._allowed_tools(),
            tool_choice=mode,
            parallel=self.parallel_tool_calls and not choice.is_forced,
            reasoning=None if effort is None else _reasoning(effort, max_tokens),
        )
        options = self.options(constraint, max_tokens, n, top_logprobs)
        if variables := _effort_variables(effort) | self.chat_template_kwargs:
            options["chat_template_kwargs"] = variables
        return Job([messages], constraint, options, self.show_type)

    def _allowed_tools(self) -> tuple[Tool, ...]:
        choice = self.tool_choice
        tools = [spec.tool(f"tools[{place}]") for place, spec in enumerate(self.tools)]
        names = {choice.name} if choice.name is not None else {tool.name for tool in choice.tools}
        if unknown := names - {tool.name for tool in tools}:
            raise ApiError(f"none of the tools is named {min(unknown)[:200]!r}", "tool_choice")
        if choice.mode == "required" and not tools:
            raise ApiError("a call is required, but there are no tools: give some", "tool_choice")
        return tuple(tool for tool in tools if not names or tool.name in names)


def _reasoning(effort: Effort, max_tokens: int | None) -> Reasoning:
    """Reasoning leaves a quarter of the budget to the answer."""
    bounds = (REASONING_TOKENS.get(effort), max_tokens and max_tokens * 3 // 4)
    return Reasoning(min((bound for bound in bounds if bound is not None), default=None))


def _effort_variables(effort: Effort | None) -> dict[str, Any]:
    """Each family of templates reads one of these."""
    if effort is None:
        return {}
    thinks = effort != "none"
    level = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}.get(effort, effort)
    return {"enable_thinking": thinks, "thinking": thinks, "reasoning_effort": level}

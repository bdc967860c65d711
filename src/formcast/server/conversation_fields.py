"""The fields that chat completions and responses share: tools, and reasoning."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from formcast.models import Message
from formcast.server import limits
from formcast.server.bodies import Tagged
from formcast.server.constraints import Constraint, Reasoning, Source, Tool
from formcast.server.errors import ApiError
from formcast.server.fields import GeneratingBody, Job

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

REASONING_TOKENS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048}
"""The most tokens of reasoning at each effort. The higher ones have no bound of their own."""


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

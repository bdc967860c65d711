"""The fields that chat completions and responses share: tools, and reasoning."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from formcast.models import Message
from formcast.server import limits
from formcast.server.bodies.generating import GeneratingBody, GenerationSpec
from formcast.server.bodies.tools import ToolChoice, ToolChoiceOrMode, ToolSpecs, tools_in
from formcast.server.constraints import Constraint, Reasoning, Tool, TypeSource

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

REASONING_TOKENS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048}
"""The most tokens of reasoning at each effort. The higher ones have no bound of their own."""


def _plain_variables(variables: dict[str, Any]) -> dict[str, Any]:
    """A template is given its variables as they are, so they must not be a second prompt."""
    for name, value in variables.items():
        if isinstance(value, dict | list) or len(str(value)) > limits.MAX_STRING:
            raise ValueError(f"give {name[:40]} a boolean, a number or a short string")
    return variables


class ConversationBody(GeneratingBody):
    """A body whose prompt goes through the chat template."""

    takes_tasks = True

    tools: ToolSpecs = Field([])
    tool_choice: ToolChoiceOrMode = ToolChoice()
    parallel_tool_calls: bool = True
    chat_template_kwargs: Annotated[dict[str, Any], AfterValidator(_plain_variables)] = Field({})
    show_type: bool | None = None

    def offered_tools(self) -> list[Tool]:
        return tools_in(self.tools, "tools")

    def conversation_job(
        self,
        messages: list[Message],
        answer: TypeSource | None,
        *,
        effort: Effort | None,
        top_logprobs: int | None,
    ) -> GenerationSpec:
        choice = self.tool_choice
        mode = "required" if choice.is_forced else choice.mode
        constraint = Constraint(
            answer=None if mode == "required" else answer,
            tools=choice.allowed(self.offered_tools()),
            tool_choice=mode,
            parallel=self.parallel_tool_calls and not choice.is_forced,
            reasoning=None if effort is None else _reasoning(effort, self.budget()),
        )
        options = self.options(constraint, top_logprobs)
        if variables := _effort_variables(effort) | self.chat_template_kwargs:
            options["chat_template_kwargs"] = variables
        return GenerationSpec([messages], constraint, options, self.show_type)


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

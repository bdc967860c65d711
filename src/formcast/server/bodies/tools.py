"""Tools as requests offer them, and the choice among them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from formcast.server import limits
from formcast.server.bodies.base import Tagged
from formcast.server.constraints import Tool, TypeSource
from formcast.server.errors import ApiError

_OPTIONAL_HOSTED_TOOLS = ("web_search", "tool_search", "image_generation")
"""Tools that OpenAI runs itself, and that Codex offers unasked. The model is not shown them.

Other hosted tools, such as `file_search`, are refused: an answer is meant to rest on their data.
"""


class CustomFormat(Tagged):
    """What a custom tool's text follows."""

    strict_fields = dict.fromkeys(["type", "syntax", "definition", "grammar"])

    type: Literal["text", "grammar"] = "text"
    syntax: Literal["lark", "regex"] | None = None
    definition: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if {self.syntax is None, self.definition is None} != {self.type == "text"}:
            raise ValueError("a grammar has both a syntax and a definition, and a text has neither")
        return self


class ToolSpec(Tagged):
    """A function, a custom tool, a namespace of those, or an optional hosted tool."""

    strict_fields = dict.fromkeys(
        ["parameters", "format", "tools", "input_schema", "schema", "arguments"],
        "give a function's schema in parameters",
    )

    type: Literal["function", "custom", "namespace", "hosted"] = "function"
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    strict: bool | None = None  # The parameters are enforced either way.
    format: CustomFormat | None = None
    tools: list["ToolSpec"] | None = Field(default=None, max_length=limits.MAX_TOOLS)

    @classmethod
    def _fields_of(cls, data: dict[str, Any]) -> dict[str, Any]:
        if str(data.get("type")).startswith(_OPTIONAL_HOSTED_TOOLS):
            return {"type": "hosted", "name": data["type"]}
        if data.get("type") not in (None, "function", "custom", "namespace"):
            raise ValueError(
                f"this server has no tool of type {str(data['type'])[:40]}: "
                "offer a function, a custom tool or a namespace"
            )
        return super()._fields_of(data)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        fields = {"function": self.parameters, "custom": self.format, "namespace": self.tools}
        if any(value is not None for kind, value in fields.items() if kind != self.type):
            raise ValueError("a function has parameters, a custom tool a format, a namespace tools")
        if any(spec.type not in ("function", "custom") for spec in self.tools or ()):
            raise ValueError("a namespace holds only functions and custom tools")
        return self

    def offered(self, param: str) -> Iterator[Tool]:
        """The tools that the model may call. `param` is this spec's place in the request."""
        if self.type == "function":
            source = TypeSource("json", json.dumps(self.parameters), param)
            yield Tool(self.name, self.description, source)
        elif self.type == "custom":
            form = self.format or CustomFormat()
            source = TypeSource(form.syntax or "text", form.definition or "", f"{param}.format")
            yield Tool(self.name, self.description, source)
        for place, tool in enumerate(tools_in(self.tools or (), f"{param}.tools")):
            # Templates have no place for a namespace's description, so its first tool carries it.
            about = f"{self.name}: {self.description}\n\n" if self.description and not place else ""
            yield replace(tool, namespace=self.name, description=about + tool.description)


ToolSpecs = Annotated[list[ToolSpec], Field(max_length=limits.MAX_TOOLS)]


def tools_in(specs: Sequence[ToolSpec], param: str) -> list[Tool]:
    return [tool for place, spec in enumerate(specs) for tool in spec.offered(f"{param}[{place}]")]


class NamedTool(Tagged):
    type: Literal["function", "custom", "namespace"] = "function"
    name: str
    namespace: str | None = None

    def among(self, tools: Sequence[Tool]) -> list[Tool]:
        """The tools that this names. A tool in a namespace also goes by its own name alone."""
        if self.type == "namespace":
            named = [tool for tool in tools if tool.namespace == self.name]
        else:
            wanted = Tool.qualified(self.name, self.namespace)
            named = [tool for tool in tools if tool.full_name == wanted]
            named = named or [tool for tool in tools if tool.name == wanted]
        if not named:
            raise ApiError(f"none of the tools is named {self.name[:200]!r}", "tool_choice")
        return named


class ToolChoice(Tagged):
    """A mode, one tool that must be called, or some of the tools and a mode."""

    strict_fields = dict.fromkeys(["type", "mode", "name", "tools", "function", "allowed_tools"])

    type: Literal["mode", "function", "custom", "allowed_tools"] = "mode"
    mode: Literal["auto", "required", "none"] = "auto"
    name: str | None = None
    namespace: str | None = None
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

    def allowed(self, tools: Sequence[Tool]) -> tuple[Tool, ...]:
        if len(tools) > limits.MAX_TOOLS:
            raise ApiError(f"there are {len(tools):,}: offer {limits.MAX_TOOLS} at most", "tools")
        if self.mode == "required" and not tools:
            raise ApiError("a call is required, but there are no tools: give some", "tool_choice")
        names = self.tools
        if self.name is not None:
            names = [NamedTool(name=self.name, namespace=self.namespace)]
        chosen = {tool for name in names for tool in name.among(tools)}
        return tuple(tool for tool in tools if not names or tool in chosen)


def _as_tool_choice(choice: Any) -> Any:
    return {"mode": choice} if isinstance(choice, str) else choice


ToolChoiceOrMode = Annotated[ToolChoice, BeforeValidator(_as_tool_choice)]

"""The fields that the generating routes share: sampling, and the output's type."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, model_validator

from formcast.models import Message
from formcast.server import limits
from formcast.server.bodies.base import Body, Fields, OneOrMore, Tagged
from formcast.server.constraints import Constraint, Language, TypeSource
from formcast.server.errors import ApiError

NO_LIMIT = -1
"""As a budget, in llama.cpp and LM Studio."""


def _not_zero(budget: int) -> int:
    if budget == 0:
        raise ValueError(f"give 1 or more, or {NO_LIMIT} for no limit")
    return budget


Budget = Annotated[int, Field(ge=NO_LIMIT), AfterValidator(_not_zero)]
TopLogprobs = Annotated[int, Field(ge=0, le=limits.MAX_TOP_LOGPROBS)]
Stop = Annotated[str, Field(min_length=1, max_length=limits.MAX_STRING)]

_WHERE_TYPES_GO = 'give {"type": "json_schema", "schema": ...}, or use structured_outputs'
_SAMPLING = {"temperature", "top_p", "top_k", "min_p", "seed"}
_BUDGETS = {
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "n_predict",
    "num_predict",
}
_PASSED_THROUGH = {
    "min_p",
    "min_tokens",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "logit_bias",
}


@dataclass(frozen=True, slots=True)
class GenerationSpec:
    """What a request asks of the model, whichever route it came by."""

    prompts: Sequence[str | list[Message]]
    constraint: Constraint
    options: dict[str, Any]
    show_type: bool | None = None

    @property
    def samples(self) -> int:
        samples: int = self.options["samples"]
        return samples


def _json_text(schema: Any) -> str:
    """Some clients send a schema as JSON text, which the compiler reads and checks."""
    return schema if isinstance(schema, str) else json.dumps(schema)


def _choice_text(options: list[str] | None) -> str | None:
    return None if options is None else json.dumps(options)


SchemaText = Annotated[str, BeforeValidator(_json_text)]


class ResponseFormat(Tagged):
    """`response_format`, or `text.format`."""

    strict_fields = dict.fromkeys(["schema", "json_schema", "regex", "grammar"], _WHERE_TYPES_GO)

    type: Literal["text", "json_object", "json_schema"]
    name: str = "answer"
    description: str | None = None
    definition: dict[str, Any] | None = Field(None, alias="schema")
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
        about = {"description": self.description} if self.description else {}
        return json.dumps(about | schema)


class StructuredOutputs(Fields):
    """vLLM's field."""

    strict_fields = dict.fromkeys(
        [
            "json", "json_object", "regex", "choice", "grammar", "json_schema", "schema", "ebnf",
            "lark", "structural_tag", "disable_additional_properties",
        ],
        "give one of json, json_object, regex, choice and grammar",
    )  # fmt: skip

    schema_text: SchemaText | None = Field(default=None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None


class StreamOptions(Fields):
    include_usage: bool = False


class GeneratingBody(Body):
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    # Each route and each other server has its own name for the budget. The smallest one holds.
    max_tokens: Budget | None = None
    max_completion_tokens: Budget | None = None
    max_output_tokens: Budget | None = None
    max_new_tokens: Budget | None = None
    n_predict: Budget | None = None
    num_predict: Budget | None = None

    on_limit: Literal["raise", "close"] = "raise"

    n: int = Field(1, ge=1, le=limits.MAX_OUTPUTS)
    temperature: float | None = Field(None, ge=0)
    top_p: float = Field(1, ge=0, le=1)
    top_k: int = Field(0, ge=-1)  # vLLM and llama.cpp turn it off with -1 or 0.
    min_p: float | None = Field(None, ge=0, le=1)
    min_tokens: int | None = Field(None, ge=0)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(
        None, ge=0.01, le=100, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = Field(
        None, max_length=limits.MAX_BIASES
    )
    stop: Annotated[list[Stop], Field(max_length=limits.MAX_STOPS), OneOrMore] = Field([])

    structured_outputs: StructuredOutputs = StructuredOutputs()
    json_schema: SchemaText | None = None  # llama.cpp's, as is `grammar`
    grammar: str | None = None
    regex: str | None = None  # SGLang's, as is `ebnf`
    ebnf: str | None = None
    guided_json: SchemaText | None = None  # These four are vLLM's older names.
    guided_regex: str | None = None
    guided_choice: list[str] | None = None
    guided_grammar: str | None = None

    @abstractmethod
    def job(self) -> GenerationSpec: ...

    def budget(self, default: int | None = None) -> int | None:
        """The most tokens of an output. `default` is for a request that gives no budget."""
        given = self.model_dump(include=_BUDGETS, exclude_none=True).values()
        bounds = (budget for budget in given if budget != NO_LIMIT)
        return min(bounds, default=None if given else default)

    def answer(
        self, response_format: ResponseFormat | None, format_param: str
    ) -> TypeSource | None:
        """The output's type, from the one field that gives it."""
        vllm = self.structured_outputs
        any_object = '{"type": "object"}' if vllm.json_object else None
        fields: list[tuple[Language, str | None, str]] = [
            ("json", response_format.text() if response_format else None, format_param),
            ("json", vllm.schema_text, "structured_outputs.json"),
            ("json", any_object, "structured_outputs.json_object"),
            ("regex", vllm.regex, "structured_outputs.regex"),
            ("choice", _choice_text(vllm.choice), "structured_outputs.choice"),
            ("gbnf or lark", vllm.grammar, "structured_outputs.grammar"),
            ("json", self.json_schema, "json_schema"),
            ("gbnf or lark", self.grammar or None, "grammar"),
            ("regex", self.regex, "regex"),
            ("gbnf", self.ebnf, "ebnf"),
            ("json", self.guided_json, "guided_json"),
            ("regex", self.guided_regex, "guided_regex"),
            ("choice", _choice_text(self.guided_choice), "guided_choice"),
            ("gbnf or lark", self.guided_grammar, "guided_grammar"),
        ]
        given = [TypeSource(kind, text, param) for kind, text, param in fields if text is not None]
        if len(given) > 1:
            message = f"{given[0].param} gives the output's type too: keep one of them"
            raise ApiError(message, given[1].param)
        return given[0] if given else None

    def options(
        self, constraint: Constraint, top_logprobs: int | None, default_budget: int | None = None
    ) -> dict[str, Any]:
        """The options of a `Generator`. `top_logprobs` is `None` for no log-probabilities."""
        temperature = self.temperature
        if temperature is None:
            # As in a `Task`, a typed answer is the likeliest unless the request asks for variety.
            is_typed = constraint.answer is not None or constraint.tools
            wants_variety = self.n > 1 or _SAMPLING & self.model_fields_set
            temperature = 0 if is_typed and not wants_variety else 1
        return self.model_dump(include=_PASSED_THROUGH, exclude_none=True) | {
            "max_tokens": self.budget(default_budget),
            # Closing would change a call: `rm -rf /tmp/build` might become `rm -rf /tmp`.
            "on_limit": "raise" if constraint.tools else self.on_limit,
            # With `samples`, even 1, an output that runs out ends its stream and does not raise.
            "samples": self.n,
            "temperature": temperature if self.top_p else 0,
            "top_p": self.top_p or None,
            "top_k": self.top_k if self.top_k > 0 else None,
            "stop_at": self.stop,
            "logprobs": top_logprobs is not None,
            "top_logprobs": top_logprobs or None,
        }

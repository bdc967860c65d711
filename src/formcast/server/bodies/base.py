"""The base classes of request bodies, which decide what is refused.

Clients send many fields that only tune one provider's caching, billing or style, and more with each
release. So an undeclared field is ignored, unless it is *strict*: one whose effect the client
relies on, such as a schema. A strict field that the route does not support is refused, and so is a
misspelling of one, since either would give an unconstrained output with the status 200.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import from_json

from formcast.server import limits
from formcast.server.errors import ApiError, invalid_field, unsupported_field

_MIN_SIMILARITY = 0.85
"""`grammer` is this close to `grammar`, and Open WebUI's `tool_ids` is not to `tools`."""


STRICT_REQUEST_FIELDS: dict[str, str | None] = {
    **dict.fromkeys(
        [
            "response_format", "text", "structured_outputs", "json_schema", "grammar", "regex",
            "ebnf", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
            "guided_json_object", "structural_tag", "json_mode", "format", "schema", "choice",
            "text_format", "output_format", "response_schema", "output_schema", "response_model",
        ],
        "give the type in response_format (text.format for a response) or structured_outputs",
    ),
    **dict.fromkeys(["functions", "function_call"], "use tools and tool_choice"),
    **dict.fromkeys(["stop_sequences", "stop_token_ids", "stop_regex"], "give strings in stop"),
    **dict.fromkeys(["bad_words", "allowed_token_ids"], "use logit_bias, or a regex"),
    **dict.fromkeys(["system", "instructions"], "send a system message"),
    **dict.fromkeys(["previous_response_id", "conversation"], "send the whole conversation"),
    **dict.fromkeys(
        [
            "tools", "tool_choice", "parallel_tool_calls", "stop", "logit_bias", "stream",
            "max_tokens", "max_completion_tokens", "max_output_tokens", "ignore_eos", "logprobs",
            "top_logprobs", "prompt_logprobs", "echo", "suffix", "prompt", "audio", "moderation",
            "web_search_options", "background", "documents", "chat_template",
            "chat_template_kwargs", "include_stop_str_in_output", "on_limit",
        ]
    ),
}  # fmt: skip
"""The strict fields of any route or server. A route supports those that it declares."""


class Fields(BaseModel):
    """A JSON object, in which `null` means absent."""

    model_config = ConfigDict(frozen=True)

    strict_fields: ClassVar[dict[str, str | None]] = {}
    """The fields that must not be ignored, each with the advice to give if it is refused."""

    @model_validator(mode="before")
    @classmethod
    def _read(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("give a JSON object")
        fields = {key: value for key, value in cls._fields_of(data).items() if value is not None}
        if cls.strict_fields:
            cls._check_undeclared({k: v for k, v in fields.items() if k not in _declared(cls)})
        return fields

    @classmethod
    def _fields_of(cls, data: dict[str, Any]) -> dict[str, Any]:
        return data

    @classmethod
    def _check_undeclared(cls, fields: dict[str, Any]) -> None:
        if len(fields) > limits.MAX_UNKNOWN_FIELDS:
            raise ValueError(f"there are over {limits.MAX_UNKNOWN_FIELDS} unknown fields")
        for name, value in fields.items():
            # A field that is turned off, as in `"echo": false`, asks for nothing.
            if value in (None, False, "", []) or not (meant := _meant_by(name, cls.strict_fields)):
                continue
            if meant in _declared(cls):
                raise unsupported_field(name, f"there is no such field: did you mean {meant}?")
            advice = cls.strict_fields[meant] or "leave it out"
            raise unsupported_field(name, f"this server does not support that field here: {advice}")


class Tagged(Fields):
    """An object with a `type`, in either of the protocol's spellings.

    Chat completions write `{"type": "function", "function": {"name": "f"}}`, and responses
    `{"type": "function", "name": "f"}`.
    """

    @classmethod
    def _fields_of(cls, data: dict[str, Any]) -> dict[str, Any]:
        tag = data.get("type", cls.model_fields["type"].default)
        if not isinstance(tag, str) or not isinstance(nested := data.get(tag), dict):
            return data
        return nested | {key: value for key, value in data.items() if key != tag}


class Body(Fields):
    """The whole body of a request."""

    strict_fields = STRICT_REQUEST_FIELDS

    takes_tasks: ClassVar[bool] = False
    """Whether `model` may name a task."""

    model: str | None = None

    _size: int

    @classmethod
    def _fields_of(cls, data: dict[str, Any]) -> dict[str, Any]:
        # The SDK unpacks its `extra_body`, but those who copy its examples to curl do not.
        extra = data.get("extra_body")
        return extra | data if isinstance(extra, dict) else data

    @classmethod
    def read(cls, data: bytes) -> Self:
        try:
            body = cls.model_validate(from_json(data, allow_inf_nan=False))
        except ValidationError as error:
            raise invalid_field(error) from None
        except ValueError as error:
            raise ApiError(f"the body is not JSON: {error}") from None
        body._size = len(data)
        return body

    @property
    def size(self) -> int:
        """How many bytes it was sent as."""
        return self._size


OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""Lets a lone string stand for a list of strings."""


@cache
def _declared(fields: type[Fields]) -> frozenset[str]:
    return frozenset(field.alias or name for name, field in fields.model_fields.items())


def _meant_by(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that `name` is, but for its case, a wrong letter or swapped letters."""
    plain = name[:64].lower().replace("_", "").replace("-", "")
    spellings = {known.replace("_", ""): known for known in names}
    close = get_close_matches(plain, spellings, 1, _MIN_SIMILARITY)
    close += (
        known for known in spellings if known[0] == plain[:1] and sorted(known) == sorted(plain)
    )
    return spellings[close[0]] if close else None

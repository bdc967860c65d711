"""The base classes of request bodies, which decide what is refused."""

from typing import Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import from_json

from formcast.server.errors import ApiError, invalid_field


class Fields(BaseModel):
    """A JSON object. A field that is not declared is refused, and `null` means absent."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _read(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("give a JSON object")
        return {key: value for key, value in cls._fields_of(data).items() if value is not None}

    @classmethod
    def _fields_of(cls, data: dict[str, Any]) -> dict[str, Any]:
        return data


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

    model: str | None = None

    # These are for a provider's books and caches. No output depends on them.
    user: str | None = None
    safety_identifier: str | None = None
    metadata: dict[str, str] | None = None
    service_tier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    prompt_cache_retention: str | None = None

    _size: int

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

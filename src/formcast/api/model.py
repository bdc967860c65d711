"""`AnyModel`: the calls that local and remote models have in common."""

# To a type checker a `str` is also an iterable of prompts. The first overload that fits wins.
# mypy: disable-error-code="overload-overlap"

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeVar, Unpack, overload

from formcast.api.completion import Stream
from formcast.api.generator import Generator
from formcast.api.options import AllOptions, CallOptions
from formcast.api.origin import Origin
from formcast.api.producer import Producer
from formcast.api.prompts import Prompt, Prompts

_T = TypeVar("_T")


class AnyModel(ABC):
    """The calls that every model offers, whether it runs in this process or behind a server."""

    origin: Origin | None

    @overload
    def __call__(
        self, prompt: Prompt, output_type: None = None, **options: Unpack[CallOptions]
    ) -> str: ...
    @overload
    def __call__(
        self, prompt: Iterable[Prompt], output_type: None = None, **options: Unpack[CallOptions]
    ) -> list[str]: ...
    @overload
    def __call__(
        self, prompt: Prompt, output_type: type[_T], **options: Unpack[CallOptions]
    ) -> _T: ...
    @overload
    def __call__(
        self, prompt: Iterable[Prompt], output_type: type[_T], **options: Unpack[CallOptions]
    ) -> list[_T]: ...
    @overload
    def __call__(
        self, prompt: Prompts, output_type: object = None, **options: Unpack[AllOptions]
    ) -> Any: ...
    def __call__(self, prompt: Prompts, output_type: object = None, **options: Any) -> Any:
        """The value of `output_type` that the model gives after `prompt`; a list for a batch."""
        return Generator(self, output_type)(prompt, **options)

    def stream(
        self, prompt: Prompts, output_type: object = None, **options: Unpack[AllOptions]
    ) -> Stream:
        """The same output in `Chunk`s, as it is generated."""
        return Generator(self, output_type).stream(prompt, **options)

    @abstractmethod
    def producer(self, output_type: object) -> Producer:
        """What serves a `Generator` of `output_type` on this model."""

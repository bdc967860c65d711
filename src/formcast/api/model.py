"""`Model`: what users hold. Every back end gets the same calls from it."""

# To a type checker a `str` is also an iterable of prompts. The first overload that fits wins.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeVar, Unpack, overload

from formcast.api.generator import Generator
from formcast.api.loaded_model import LoadedModel
from formcast.api.local_producer import LocalProducer
from formcast.api.options import AllOptions, CallOptions
from formcast.api.origin import Origin
from formcast.api.producer import Producer
from formcast.api.prompts import Prompt, Prompts
from formcast.api.session import Session
from formcast.api.streams import Stream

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
    def _producer(self, output_type: object) -> Producer: ...


class Model(LoadedModel, AnyModel):
    """A language model behind a back end. Calls from any threads and tasks share its passes.

    `cache_tokens` bounds the tokens whose keys and values are held, for running rows, sessions and
    earlier prompts together. Up to `prefix_tokens` of them are kept between calls, so that a later
    prompt that starts the same way does not compute them again.
    """

    def session(self, prompt: Prompt = "") -> Session:
        """A text that grows call by call, and keeps its key-value cache in between."""
        return Session(self, prompt)

    def _producer(self, output_type: object) -> Producer:
        return LocalProducer(self, output_type)

"""Readers turn a grammar's text into a value, all at once or as it streams in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Span(NamedTuple):
    """What a `Capture` matched; while it is still open, what it has matched so far."""

    name: str
    text: str


@dataclass(frozen=True, slots=True)
class CallDelta:
    """The next piece of the tool call number `index`."""

    index: int
    name: str | None
    """The tool's whole name in a call's first delta, and `None` after that."""
    arguments: str
    """More of the arguments as JSON text, however the model spells them."""


@dataclass(frozen=True, slots=True)
class Delta:
    """What some more characters add to an output."""

    text: str = ""
    """The new text. Characters that may begin a marker, such as "</", wait for a later delta."""
    content: str = ""
    """The part of `text` that is the answer: no marker, reasoning or call."""
    reasoning: str = ""
    calls: tuple[CallDelta, ...] = ()
    snapshot: Callable[[], Any] | None = field(default=None, compare=False, repr=False)
    """Builds `partial` as of this delta, even if it is called after later ones."""

    @property
    def partial(self) -> Any:
        """The JSON value so far, or `None`. It costs nothing unless it is asked for."""
        return None if self.snapshot is None else self.snapshot()


class StreamReader:
    """Parses one valid output piece by piece. This base class treats all text as content."""

    def feed(self, text: str, *, last: bool = False) -> Delta:
        """Takes the next characters. With `last`, nothing is held back."""
        return Delta(text, text)


@dataclass(frozen=True, slots=True)
class Reader:
    """The base reader, whose value is the text. Subclasses are frozen, hashable and picklable.

    `spans` are in the order of their starts, an outer span before those within it.
    """

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        """The value of a finished text. Raises `OutputError` if validators reject it."""
        return text

    def stream(self) -> StreamReader:
        """A reader for one output as it arrives."""
        return StreamReader()

    def schema(self) -> dict[str, Any] | None:
        """The value's JSON Schema as a person would read it, with its descriptions."""
        return None

    def choices(self) -> tuple[str, ...] | None:
        """The options' texts, where the grammar is a plain choice between bare strings."""
        return None

    def tools(self) -> list[dict[str, Any]] | None:
        """OpenAI-style descriptions of the tools on offer, for the chat template."""
        return None

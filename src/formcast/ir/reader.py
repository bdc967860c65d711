"""How a grammar's text becomes a value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Span(NamedTuple):
    """What a `Capture` matched; while it is still open, what it has matched so far."""

    name: str
    text: str


@dataclass(frozen=True, slots=True)
class Reader:
    """Gives the text itself. Subclasses are frozen, hashable and picklable, as grammars are.

    `spans` are in the order of their starts, an outer span before those within it.
    """

    def value(self, text: str, spans: Sequence[Span]) -> Any:
        """The value of a finished text. Raises `OutputError` if validators reject it."""
        return text

    def partial(self, text: str, spans: Sequence[Span]) -> Any:
        """The JSON value of an unfinished text, as far as it goes, or `None`."""
        return None

    def reasoning(self, spans: Sequence[Span]) -> str | None:
        """The free reasoning before the answer, where the grammar has any."""
        return None

    def choices(self) -> tuple[str, ...] | None:
        """The options' texts, where the grammar is a plain choice between bare strings."""
        return None

    def tools(self) -> list[dict[str, Any]] | None:
        """OpenAI-style descriptions of the tools on offer, for the chat template."""
        return None

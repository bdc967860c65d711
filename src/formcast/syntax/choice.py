"""A choice between bare strings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from formcast import limits
from formcast.errors import GrammarError, LimitError
from formcast.ir import Grammar, Reader
from formcast.ir.nodes import Choice, Terminal


@dataclass(frozen=True, slots=True)
class ChoiceReader(Reader):
    options: tuple[str, ...]
    descriptions: Mapping[str, str] = field(default_factory=dict, compare=False)

    def choices(self) -> tuple[str, ...]:
        return self.options

    def schema(self) -> dict[str, Any]:
        return {
            "anyOf": [
                {"const": option, "description": self.descriptions.get(option, "")}
                for option in self.options
            ]
        }


def choice(options: Iterable[str] | Mapping[str, str | None]) -> Grammar:
    """Exactly one of `options`, character for character.

    A mapping gives each option a description, which a `Task` shows to the model.
    """
    if isinstance(options, str | bytes) or not isinstance(options, Iterable):
        raise GrammarError(f"give the options as a list of strings, not {options!r:.60}")
    encoded: dict[str, bytes] = {}
    size = 0
    for place, option in enumerate(options):
        encoded[option] = data = utf8(option, f"option {place}")
        size += len(data)
        if size > limits.MAX_SOURCE_BYTES or place >= limits.MAX_NODES:
            raise LimitError(
                f"a choice takes at most {limits.MAX_NODES:,} options (MAX_NODES) of "
                f"{limits.MAX_SOURCE_BYTES:,} bytes in all (MAX_SOURCE_BYTES)"
            )
    if not encoded:
        raise GrammarError("the list of options is empty: give at least one")
    described = options.items() if isinstance(options, Mapping) else ()
    descriptions = {option: text for option, text in described if isinstance(text, str)}
    reader = ChoiceReader(tuple(encoded), descriptions)
    return Grammar(Terminal(Choice(tuple(encoded.values()))), reader=reader)


def utf8(text: object, role: str) -> bytes:
    """The bytes of a caller's string, which errors call `role`."""
    if not isinstance(text, str):
        raise GrammarError(f"{role} is {text!r:.60}: give a str")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise GrammarError(f"{role}, {text!r:.60}, holds a lone surrogate: remove it") from None

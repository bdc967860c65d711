"""The source text of a grammar, errors that point into it, and the limit on compiling it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from formcast import limits
from formcast.errors import GrammarError, LimitError

_CONTEXT = 60
"""Characters quoted on each side of a fault."""

_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


@dataclass(frozen=True, slots=True)
class Source:
    """A text, and what errors call it: "regex", "GBNF grammar"."""

    name: str
    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise GrammarError(f"give the {self.name} as a str, not {type(self.text).__name__}")
        most = limits.MAX_SOURCE_BYTES
        if len(self.text) > most or len(self.text.encode(errors="replace")) > most:
            raise LimitError(f"the {self.name} is longer than {most:,} bytes (MAX_SOURCE_BYTES)")

    def error(self, start: int, end: int, problem: str, fix: str) -> GrammarError:
        """An error that quotes the line and underlines `text[start:end]`."""
        return GrammarError(self.report(start, end, problem, fix))

    def too_deep(self, at: int) -> LimitError:
        problem = f"groups are nested more than {limits.MAX_NESTING} deep (MAX_NESTING)"
        return LimitError(self.report(at, at + 1, problem, "Take out some parentheses."))

    def count(self, digits: str, at: int) -> int:
        """The number of repetitions that `digits` spells."""
        value = digits.lstrip("0") or "0"
        if len(value) > len(str(limits.MAX_COUNT)) or int(value) > limits.MAX_COUNT:
            problem = f"the count is above {limits.MAX_COUNT:,} (MAX_COUNT)"
            raise LimitError(self.report(at, at + len(digits), problem, "Lower it, or use * or +."))
        return int(value)

    def counts(self, start: int, end: int) -> tuple[int, int | None]:
        """The bounds of the quantifier at `text[start:end]`, such as `*`, `{2}` or `{2,5}`."""
        text = self.text[start:end]
        if text in _QUANTIFIERS:
            return _QUANTIFIERS[text]
        first, comma, last = (part.strip() for part in text[1:-1].partition(","))
        low = self.count(first, start + 1)
        if not last:
            return low, None if comma else low
        high = self.count(last, start + text.rindex(last))
        if high < low:
            raise self.error(start, end, "the counts run backwards", f"Write {{{high},{low}}}.")
        return low, high

    def report(self, start: int, end: int, problem: str, fix: str) -> str:
        """The message of an error about `text[start:end]`."""
        start = min(start, len(self.text))
        line_start = self.text.rfind("\n", 0, start) + 1
        left = max(line_start, start - _CONTEXT)
        before = ("..." if left > line_start else "") + self.text[left:start]
        rest = self.text[start : start + _CONTEXT + 1].partition("\n")[0].rstrip("\r")
        carets = "^" * max(1, min(end - start, len(rest), _CONTEXT))
        quote = before + (rest[:_CONTEXT] + "..." if len(rest) > _CONTEXT else rest)
        quote = "".join(char if char.isprintable() else " " for char in quote)
        line = self.text.count("\n", 0, start) + 1
        return (
            f"{self.name}, line {line}, column {start - line_start + 1}: {problem}\n"
            f"    {quote}\n    {' ' * len(before)}{carets}\n{fix}"
        )


class Cost(NamedTuple):
    """The steps that one compilation took."""

    own: int
    tables: tuple[tuple[str, int], ...]
    """The steps for each Unicode table, which a schema pays for once for all its patterns."""


class WorkMeter:
    """Counts the steps of one compilation, each about a microsecond, against the limit."""

    __slots__ = ("_left", "_name", "_tables")

    def __init__(self, source: Source) -> None:
        self._name = source.name
        self._left = limits.SYNTAX_STEPS
        self._tables: dict[str, int] = {}

    def cost(self) -> Cost:
        shared = sum(self._tables.values())
        return Cost(limits.SYNTAX_STEPS - self._left - shared, tuple(self._tables.items()))

    def spend_on_table(self, name: str, steps: int) -> None:
        """Charges for a Unicode table the first time that it is used, since it is then cached."""
        if name not in self._tables:
            self._tables[name] = steps
            self.spend(steps)

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise LimitError(
                f"the {self._name} takes more than {limits.SYNTAX_STEPS:,} steps to compile "
                "(SYNTAX_STEPS): shorten it, or lower the counts next to its assertions"
            )


@contextmanager
def compiling(source: Source) -> Iterator[WorkMeter]:
    """The meter for one compilation.

    Walks over a tree recurse on its nesting. `MAX_NESTING` fits Python's stack, but the caller
    may have used most of that already.
    """
    try:
        yield WorkMeter(source)
    except RecursionError:
        raise LimitError(f"the {source.name} is nested too deeply: flatten it") from None

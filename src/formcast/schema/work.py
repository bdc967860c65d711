"""Limits the work of compiling one schema."""

from collections.abc import Hashable
from contextlib import suppress
from functools import cache, cached_property

from formcast import _kernel, limits
from formcast.errors import LimitError
from formcast.ir import Grammar
from formcast.ir.nodes import Node, Terminal
from formcast.schema.terms import Place, pointer

KERNEL_CALL = 20
"""The steps that one question to the kernel counts for. A step takes about a microsecond."""

_FUEL_LEVELS = (1 << 10, 1 << 14, 1 << 18)
_FUEL_PER_STEP = 64


class SchemaMeter:
    """Counts steps and never seconds, so that a schema has the same outcome on every machine."""

    place: Place = "#"
    """The subschema being compiled, for errors and notes."""
    steps = 0

    @cached_property
    def _paid(self) -> set[Hashable]:
        return set()

    @property
    def half_spent(self) -> bool:
        return self.steps > limits.SCHEMA_WORK // 2

    def spend(self, steps: int) -> None:
        self.steps += steps or 1
        if self.steps > limits.SCHEMA_WORK:
            raise LimitError(
                f"{_brief(self.place)}: the schema is too much work to compile. Give the branches "
                "of each oneOf, anyOf and if a required property with a const, or split the schema."
            )

    def spend_once(self, task: Hashable, steps: int) -> None:
        """Charges `steps` only the first time, for a `task` whose result is cached."""
        if task not in self._paid:
            self._paid.add(task)
            self.spend(steps)

    def is_empty(self, regular: Node) -> bool:
        """Whether no text matches. A quote counts as any non-empty string."""
        empty, steps = emptiness_of(regular)
        self.spend(steps)
        return empty


def emptiness_of(regular: Node) -> tuple[bool, int]:
    """Whether no text matches, and about how many steps it takes to tell.

    The kernel may need microseconds or all of `limits.FUEL`, and does not report which. So it is
    asked again with more fuel each time, and the first amount that is enough counts as the cost.
    """
    grammar = Grammar(Terminal(regular))
    for fuel in _FUEL_LEVELS:
        with suppress(LimitError):
            return _recognizer(fuel).is_empty(grammar._compiled[0]), fuel // _FUEL_PER_STEP
    return grammar.is_empty(), limits.FUEL // _FUEL_PER_STEP


@cache
def _recognizer(fuel: int) -> _kernel.Recognizer:
    return _kernel.Recognizer(limits.CACHE_BYTES // 32, fuel)


def too_deep(place: Place) -> LimitError:
    return LimitError(
        f"{_brief(place)}: the schema is nested too deeply; the limit is {limits.MAX_NESTING} "
        "levels. Flatten it, or use a recursive $ref."
    )


def _brief(place: Place) -> str:
    where = pointer(place)
    return where if len(where) <= 160 else f"{where[:160]}..."

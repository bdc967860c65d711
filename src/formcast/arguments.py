"""Checks of users' arguments. An error names the argument, its value and what to give instead."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, NamedTuple

from formcast.errors import OptionError


class Rule(NamedTuple):
    parse: Callable[[Any], Any]
    """Gives a value in its normal form, or `None` if it is not allowed."""
    wanted: str
    """The values that are allowed, in words."""

    def parsed(self, name: str, value: object) -> Any:
        if (parsed := self.parse(value)) is None:
            raise OptionError(f"{name}={value!r}: give {self.wanted}")
        return parsed

    def check(self, **arguments: object) -> None:
        """Checks those of the arguments that are not `None`."""
        for name, value in arguments.items():
            if value is not None:
                self.parsed(name, value)


def whole(least: float = -math.inf, most: float = math.inf) -> Rule:
    def parse(value: Any) -> int | None:
        is_whole = isinstance(value, Integral) and not isinstance(value, bool)
        return int(value) if is_whole and least <= value <= most else None

    bounds = f", {least} or more" if most == math.inf else f" from {least} to {most:,}"
    return Rule(parse, f"a whole number{bounds}")


def number(fits: Callable[[float], bool], wanted: str) -> Rule:
    def parse(value: Any) -> float | None:
        is_real = isinstance(value, Real) and not isinstance(value, bool)
        return float(value) if is_real and abs(value) < 1e30 and fits(value) else None

    return Rule(parse, wanted)


def check_names(
    given: Iterable[str], known: Collection[str], aliases: Mapping[str, str] = {}
) -> None:
    """Refuses an unknown keyword. `aliases` has other libraries' names for the known ones."""
    for name in given:
        if name not in known:
            near = [aliases[name]] if name in aliases else get_close_matches(name, known, 1)
            advice = f"did you mean {near[0]}?" if near else f"use {', '.join(sorted(known))}"
            raise OptionError(f"unknown option {name!r}: {advice}")

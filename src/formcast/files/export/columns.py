"""Lays a job's lines out as a table.

The output `{"name": "Ana", "address": {"city": "Graz"}, "tags": ["a"]}` becomes the columns `name`,
`address.city` and `tags`, of which the last holds JSON. Lines differ in their keys, so all are read
once to find the columns and their types, and once more for the cells.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from formcast.files.export.results import Line, Results
from formcast.files.row import as_text

Key: TypeAlias = tuple[str, ...]
"""The way to a cell within a line, such as ("output", "address", "city")."""
Cell: TypeAlias = str | int | float | bool | None

_MOST_FIELDS = 1000
"""Beyond this the output's keys are data, as in a map from words to counts, and not fields."""
_LARGEST_EXACT = 10**15
"""A spreadsheet keeps 15 digits of a number, so a longer integer is written as text."""
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    key: Key
    kind: type
    """`bool`, `int` or `float` if all of its values are, and otherwise `str`."""


class Table:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._is_split = True
        kinds = self._survey()
        if kinds is None:
            self._is_split = False
            kinds = self._survey() or {}
        # A null in the place of an object leaves that object's columns empty.
        parents = {key[:end] for key in kinds for end in range(1, len(key))}
        keys = [key for key in kinds if kinds[key] or key not in parents]
        keys.sort(key=lambda key: key[0] != "input")
        keys.sort(key=lambda key: len(key) == 1 and key != ("output",))
        names = _names(keys)
        self.columns = [Column(names[key], key, _common(kinds[key])) for key in keys]

    def __iter__(self) -> Iterator[list[Cell]]:
        for line in self._results:
            values = self._values(line)
            yield [_cell(values.get(column.key), column.kind) for column in self.columns]

    def _survey(self) -> dict[Key, set[type]] | None:
        """The types in each column, or `None` if there are too many fields to split."""
        kinds: dict[Key, set[type]] = {("confidence",): {float}, ("error",): {str}}
        fields = 0
        for line in self._results:
            for key, value in self._values(line).items():
                fields += key[0] == "output" and key not in kinds
                found = kinds.setdefault(key, set())
                if value is not None:
                    is_long = type(value) is int and abs(value) >= _LARGEST_EXACT
                    found.add(str if is_long else type(value))
            if fields > _MOST_FIELDS:
                return None
        return kinds

    def _values(self, line: Line) -> dict[Key, Any]:
        values: dict[Key, Any] = {("input", name): cell for name, cell in line["input"].items()}
        if "output" in line:
            output = ("output",), line["output"]
            values.update(leaves(*output) if self._is_split else [output])
        if line.get("finish_reason", "complete") != "complete":
            values["finish_reason",] = line["finish_reason"]
        return values | {("confidence",): line.get("confidence"), ("error",): line.get("error")}


def leaves(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    """The values within nested objects. Lists stay whole."""
    if isinstance(value, dict):
        for name, part in value.items():
            yield from leaves((*key, name), part)
    else:
        yield key, value


def _names(keys: list[Key]) -> dict[Key, str]:
    """Where names clash, `confidence` and `error` keep theirs, and then the input's columns."""
    by_name: dict[str, Key] = {}
    for key in sorted(keys, key=lambda key: key[0] in ("input", "output")):
        name = _encodable(".".join(key[1:]) or key[0])
        while name in by_name:
            name = f"{key[0]}.{name}"
        by_name[name] = key
    return {key: name for name, key in by_name.items()}


def _common(kinds: set[type]) -> type:
    if kinds == {int, float}:
        return float
    return next(iter(kinds)) if kinds in ({bool}, {int}, {float}) else str


def _cell(value: Any, kind: type) -> Cell:
    if value is None:
        return None
    return _encodable(as_text(value)) if kind is str else value


def _encodable(text: str) -> str:
    """JSON can hold half of a surrogate pair, and UTF-8 cannot."""
    return _SURROGATE.sub("\ufffd", text)

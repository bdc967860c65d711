"""Lays a job's lines out as tables.

The output `{"name": "Ana", "address": {"city": "Graz"}, "tags": ["a"]}` becomes the columns `name`,
`address.city` and `tags`, of which the last holds JSON. In a workbook, a list of records becomes a
further table, with a row for each record. Lines differ in their keys, so all are read once to find
the columns and their types, and once more for the cells.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from formcast.files.limits import MAX_FIELDS
from formcast.files.results.lines import Line
from formcast.files.results.reader import Results
from formcast.files.subschema import Subschema
from formcast.files.tables.row import as_text
from formcast.pointers import pointers_in, segment

Key: TypeAlias = tuple[str, ...]
"""The path to a cell within a row, such as ("input", "id") or ("output", "address", "city")."""
Place: TypeAlias = tuple[str | None, ...]
"""A path into an output, such as ("orders", None, "items"). `None` is any item of a list."""
Cell: TypeAlias = str | int | float | bool | None

MAIN: Place = ()
"""The place of the table that has a row for each line."""
_MAX_LISTS = 100
"""Beyond this the lists' names are data, as in a map from each customer to their orders."""
_LARGEST_EXACT = 10**15
"""A spreadsheet keeps 15 digits of a number, so a longer integer is written as text."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_GROUPS = ("row", "input", "position", "output")
"""The order of a table's columns. Those such as `confidence` come last."""


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    key: Key
    kind: type
    """`bool`, `int` or `float` if all of its values are, and otherwise `str`."""
    longest: int
    """The length of its longest value, in UTF-16 units."""


class TableShape(NamedTuple):
    name: str
    columns: list[Column]
    rows: int


@dataclass(slots=True)
class _ColumnStats:
    kinds: set[type] = field(default_factory=set)
    longest: int = 0


class Tables:
    """The main table and, with `split_lists`, one for each list of records, by their places."""

    def __init__(self, results: Results, *, split_lists: bool = False) -> None:
        self._results = results
        # An extra line with every declared field gives columns to those that no output has.
        skeleton = Subschema(results.schema).skeleton()
        self._declared = [{"row": 0, "input": {}, "output": skeleton}] if skeleton else []
        self._lists = self._find_lists() if split_lists else {}
        self._splits_objects = True
        tables = self._find_tables()
        if tables is None:
            self._lists, self._splits_objects = {}, False
            tables = self._find_tables() or {}
        self.by_place = tables

    def __iter__(self) -> Iterator[tuple[Place, list[Cell]]]:
        """Each row of each table, with the table's place."""
        for line in self._results:
            for place, values in self._rows(line):
                columns = self.by_place[place].columns
                yield place, [_cell(values.get(column.key), column.kind) for column in columns]

    def _find_lists(self) -> dict[Place, str]:
        """The name of each list that holds a record in some line, by the place of its items."""
        places: dict[Place, None] = {}
        for line in chain(self._declared, self._results):
            places |= dict.fromkeys(_record_lists(line.get("output"), MAIN))
            if len(places) > _MAX_LISTS:
                return {}
        return {place: list_name(place) for place in places}

    def _find_tables(self) -> dict[Place, TableShape] | None:
        """The tables, or `None` if the outputs have too many fields to be split."""
        stats = {
            place: defaultdict[Key, _ColumnStats](_ColumnStats) for place in (MAIN, *self._lists)
        }
        stats[MAIN].update(
            {("confidence",): _ColumnStats({float}), ("error",): _ColumnStats({str})}
        )
        for line in self._declared:
            for place, values in self._rows(line):
                stats[place] |= {key: _ColumnStats() for key in values if key not in stats[place]}
        rows: Counter[Place] = Counter()
        fields = 0
        for line in self._results:
            for place, values in self._rows(line):
                rows[place] += 1
                for key, value in values.items():
                    fields += key[0] == "output" and key not in stats[place]
                    _count_value(stats[place][key], value)
            if fields > MAX_FIELDS:
                return None
        return {
            place: TableShape(self._lists.get(place, "Results"), _columns(seen), rows[place])
            for place, seen in stats.items()
        }

    def _rows(self, line: Line) -> Iterator[tuple[Place, dict[Key, Any]]]:
        values: dict[Key, Any] = {("input", name): cell for name, cell in line["input"].items()}
        values |= {("confidence",): line.get("confidence"), ("error",): line.get("error")}
        if line.get("finish_reason", "complete") != "complete":
            values["finish_reason",] = line["finish_reason"]
        owner: dict[Key, Any] = {}
        if self._lists:
            # The input's first column is commonly an id or a file's name, which people know it by.
            first = next(iter(line["input"]), None)
            owner["row",] = line["row"]
            if first is not None and first != self._results.text_key(line):
                owner["input", first] = line["input"][first]
        if "output" not in line:
            yield MAIN, owner | values
        elif not self._splits_objects:
            yield MAIN, values | {("output",): line["output"]}
        else:
            rows = self._record_rows(line["output"], MAIN, "", owner, line.get("fields", {}))
            yield MAIN, next(rows)[1] | values
            yield from rows

    def _record_rows(
        self, record: Any, place: Place, pointer: str, owner: dict[Key, Any], fields: dict[str, Any]
    ) -> Iterator[tuple[Place, dict[Key, Any]]]:
        """The record's own row, and then those of the records in its lists.

        `owner` has the cells that say where a record belongs: its line's row, and its position in
        each list around it.
        """
        values, lists = dict(owner), []
        for key, value in leaves((), record):
            if isinstance(value, list) and (*place, *key, None) in self._lists:
                lists.append((key, value))
                value = len(value)
            values["output", *key] = value
        if place != MAIN and fields:
            known = (fields.get(at, {}).get("confidence") for at in pointers_in(record, pointer))
            values["confidence",] = min((it for it in known if it is not None), default=None)
        yield place, values
        for key, items in lists:
            inner, start = (*place, *key, None), pointer + "".join(map(segment, key))
            for index, item in enumerate(items):
                position = {("position", f"{self._lists[inner]} #"): index + 1}
                yield from self._record_rows(
                    item, inner, f"{start}/{index}", owner | position, fields
                )


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def leaves(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    """The values within nested objects. Lists stay whole."""
    if isinstance(value, dict):
        for name, part in value.items():
            yield from leaves((*key, name), part)
    else:
        yield key, value


def _record_lists(value: Any, place: Place) -> Iterator[Place]:
    """The place of the items of each list that has a record in it, outer lists first."""
    for key, leaf in leaves((), value):
        if isinstance(leaf, list):
            inner = (*place, *key, None)
            for item in leaf:
                nested = list(_record_lists(item, inner))
                if nested or isinstance(item, dict):
                    yield from (inner, *nested)


def list_name(place: Place) -> str:
    """Such as "orders.items". A list that is itself an item, and so has no name, is "item"."""
    names = [
        "item" if key is None else key
        for before, key in zip(("", *place), place, strict=False)
        if key is not None or before is None
    ]
    return _encodable(".".join(names)) or "output"


def _count_value(seen: _ColumnStats, value: Any) -> None:
    if value is not None:
        is_long = type(value) is int and abs(value) >= _LARGEST_EXACT
        seen.kinds.add(str if is_long else type(value))
        text = as_text(value) if isinstance(value, dict | list) else str(value)
        seen.longest = max(seen.longest, utf16_length(text))


def _columns(stats: dict[Key, _ColumnStats]) -> list[Column]:
    # A null in the place of an object leaves that object's columns empty.
    parents = {key[:end] for key in stats for end in range(1, len(key))}
    keys = [key for key in stats if stats[key].kinds or key not in parents]
    keys.sort(key=lambda key: _GROUPS.index(key[0]) if key[0] in _GROUPS else len(_GROUPS))
    names = _names(keys)
    return [Column(names[k], k, _common_type(stats[k].kinds), stats[k].longest) for k in keys]


def _names(keys: list[Key]) -> dict[Key, str]:
    """Where names clash, our own such as `error` are kept, and then the input's."""
    by_name: dict[str, Key] = {}
    for key in sorted(keys, key=lambda key: key[0] in ("input", "output")):
        name = _encodable(".".join(key[1:]) or key[0])
        while name in by_name:
            name = f"{key[0]}.{name}"
        by_name[name] = key
    return {key: name for name, key in by_name.items()}


def _common_type(kinds: set[type]) -> type:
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

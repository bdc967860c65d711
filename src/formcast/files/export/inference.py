"""Infers a JSON Schema from a job's outputs, for a job whose lines do not carry one.

The values show only part of a type. So the labels that they have go under `x-labels`, which offers
them and allows others too, and a field that could be absent from a text may be null.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from formcast.files.limits import MAX_FIELDS
from formcast.files.results.lines import spans_of
from formcast.files.results.reader import Results
from formcast.files.tables.row import as_text
from formcast.pointers import segment

_MAX_LABELS = 500
_FEW_LABELS = 12
_LONGEST_LABEL = 100
_NEVER_NULL = ("object", "array", "boolean")

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)?"
FORMATS = {
    "date": re.compile(_DATE, re.ASCII),
    "date-time": re.compile(f"{_DATE}T{_TIME}", re.ASCII),
    "time": re.compile(_TIME, re.ASCII),
    "decimal": re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII),
}
"""How a job writes the values that JSON has no type for."""


def schema_of(results: Results) -> Any:
    """The job's own schema, or else one that all of its outputs follow."""
    return _inferred(results) if results.schema is None else results.schema


def _inferred(results: Results) -> dict[str, Any]:
    root = _Values()
    for line in results:
        if "output" in line:
            text = as_text(line["input"].get(results.text_key(line)))
            words = {at: text[start:end] for at, (start, end) in spans_of(line).items()}
            root.add(line["output"], "", words)
    return root.schema(is_field=False)


class _Values:
    """A summary, of bounded size, of the values at one place in all outputs."""

    def __init__(self) -> None:
        self.count = 0
        self._counts: defaultdict[type, int] = defaultdict(int)
        self._members: defaultdict[str | None, _Values] = defaultdict(_Values)
        """An object's fields by their names, and under `None` a list's items."""
        self._labels: dict[str, None] | None = {}
        self._formats = set(FORMATS)
        self._quoted = self._reworded = 0

    def add(self, value: Any, pointer: str, words: dict[str, str]) -> None:
        """`words` has the part of the text that each value was read from, by its pointer."""
        self.count += 1
        self._counts[type(value)] += 1
        if isinstance(value, dict):
            for key, member in value.items():
                if len(self._members) <= MAX_FIELDS:
                    self._members[key].add(member, pointer + segment(key), words)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self._members[None].add(item, f"{pointer}/{index}", words)
        elif isinstance(value, str):
            self._add_string(value, words.get(pointer))

    def schema(self, *, is_field: bool) -> dict[str, Any]:
        branches = list(self._branches())
        if not branches:
            return {}
        always_has_value = all("x-labels" in it or it["type"] in _NEVER_NULL for it in branches)
        if type(None) in self._counts or (is_field and not always_has_value):
            branches.append({"type": "null"})
        return {"anyOf": branches}

    def _add_string(self, value: str, words: str | None) -> None:
        self._quoted += words == value
        self._reworded += words is not None and words != value
        self._formats = {name for name in self._formats if FORMATS[name].fullmatch(value)}
        if self._labels is not None:
            self._labels[value] = None
            if words or len(value) > _LONGEST_LABEL or len(self._labels) > _MAX_LABELS:
                self._labels = None

    def _branches(self) -> Iterator[dict[str, Any]]:
        if dict in self._counts:
            yield {"type": "object"} | (self._fields() if len(self._members) <= MAX_FIELDS else {})
        if list in self._counts:
            yield {"type": "array", "items": self._members[None].schema(is_field=False)}
        if bool in self._counts:
            yield {"type": "boolean"}
        # "12.50" could be a code. It is an amount if the text spelled it otherwise, as "$12.50".
        is_decimal = "decimal" in self._formats and self._reworded > 0
        if int in self._counts or float in self._counts or is_decimal:
            yield {"type": "number"}
        if str in self._counts:
            yield {"type": "string"} | ({} if is_decimal else self._string())

    def _fields(self) -> dict[str, Any]:
        fields = {key: it for key, it in self._members.items() if key is not None}
        return {
            "properties": {key: it.schema(is_field=True) for key, it in fields.items()},
            "required": [key for key, it in fields.items() if it.count == self._counts[dict]],
        }

    def _string(self) -> dict[str, Any]:
        if self._quoted == self._counts[str]:
            return {"x-quote": True}
        if formats := self._formats - {"decimal"}:
            return {"format": formats.pop()}
        if self._labels and len(self._labels) <= max(_FEW_LABELS, self._counts[str] / 2):
            return {"x-labels": sorted(self._labels)}
        return {}

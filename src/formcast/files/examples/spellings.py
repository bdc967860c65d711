"""Reads an example's answer as spreadsheets, data frames and labelling tools spell it.

A cell is tried as it stands first. Only if the type refuses that is it respelled, by the type's
schema: `TRUE` and `yes` for a boolean, `1.0` for 1, `price; speed` for a list of labels, `["slow"]`
for one label. The task's own check has the last word, so no spelling lets a wrong value in.
"""

import ast
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from formcast.cli.values import answer_reader, answer_schema
from formcast.errors import FormcastError
from formcast.files.tables.row import folded
from formcast.ir import Grammar

Schema = dict[str, Any]

_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero"], True)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "falsch", "faux", "falso"], False)
_NULLS = {"", "null", "none", "nan", "na", "n/a", "#n/a", "<na>"}
_SEPARATORS = ("\n", ";", "|", "#", ",", r"[\n;|#,、]")
_MAX_DEPTH = 32


class Cells(dict[str, Any]):
    """A record that has a cell for each field. An empty cell is null, or is left out."""


def is_empty(value: Any) -> bool:
    return all(map(is_empty, value.values())) if isinstance(value, Cells) else value in ("", None)


class AnswerReader:
    def __init__(self, grammar: Grammar, *, drops_unknown_keys: bool = False) -> None:
        """`drops_unknown_keys` is for a job's output, which has a Python type's computed fields."""
        from formcast.tasks import answer_checker

        self._check = answer_checker(grammar)
        self._choices = answer_reader(grammar.reader).choices() or ()
        self.schema = answer_schema(grammar) or {}
        self._drops_unknown_keys = drops_unknown_keys
        record = _of_type(self._branches(self.schema), "object") or {}
        self.fields = list(record.get("properties", ()))
        """The names of the answer's fields, if it is a record."""
        self.takes_null = False
        with suppress(FormcastError):
            self._check(None, "")
            self.takes_null = True

    def read(self, given: Any, text: str) -> Any:
        """The answer as JSON. Raises a `FormcastError` if no reading of `given` fits the type."""
        errors = []
        for reading in self._readings(given):
            try:
                return self._check(reading, text)
            except FormcastError as error:
                errors.append(error)
        raise errors[-1]

    def of_cells(self, given: Any) -> Any:
        """`given`, with each of the `Cells` in it read as a record."""
        is_table = isinstance(given, list) and any(isinstance(it, Cells) for it in given)
        return (
            self._respelled(given, self.schema) if is_table or isinstance(given, Cells) else given
        )

    def _readings(self, given: Any) -> Iterator[Any]:
        if isinstance(given, str):
            alike = [option for option in self._choices if folded(option) == folded(given)]
            readings = [given, *alike] if len(alike) == 1 else [given]
            with suppress(RecursionError, ValueError):
                value = json.loads(given)
                readings.insert(0 if isinstance(value, (dict, list)) else len(readings), value)
            yield from readings
        else:
            yield given
            yield from () if isinstance(given, list) and len(given) == 1 else [json.dumps(given)]
        with suppress(RecursionError):
            yield self._respelled(given, self.schema)

    def _respelled(self, value: Any, schema: Any) -> Any:
        branches = self._branches(schema)
        array, record = _of_type(branches, "array"), _of_type(branches, "object")
        is_free_text = any(it.get("type") == "string" and not _labels([it]) for it in branches)
        if isinstance(value, str) and not is_free_text and value not in _labels(branches):
            value = _container(value)
        match value:
            case Cells() if record is not None:
                return self._respelled_cells(value, record)
            case {"choices": choices} if record is None:  # As Label Studio exports them.
                return self._respelled(choices, schema)
            case dict() if record is not None:
                return self._respelled_record(value, record)
            case list() if array is not None:
                first, rest = array.get("prefixItems", []), array.get("items")
                schemas = first + [rest] * len(value)
                return [self._respelled(*pair) for pair in zip(value, schemas, strict=False)]
            case [only] if branches != [{}]:
                return self._respelled(only, schema)
            case dict() | list() | None:
                return value
        if array is not None and not is_free_text and not _matches(value, _labels(branches)):
            return self._items(value, array)
        return _scalar(value, branches, is_free_text)

    def _respelled_cells(self, cells: Cells, schema: Schema) -> dict[str, Any]:
        record = {}
        for name, value in cells.items():
            field = schema.get("properties", {}).get(name)
            if not is_empty(value):
                record[name] = self._respelled(value, field)
            elif None in _labels(self._branches(field)):
                record[name] = None
            elif name in schema.get("required", ()):
                record[name] = self._respelled("" if value is None else value, field)
        return record

    def _respelled_record(self, value: dict[str, Any], schema: Schema) -> dict[str, Any]:
        known, others = schema.get("properties", {}), schema.get("additionalProperties")
        return {
            key: self._respelled(member, known.get(key, others))
            for key, member in value.items()
            if key in known or not known or others or not self._drops_unknown_keys
        }

    def _items(self, value: Any, array: Schema) -> Any:
        """A list from one cell. A comma parts only labels: a name or a number may hold one."""
        item = array.get("items")
        labels, text = _labels(self._branches(item)), value if isinstance(value, str) else ""
        if not isinstance(value, str) or _matches(value, labels):
            return [self._respelled(value, item)]
        if folded(text) in _NULLS:
            return []
        for separator in _SEPARATORS if labels else [r"[\n;|]"]:
            pieces = re.split(separator if len(separator) > 1 else re.escape(separator), text)
            pieces = [piece.strip() for piece in pieces if piece.strip()]
            if labels and all(_matches(piece, labels) for piece in pieces):
                return list(dict.fromkeys(_matches(piece, labels)[0] for piece in pieces))
            if not labels and (len(pieces) > 1 or "," not in text):
                return [self._respelled(piece, item) for piece in pieces]
        return value

    def _branches(self, schema: Any, depth: int = 0) -> list[Schema]:
        """The schema's alternatives, each with no reference and at most one type."""
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return [{}]
        if isinstance(schema.get("$ref"), str):
            target: Any = self.schema
            for step in unquote(schema["$ref"]).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target.get(key) if isinstance(target, dict) else None
            return self._branches(target, depth + 8)
        if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]:
            own = [schema] if "properties" in schema else []
            return own + [it for option in options for it in self._branches(option, depth + 1)]
        if isinstance(schema.get("type"), list):
            return [schema | {"type": kind} for kind in schema["type"]]
        return [schema]


def _of_type(branches: list[Schema], kind: str) -> Schema | None:
    sign = {"object": "properties", "array": "items"}.get(kind)
    return next((it for it in branches if it.get("type", sign in it and kind) == kind), None)


def _labels(branches: list[Schema]) -> list[Any]:
    """The values that the branches list, with those of booleans and null."""
    few: dict[Any, list[Any]] = {"boolean": [True, False], "null": [None]}
    return [
        label
        for it in branches
        for label in (
            [it["const"]] if "const" in it else it.get("enum", few.get(it.get("type"), []))
        )
        if not isinstance(label, (dict, list))
    ]


def _matches(value: Any, labels: list[Any]) -> list[Any]:
    """The one label that `value` spells, in a list; or an empty list if it is none or several."""
    spelling = _plain(value)
    number, meaning = _number(str(value), is_whole=False), _BOOLEANS.get(spelling)
    tests = (
        lambda label: label == value and type(label) is type(value),
        lambda label: _plain(label) == spelling,
        lambda label: (
            number is not None and (label == number or _number(str(label), False) == number)
        ),
        lambda label: meaning is not None and _BOOLEANS.get(_plain(label)) is meaning,
        lambda label: label is None and spelling in _NULLS,
    )
    for test in tests:
        if found := list(dict.fromkeys(filter(test, labels))):
            return found if len(found) == 1 else []
    return []


def _plain(value: Any) -> str:
    return folded(str(value)).removesuffix(".")


def _scalar(value: Any, branches: list[Schema], is_free_text: bool) -> Any:
    if is_free_text:
        text = value if isinstance(value, str) else json.dumps(value)
        formats = {branch.get("format") for branch in branches}
        if formats & {"date-time", "time"}:  # As an exported workbook shows them.
            return re.sub(r"(?<=\d) (?=\d)", "T", re.sub(" UTC$", "Z", text))
        # A data frame writes a date with its midnight.
        return re.sub(r"[ T]0?0:00(:00)?$", "", text) if "date" in formats else text
    if found := _matches(value, _labels(branches)):
        return found[0]
    kinds = {branch.get("type") for branch in branches if not _labels([branch])}
    number = _number(str(value), "number" not in kinds) if kinds & {"integer", "number"} else None
    return value if number is None else number


def _number(text: str, is_whole: bool) -> float | None:
    """`None` if it is no number, or could be two, as "1,234" could where fractions are allowed."""
    kept = (it for it in unicodedata.normalize("NFKC", text) if unicodedata.category(it) != "Sc")
    text = re.sub(r"(?<=\d)[ '’](?=\d{3}\b)", "", "".join(kept).strip().replace("−", "-"))
    for group, point in ",.", ".,":
        found = re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}((?:[{group}]\d{{3}})+)([{point}]\d+)?", text)
        if found and (found[2] or len(found[1]) > 4 or is_whole):
            text = text.replace(group, "").replace(point, ".")
            break
        if found and group == ",":
            return None
    if not re.fullmatch(r"[-+]?\d{1,99}([.,]\d+)?", text):
        return None
    whole, _, fraction = text.replace(",", ".").partition(".")
    return float(f"{whole}.{fraction}") if fraction.strip("0") else int(whole)


def _container(text: str) -> Any:
    """The list or the record that `text` spells in JSON or in Python; or else `text`."""
    if text.lstrip()[:1] not in ("[", "{", "("):
        return text
    with suppress(RecursionError, ValueError):
        return json.loads(text)
    # NumPy puts no commas between strings, and Python would then join them.
    source = text if "'," in text else re.sub(r"'\s+'", "', '", text)
    with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return json.loads(json.dumps(ast.literal_eval(source.strip()), default=sorted))
    return text

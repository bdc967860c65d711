"""Reads an example's answer as spreadsheets, data frames and labelling tools spell it.

A cell is tried as it stands first. Only if the type refuses that is it respelled, by the type's
schema: `TRUE` and `yes` for a boolean, `1.0` for 1, `price; speed` for a list of labels, `["slow"]`
for one label. The task's own check has the last word, so no spelling lets a wrong value in.
"""

import ast
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from formcast.errors import FormcastError
from formcast.files.subschema import Subschema
from formcast.files.tables.row import folded

Check = Callable[[Any, str], Any]
"""Takes an answer and its text. Gives the answer as JSON, or raises a `FormcastError`."""

_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero"], True)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "falsch", "faux", "falso"], False)
_NULLS = {"", "null", "none", "nan", "na", "n/a", "#n/a", "<na>"}
_DATE_FORMATS = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y")
_LABEL_SEPARATORS = ("\n", ";", r"\|", "#", ",", r"[\n;|#,、]")
"""Patterns that are tried in turn, since a label may itself hold one of these characters."""


class Cells(dict[str, Any]):
    """A record that has a cell for each field. An empty cell is null, or is left out."""


def is_empty(value: Any) -> bool:
    return all(map(is_empty, value.values())) if isinstance(value, Cells) else value in ("", None)


class AnswerReader:
    def __init__(self, schema: Any, check: Check, *, drops_unknown_keys: bool = False) -> None:
        """`drops_unknown_keys` is for a job's output, which has a Python type's computed fields."""
        self.schema, self._check = Subschema(schema), check
        self._drops_unknown_keys = drops_unknown_keys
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
        """What `given` may stand for, the most literal first."""
        if isinstance(given, str):
            readings = [given]
            with suppress(RecursionError, ValueError):
                value = json.loads(given)
                readings.insert(0 if isinstance(value, (dict, list)) else len(readings), value)
            yield from readings
        else:
            yield given
            yield from () if isinstance(given, list) and len(given) == 1 else [json.dumps(given)]
        with suppress(RecursionError):
            yield self._respelled(given, self.schema)

    def _respelled(self, value: Any, schema: Subschema) -> Any:
        is_list, is_record = "array" in schema.types, "object" in schema.types
        is_free_text, labels = "string" in schema.open_types, schema.labels
        if isinstance(value, str) and not is_free_text and value not in labels:
            value = _container(value)
        match value:
            case Cells() if is_record:
                return self._respelled_cells(value, schema)
            case dict() if is_record:
                return self._respelled_record(value, schema)
            case {"choices": choices}:  # As Label Studio exports them.
                return self._respelled(choices, schema)
            case list() if is_list:
                return [self._respelled(item, schema.at(at)) for at, item in enumerate(value)]
            case [only] if schema.types or labels:
                return self._respelled(only, schema)
            case dict() | list() | None:
                return value
        if is_free_text:
            return _string(value, schema.string_format)
        if found := _matches(value, labels):
            return found[0]
        if is_list:
            return self._items(value, schema.at(None))
        numeric = schema.open_types & {"integer", "number"}
        number = _number(str(value), is_whole="number" not in numeric) if numeric else None
        return value if number is None else number

    def _respelled_cells(self, cells: Cells, schema: Subschema) -> dict[str, Any]:
        record = {}
        for name, value in cells.items():
            field = schema.at(name)
            if not is_empty(value):
                record[name] = self._respelled(value, field)
            elif None in field.labels:
                record[name] = None
            elif schema.requires(name):
                record[name] = self._respelled("" if value is None else value, field)
        return record

    def _respelled_record(self, value: dict[str, Any], schema: Subschema) -> dict[str, Any]:
        known, is_open = schema.fields, any(schema.values_of("additionalProperties"))
        return {
            key: self._respelled(member, schema.at(key))
            for key, member in value.items()
            if key in known or not known or is_open or not self._drops_unknown_keys
        }

    def _items(self, value: Any, item: Subschema) -> Any:
        """A list from one cell. Only labels are split at commas, which names and numbers hold."""
        labels = item.labels
        if not isinstance(value, str) or _matches(value, labels):
            return [self._respelled(value, item)]
        if folded(value) in _NULLS:
            return []
        for separator in _LABEL_SEPARATORS if labels else [r"[\n;|]"]:
            pieces = [it.strip() for it in re.split(separator, value) if it.strip()]
            if labels and all(_matches(piece, labels) for piece in pieces):
                return list(dict.fromkeys(_matches(piece, labels)[0] for piece in pieces))
            if not labels and (len(pieces) > 1 or "," not in value):
                return [self._respelled(piece, item) for piece in pieces]
        return value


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


def _string(value: Any, string_format: str | None) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    if string_format in ("date-time", "time"):  # As an exported workbook shows them.
        return re.sub(r"(?<=\d) (?=\d)", "T", re.sub(" UTC$", "Z", text))
    return _date(text) if string_format == "date" else text


def _date(text: str) -> str:
    """In ISO 8601 if it can be only one day, as 14/03/2024 can and 01/03/2024 cannot."""
    # A data frame writes a date with its midnight.
    text, days = re.sub(r"[ T]0?0:00(:00)?$", "", text), set()
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            days.add(datetime.strptime(text, date_format).date().isoformat())
    return days.pop() if len(days) == 1 else text


def _number(text: str, is_whole: bool) -> float | None:
    """`None` if it is no number, or could be two, as "1,234" could where fractions are allowed."""
    kept = (it for it in unicodedata.normalize("NFKC", text) if unicodedata.category(it) != "Sc")
    text = re.sub(r"(?<=\d)[ '’](?=\d{3}\b)", "", "".join(kept).strip().replace("−", "-"))
    if re.fullmatch(r"-?\d(\.\d+)?[eE][-+]?\d\d?", text):
        # A spreadsheet saves 123456789012 as 1.23457E+11, and its last digits are then lost.
        return float(text) if int(Decimal(text).as_tuple().exponent) < 0 else None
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

"""Checks a finished JSON value against a schema, and says where and why it fails.

A grammar knows a value in some of its spellings only. This walks the same terms that the compiler
lowers, so it reads each keyword in the same way, but it takes a parsed value: key order, white
space and escapes play no part.

Validators disagree about a few values, such as whether "2025-01-01t10:00:00z" is a `date-time` or
3.0 an integer. Such a value is taken to fail where it has to pass, and to pass where it has to
fail, as under `not`. So a check is either `strict` or lenient, and a negation swaps the two.
"""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

from formcast.schema.algebra import Algebra
from formcast.schema.keywords import SchemaParser
from formcast.schema.patterns import QUOTES, Language
from formcast.schema.scalars import decimal
from formcast.schema.shapes import Array, LiteralName, Number, Object, Shape, String
from formcast.schema.terms import (
    NO_VALUE,
    AllOf,
    AnyOf,
    Atom,
    If,
    Not,
    OneOf,
    Subschema,
    Term,
    pointer,
)

Path: TypeAlias = tuple[str | int, ...]
QuoteFinder: TypeAlias = Callable[[str], str | None]
"""Gives the text's own spelling of a quote, or `None` if the text does not have it."""

_SHAPE_OF: dict[type, type] = {dict: Object, list: Array, str: String, int: Number, float: Number}
_EXACT_FLOATS = 2**53
_SHOWN_VALUES = 20
_SHOWN_CHARACTERS = 120


class Repair(Enum):
    NONE = auto()
    REMOVE = auto()
    """The member is a null under an optional key, and may have been meant as left out."""


class Fault(NamedTuple):
    path: Path
    message: str
    repair: Any = Repair.NONE
    """A `Repair`, or the valid spelling of the same value: 3 for 3.0, or a quote's own."""
    is_wrong_type: bool = False

    def __str__(self) -> str:
        return f"{pointer(('', *self.path)) or 'the value'} {self.message}"


class Validator:
    """For a schema that compiles. It may be shared between threads."""

    def __init__(self, schema: Any, resources: Mapping[str, Any] | None = None) -> None:
        self._root = SchemaParser(schema, resources or {}, Algebra()).root()
        # A subschema is read when a value first reaches it.
        self._reading = threading.Lock()

    def faults(self, value: Any, find_quote: QuoteFinder = lambda _: None) -> list[Fault]:
        """What is wrong with `value`, which is as `json.loads` gives it. Empty if it is valid."""
        with self._reading:
            return _Check(find_quote).faults(self._root, _Subject(value, (), strict=True))


class _Subject(NamedTuple):
    """The part of the value that is being checked."""

    value: Any
    path: Path
    strict: bool
    schema: Mapping[str, Any] | None = None
    """The innermost schema object, for messages to cite."""

    def member(self, key: str | int) -> _Subject:
        return _Subject(self.value[key], (*self.path, key), self.strict)

    def negated(self) -> _Subject:
        return self._replace(strict=not self.strict)

    def fault(self, message: str, repair: Any = Repair.NONE) -> Fault:
        return Fault(self.path, message, repair)

    def cited(self, keyword: str) -> str:
        """The keyword's value after a space, if it is short enough to be of help."""
        value = (self.schema or {}).get(keyword)
        text = getattr(value, "pattern", value)
        text = text if isinstance(text, str) else json.dumps(text, default=str)
        return f" {text}" if value is not None and len(text) <= _SHOWN_CHARACTERS else ""


class _Check:
    def __init__(self, find_quote: QuoteFinder) -> None:
        self._find_quote = find_quote
        self._known: dict[Hashable, list[Fault]] = {}
        """Without it, nested `oneOf` would take time exponential in their depth."""

    def faults(self, term: Term, it: _Subject) -> list[Fault]:
        match term:
            case Subschema():
                if (key := (term, it.path, id(it.value), it.strict)) not in self._known:
                    self._known[key] = self._all(term.conjuncts(), it._replace(schema=term.value))
                return self._known[key]
            case Atom(shapes):
                return self._shapes(shapes, it)
            case AllOf(parts):
                return self._all(parts, it)
            case AnyOf(options):
                return _closest([self.faults(option, it) for option in options], it)
            case OneOf(options):
                return self._one(options, it)
            case If():
                return self._conditional(term, it)
            case Not(inner):
                is_excluded = self._passes(inner, it.negated())
                return [it.fault(f'is ruled out by "not"{it.cited("not")}')] * is_excluded

    def _passes(self, term: Term, it: _Subject) -> bool:
        return not self.faults(term, it)

    def _all(self, terms: Iterable[Term], it: _Subject) -> list[Fault]:
        return list(dict.fromkeys(fault for term in terms for fault in self.faults(term, it)))

    def _one(self, options: tuple[Term, ...], it: _Subject) -> list[Fault]:
        branches = [self.faults(option, it) for option in options]
        if all(branches):
            return _closest(branches, it)
        rivals = {n for n, option in enumerate(options) if self._passes(option, it.negated())}
        if any(not faults and rivals <= {n} for n, faults in enumerate(branches)):
            return []
        return [it.fault('fits several branches of "oneOf", and must fit exactly one')]

    def _conditional(self, term: If, it: _Subject) -> list[Fault]:
        outcomes = {self._passes(term.condition, side) for side in (it, it.negated())}
        branches = [self.faults(term.then if holds else term.otherwise, it) for holds in outcomes]
        return max(branches, key=len) if it.strict else min(branches, key=len)

    def _shapes(self, shapes: tuple[Shape, ...], it: _Subject) -> list[Fault]:
        kind = _SHAPE_OF.get(type(it.value), LiteralName)
        fitting = [
            shape
            for shape in shapes
            if type(shape) is kind
            and not (isinstance(shape, LiteralName) and it.value not in shape.values)
        ]
        if fitting:
            return _closest([list(self._within(shape, it)) for shape in fitting], it)
        wanted = " or ".join(dict.fromkeys(map(_name_of, shapes)))
        message = f"must be {wanted}, not {_shown(it.value)}" if shapes else "is not allowed"
        return [Fault(it.path, message, is_wrong_type=True)]

    def _within(self, shape: Shape, it: _Subject) -> Iterator[Fault]:
        match shape:
            case Object():
                yield from self._object(shape, it)
            case Array():
                yield from self._array(shape, it)
            case String():
                yield from self._string(shape, it)
            case Number():
                yield from _number(shape, it)

    def _object(self, shape: Object, it: _Subject) -> Iterator[Fault]:
        for key in shape.required:
            if key not in it.value:
                yield it.fault(f"lacks the key {_shown(key)}")
        yield from _size(it, shape.min, shape.max, "keys")
        for key, value in it.value.items():
            member, name = it.member(key), _Subject(key, it.path, not it.strict)
            if key in shape.properties:
                faults = self.faults(shape.properties[key], member)
                if faults and value is None and key not in shape.required:
                    faults = [faults[0]._replace(repair=Repair.REMOVE)]
                yield from faults
            for entry in shape.every:
                if key not in entry.exempt and self._passes(entry.keys, name):
                    if entry.value is NO_VALUE:
                        yield it.fault(f"must not have the key {_shown(key)}")
                    else:
                        yield from self.faults(entry.value, member)

    def _array(self, shape: Array, it: _Subject) -> Iterator[Fault]:
        yield from _size(it, shape.min, shape.max, "items")
        items = [it.member(index) for index in range(len(it.value))]
        first_places: dict[Hashable, int] = {}
        for index, item in enumerate(items):
            yield from self.faults(shape.item(index), item)
            if shape.unique and first_places.setdefault(_identity(item.value), index) != index:
                yield item.fault(f"repeats {_shown(item.value)}, and no two items may be equal")
        for count in shape.counts:
            what = f'items that fit "contains"{it.cited("contains")}'
            if sum(self._passes(count.term, item) for item in items) < count.min:
                yield it.fault(f"must have at least {count.min} {what}")
            most = math.inf if count.max is None else count.max
            if sum(self._passes(count.term, item.negated()) for item in items) > most:
                yield it.fault(f"must have at most {count.max} {what}")

    def _string(self, shape: String, it: _Subject) -> Iterator[Fault]:
        if shape.values is not None and it.value not in shape.values:
            yield it.fault(f"must be {_name_of(shape)}, not {_shown(it.value)}")
        yield from _size(it, shape.min, shape.max, "characters")
        for language in shape.within:
            if language is QUOTES:
                yield from self._quote(it)
            elif not (language.must_hold if it.strict else language.may_hold)(it.value):
                yield it.fault(f"is {_shown(it.value)}, which does not fit {_rule(language, it)}")

    def _quote(self, it: _Subject) -> Iterator[Fault]:
        if it.strict and (spelled := self._find_quote(it.value)) != it.value:
            message = f"is {_shown(it.value)}, and must be whole words copied from the text"
            yield it.fault(message, Repair.NONE if spelled is None else spelled)


def _number(shape: Number, it: _Subject) -> Iterator[Fault]:
    value = it.value
    (low, above), (high, up_to) = shape.low, shape.high
    if shape.values is not None and value not in shape.values:
        yield it.fault(f"must be {_name_of(shape)}, not {value}")
    if (value, False) < shape.low:
        yield it.fault(f"must be {'above' if above else 'at least'} {low}, not {value}")
    if (value, True) > shape.high:
        yield it.fault(f"must be {'at most' if up_to else 'below'} {high}, not {value}")
    if shape.step is not None and decimal(value) % shape.step:
        yield it.fault(f"must be a multiple of {float(shape.step):.15g}, not {value}")
    is_listed_int = any(type(one) is int and one == value for one in shape.values or ())
    is_misspelled = isinstance(value, float) and (shape.integer or is_listed_int)
    if is_misspelled and (it.strict or not value.is_integer()):
        is_exact = value.is_integer() and abs(value) <= _EXACT_FLOATS
        yield it.fault(f"must be an integer, not {value}", int(value) if is_exact else Repair.NONE)


def _size(it: _Subject, least: int, most: int | None, unit: str) -> Iterator[Fault]:
    if (size := len(it.value)) < least:
        yield it.fault(f"must have at least {least} {unit}, not {size}")
    elif most is not None and size > most:
        yield it.fault(f"must have at most {most} {unit}, not {size}")


def _closest(branches: list[list[Fault]], it: _Subject) -> list[Fault]:
    """The faults of the alternative that was most likely meant; none if any alternative passes."""

    def distance(faults: list[Fault]) -> tuple[bool, int, int]:
        is_other_type = any(fault.is_wrong_type and fault.path == it.path for fault in faults)
        return is_other_type, sum(fault.repair is Repair.NONE for fault in faults), len(faults)

    return min(branches, key=distance, default=[it.fault("is not allowed")])


def _identity(value: Any) -> Hashable:
    """Equal for equal JSON values: 1 is 1.0, but not `true`."""
    if isinstance(value, dict):
        return frozenset((key, _identity(member)) for key, member in value.items())
    if isinstance(value, list):
        return "array", *map(_identity, value)
    return isinstance(value, bool), value


def _name_of(shape: Shape) -> str:
    if isinstance(shape, Object | Array):
        return "an object" if isinstance(shape, Object) else "an array"
    if shape.values is not None:
        listed = [*map(_shown, shape.values[:_SHOWN_VALUES])]
        return " or ".join(listed + ["another listed value"] * (len(shape.values) > len(listed)))
    if isinstance(shape, Number):
        return "an integer" if shape.integer else "a number"
    return "a string"


def _rule(language: Language, it: _Subject) -> str:
    return f"its {language.name}{it.cited('pattern') if language.name == 'pattern' else ''}"


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."

"""`Grammar`: an immutable set of texts that depends on no vocabulary, and its combinators."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union, get_origin, overload

from formcast import _kernel, limits
from formcast.errors import GrammarError, OptionError
from formcast.ir import flat
from formcast.ir.nodes import Choice, Concat, Node, Repeat, Rule
from formcast.ir.placeholders import PlaceholderIndex
from formcast.ir.reader import Reader

_Compiled: TypeAlias = tuple[_kernel.Program, PlaceholderIndex | None]
"""The kernel's program, and the index of the placeholders if there are any.

The program has each placeholder's `widest` node in its place. That is enough to compare two
grammars, but such a program is never matched against.
"""


class Note(NamedTuple):
    """A place where a grammar allows less than the schema or type that it came from."""

    pointer: str
    message: str

    def __str__(self) -> str:
        return f"{self.pointer}: {self.message}"


class Probe(NamedTuple):
    """How far a text gets in a grammar."""

    offset: int
    """The length in UTF-8 bytes of the text's longest prefix that can still become valid."""
    can_end: bool
    """Whether those bytes are a valid text already."""
    next_bytes: bytes
    """Each byte that could follow them."""
    completion: bytes
    """A shortest way to finish after them."""


@dataclass(frozen=True, eq=False, repr=False)
class Grammar:
    """A set of texts, and how to read one. Build one with `formcast.grammars`."""

    root: Node
    notes: tuple[Note, ...] = ()
    reader: Reader = Reader()  # noqa: RUF009 (frozen)
    source: str | None = None
    """For a regex, Lark or GBNF grammar: the call that built it, as JSON, for a task file."""

    @property
    def _compiled(self) -> _Compiled:
        # Not a cached_property, which in Python 3.11 makes all grammars wait for one lock.
        compiled: _Compiled | None = self.__dict__.get("_cached_compiled")
        if compiled is None:
            compiled = self.__dict__["_cached_compiled"] = _compile(self.root)
        return compiled

    @property
    def _program(self) -> _kernel.Program:
        """The kernel's program. Raises `GrammarError` if a quote is still unfilled."""
        program, index = self._compiled
        if index is not None:
            raise GrammarError(
                "the grammar has a quote, and there is no text here to quote from: use it with a "
                "Task or a Generator, or make the quote a plain string"
            )
        return program

    def matches(self, text: str) -> bool:
        """Whether the whole of `text` is valid."""
        return _recognizer().matches(self._program, _encoded(text))

    def probe(self, text: str = "") -> Probe:
        """Finds where `text` stops matching, and what the grammar would allow there."""
        found = _recognizer().probe(self._program, _encoded(text))
        if found is None:
            raise GrammarError("the grammar is unsatisfiable: no text matches it")
        return Probe(*found)

    def is_empty(self) -> bool:
        """Whether no text at all matches. A quote counts as any non-empty string."""
        program = self._compiled[0]
        return not program.plainly_matches and _recognizer().is_empty(program)

    def has_same_texts(self, other: Grammar) -> bool:
        """Whether the two compile alike, whatever their readers and notes."""
        return self._identity()[:2] == other._identity()[:2]

    def built_by(self, kind: str, **arguments: Any) -> Grammar:
        """A copy that records the call that built it, and shares the compiled program."""
        grammar = replace(self, source=json.dumps({"kind": kind, **arguments}))
        grammar.__dict__["_cached_compiled"] = self.__dict__.get("_cached_compiled")
        return grammar

    def optional(self) -> Grammar:
        """This, or nothing."""
        return self.repeat(0, 1)

    def repeat(
        self, min: int = 0, max: int | None = None, separator: Grammar | str | None = None
    ) -> Grammar:
        """This, from `min` to `max` times, with `separator` between each two."""
        whole = isinstance(min, int) and isinstance(max, int | None)
        if not whole or min < 0 or (max is not None and max < min):
            raise GrammarError(f"repeat(min={min!r}, max={max!r}): give ints, 0 <= min <= max")
        if separator is None or max == 0:
            return _combined(Repeat(self.root, min, max), [self])
        between = _as_grammar(separator)
        later = Concat((between.root, self.root))
        some = Concat((self.root, Repeat(later, min and min - 1, max and max - 1)))
        return _combined(some if min else Repeat(some, 0, 1), [self, between])

    def __add__(self, other: Grammar | str) -> Grammar:
        return _joined(Concat, self, other)

    def __radd__(self, other: str) -> Grammar:
        return _joined(Concat, other, self)

    @overload
    def __or__(self, other: Grammar | str) -> Grammar: ...
    @overload
    def __or__(self, other: type | None) -> Any: ...
    def __or__(self, other: object) -> Any:
        return _either(self, other)

    @overload
    def __ror__(self, other: str) -> Grammar: ...
    @overload
    def __ror__(self, other: type | None) -> Any: ...
    def __ror__(self, other: object) -> Any:
        return _either(other, self)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # As a real method, pydantic would also call this for a field annotated `Grammar`.
            if name == "__get_pydantic_core_schema__":
                return self._as_field
            raise AttributeError(f"'Grammar' object has no attribute {name!r}", name=name, obj=self)

    def _as_field(self, source: Any, handler: Callable[[Any], Any]) -> Any:
        """Pydantic's schema for a field of this type, or of `Annotated[str, grammar]`."""
        from pydantic_core import core_schema

        text = handler(str if isinstance(source, Grammar) else source)
        return core_schema.no_info_after_validator_function(self._validate, text)

    def _validate(self, text: str | None) -> str | None:
        if text is not None and not self.matches(text):
            raise ValueError("the string does not match the field's grammar")
        return text

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Grammar):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._compiled[0])

    def __repr__(self) -> str:
        return f"<Grammar {hash(self) & 0xFFFFFFFF:08x}, notes: {len(self.notes)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat, since pickle recurses and a grammar may be thousands of rules deep.
        return _restore, (flat.flatten(self.root), self.notes, self.reader, self.source)

    def _identity(self) -> tuple[object, ...]:
        program, index = self._compiled
        return program, index is None, self.notes, self.reader


def _compile(root: Node) -> _Compiled:
    try:
        return _kernel.Program(root, limits.MAX_NODES), None
    except GrammarError:
        # The kernel refuses placeholders, so only grammars that have one pay for this search.
        index = PlaceholderIndex(root)
        if not index.placeholders:
            raise
    widest = index.filled(lambda placeholder: Rule(placeholder.name, placeholder.widest))
    return _kernel.Program(widest, limits.MAX_NODES), index


def _restore(records: list[flat.Record], *others: Any) -> Grammar:
    return Grammar(flat.unflatten(records), *others)


@cache
def _recognizer() -> _kernel.Recognizer:
    return _kernel.Recognizer(limits.CACHE_BYTES // 4, limits.FUEL)


def _encoded(text: object) -> bytes:
    if not isinstance(text, str):
        raise OptionError(f"the text is of type {type(text).__name__}: give a str")
    return text.encode(errors="surrogatepass")


def _as_grammar(part: object) -> Grammar:
    if isinstance(part, Grammar):
        return part
    if not isinstance(part, str):
        raise GrammarError(
            f"cannot combine a grammar with {part!r}: give a str, or a Grammar such as "
            "grammars.json_schema(...)"
        )
    try:
        return Grammar(part.encode())
    except UnicodeEncodeError:
        raise GrammarError(f"{part!r} holds a lone surrogate: remove it") from None


def _either(left: object, right: object) -> Any:
    """A choice of grammars, or a `Union` when `|` is in an annotation such as `Code | None`."""
    if any(side is None or isinstance(side, type) or get_origin(side) for side in (left, right)):
        return Union[left, right]  # noqa: UP007 (this is what `|` calls)
    return _joined(Choice, left, right)


def _joined(kind: type[Concat | Choice], left: object, right: object) -> Grammar:
    sides = [_as_grammar(left), _as_grammar(right)]
    return _combined(kind(tuple(side.root for side in sides)), sides)


def _combined(root: Node, sources: Iterable[Grammar]) -> Grammar:
    return Grammar(root, tuple(dict.fromkeys(note for g in sources for note in g.notes)))

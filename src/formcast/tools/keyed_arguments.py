r"""Arguments that are written key by key, and not as one JSON object.

Tagged parameters and Python calls have the same structure. Each argument is a key and a value, and
the delimiters around the value may depend on its JSON type (its `Kind`):

                    opening        key    before   value   after
    tagged          <parameter=    city   >\n      Oslo    \n</parameter>\n
    Python                         city   =        'Oslo'                     (and ", " between)

A tagged string has no escapes, so it cannot hold its own closing tag. If a key also takes other
types, the string cannot look like one of them: for `str | None`, `null` means `None`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from formcast.errors import LimitError
from formcast.ir.builders import either
from formcast.ir.nodes import ANY_TEXT, Choice, Concat, Difference, Members, Node, Terminal
from formcast.replies.markers import Marker
from formcast.replies.scanner import Scanner, Steps, Write
from formcast.tools.notations import (
    KEY_CHARACTERS,
    WORD,
    Kind,
    Notation,
    NotationRewriter,
    alternatives,
    as_json,
    bare_key,
    key_text,
    options,
    read_raw,
    regex_node,
    spellings_of,
)

KeyKinds: TypeAlias = tuple[tuple[str | None, frozenset[Kind]], ...]
"""The kinds of value that each of a tool's keys takes. `None` stands for any other key."""

_LITERAL_PATTERNS: dict[Kind, str] = {
    "number": r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?",
    "boolean": "[Tt]rue|[Ff]alse",
    "null": "null|None",
    "array": r"(?s)\[.*",
    "object": r"(?s)\{.*",
}


class Delimiters(NamedTuple):
    """The text before and after a value of one JSON type."""

    kind: Kind
    before: str
    after: str

    @property
    def is_raw(self) -> bool:
        """Whether this is a string without quotes or escapes, which runs until `after`."""
        return self.kind == "string" and self.after != ""

    @property
    def closer(self) -> str:
        return self.after.strip() or self.after

    @property
    def padding(self) -> str:
        """The white space before the closer, which a model may leave out."""
        return self.after.partition(self.closer)[0]


@dataclass(frozen=True, slots=True)
class KeyedArguments:
    opening: str
    """Before the first key."""
    separator: str
    """Before each later key."""
    forms: tuple[Delimiters, ...]
    notation: Notation

    def respelled(self, tools: Mapping[str, Node], marker: Marker) -> dict[str, Node]:
        """Rewrites each tool's grammar of a JSON object into this notation."""
        values = NotationRewriter(self.notation, marker)
        try:
            return {name: _Builder(self, node, values).node() for name, node in tools.items()}
        except RecursionError:
            raise LimitError(
                "a tool's parameters are too deep or too long to spell in this model's format: "
                'simplify them, or give style="hermes"'
            ) from None

    def read(self, scanner: Scanner, key_kinds: KeyKinds, write: Write) -> Steps[None]:
        """Reads a call's arguments, and writes them as a JSON object."""
        kinds, lead, comma = dict(key_kinds), self.opening, ""
        write("{")
        while (key := (yield from self._read_key(scanner, lead, kinds))) is not None:
            write(f"{comma}{as_json(key)}: ")
            allowed = kinds.get(key) or kinds[None]
            yield from self._read_value(scanner, allowed, write)
            lead, comma = self.separator, ", "
        write("}")

    def _read_key(
        self, scanner: Scanner, lead: str, kinds: dict[str | None, frozenset[Kind]]
    ) -> Steps[str | None]:
        if (yield from scanner.take(lead)) is None:
            return None
        befores = [form.before for form in self.forms]
        listed = {key + before: key for key in kinds if key is not None for before in befores}
        if found := (yield from scanner.peek(*listed)):
            scanner.skip(len(listed[found]))
            return listed[found]
        if None not in kinds or not (yield from scanner.peek_run(KEY_CHARACTERS)):
            return None
        pieces: list[str] = []
        return (yield from scanner.until(befores, pieces.append)) and "".join(pieces)

    def _read_value(self, scanner: Scanner, kinds: frozenset[Kind], write: Write) -> Steps[None]:
        before = yield from scanner.take(
            *(form.before for form in self.forms if form.kind in kinds)
        )
        forms = [form for form in self.forms if form.kind in kinds and form.before == before]
        for form in sorted(forms, key=lambda form: form.is_raw):
            if form.is_raw:
                yield from read_raw(scanner, [form.padding + form.closer, form.closer], write)
                yield from scanner.take(form.after.partition(form.closer)[2])
                return
            if not any(other.is_raw for other in forms) or (yield from _looks_like(form, scanner)):
                yield from self.notation.read(scanner, write)
                yield from scanner.take(form.after)
                return


def kinds_by_key(arguments: Node) -> KeyKinds:
    """The JSON types that each key takes, which the parser needs to tell "12" from 12."""
    kinds: defaultdict[str | None, set[Kind]] = defaultdict(set)
    for members in _objects(arguments):
        for key, *rest in [
            *(way for member in members.listed for way in spellings_of(member)),
            *members.free,
        ]:
            name = key_text(key) if isinstance(key, bytes) else None
            kinds[name].update(kind for kind, _ in alternatives(_value(key, rest)))
    # In a union of objects, a key that one of them lists may be an unlisted key of another.
    others = kinds.get(None, set()) if len(list(_objects(arguments))) > 1 else set()
    return tuple((key, frozenset(found | others)) for key, found in kinds.items())


class _Builder:
    def __init__(self, spelling: KeyedArguments, arguments: Node, values: NotationRewriter) -> None:
        self._spelling, self._arguments = spelling, arguments
        self._values, self._marker = values, values.marker
        self._kinds = dict(kinds_by_key(arguments))

    def node(self) -> Node:
        return either([self._members(members) for members in _objects(self._arguments)])

    def _members(self, members: Members) -> Node:
        listed = [
            either([Concat(self._member(key, rest)) for key, *rest in spellings_of(member)])
            for member in members.listed
        ]
        return replace(
            members,
            listed=tuple(listed),
            free=tuple(self._member(key, rest) for key, *rest in members.free),
            opening=self._marker(self._spelling.opening),
            separator=self._marker(self._spelling.separator),
            open_ended=False,
        )

    def _member(self, key: Node, rest: list[Node]) -> tuple[Node, Node]:
        name = key_text(key) if isinstance(key, bytes) else None
        forms = [form for form in self._spelling.forms if form.kind in self._kinds[name]]
        values: list[Node] = [
            Concat((self._marker(form.before), self._value(node, form, forms)))
            for kind, node in alternatives(_value(key, rest))
            for form in forms
            if form.kind == kind
        ]
        return bare_key(self._values.raw(key)) if name is None else name.encode(), either(values)

    def _value(self, node: Node, form: Delimiters, all_forms: list[Delimiters]) -> Node:
        """The value and what follows it."""
        if not form.is_raw:
            return Concat((self._values(node), self._marker(form.after)))
        lookalikes = [
            Concat((more.encode(), ANY_TEXT)) if more else regex_node(_LITERAL_PATTERNS[other.kind])
            for other in all_forms
            if other != form and other.before.startswith(form.before)
            for more in [other.before.removeprefix(form.before)]
        ]
        text, padding = (
            self._values.raw_string(node, form.closer, *lookalikes),
            form.padding.encode(),
        )
        if padding and isinstance(text, Terminal):
            unpadded = Difference(text.body, Concat((ANY_TEXT, padding)))
            text, padding = Terminal(Choice((Concat((text.body, padding)), unpadded))), b""
        return Concat((text, padding, self._marker(form.after.removeprefix(form.padding))))


def _objects(arguments: Node) -> Iterator[Members]:
    for option in options(arguments):
        match option:
            case Concat((b"{", Members() as members, _)):
                yield members
            case _:
                raise AssertionError(f"the arguments are not a JSON object: {option!r:.80}")


def _value(key: Node, rest: list[Node]) -> Node:
    """A member's value node. After an unlisted key, it is in a `Concat` with the colon."""
    last = rest[-1]
    return last.parts[-1] if isinstance(last, Concat) and not isinstance(key, bytes) else last


def _looks_like(form: Delimiters, scanner: Scanner) -> Steps[bool]:
    """Whether the next value, which might be a raw string, is of the form's kind."""
    if form.kind in ("array", "object"):
        return (yield from scanner.peek("[" if form.kind == "array" else "{")) is not None
    word = yield from scanner.peek_run(WORD)
    if re.fullmatch(_LITERAL_PATTERNS[form.kind], word) is None:
        return False
    return (yield from scanner.peek(word + form.after, word + form.closer)) is not None

"""Reads pydantic's string patterns, which are in Rust's dialect or Python's, not ECMA-262's.

Rust's character classes can nest and subtract, and follow its own Unicode tables. So a class is not
parsed here: pydantic's regex engine is asked which characters it matches.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

from formcast.ir.nodes import Ranges
from formcast.syntax import charsets
from formcast.syntax.pattern import tree
from formcast.syntax.pattern.parser import Closer, Parser, flags_of, unchanged
from formcast.syntax.pattern.python import PythonParser
from formcast.syntax.pattern.tree import Tree
from formcast.syntax.search import DialectPattern

_ASSERTION = re.compile(r"[AzB<>]|b(?:\{(?:start|end)(?:-half)?\})?")
_ESCAPE = re.compile(r"[pPxuU]\{[^}]*\}|[pP].|x.{2}|u.{4}|U.{8}|.", re.DOTALL)
_CLASS_PART = re.compile(r"\\.|\[\^?\]?|.", re.DOTALL)
_GROUP_NAME = re.compile(r"P?<[^=!>][^>]*>")
_FLAGS = re.compile(r"([imsuxU]*)(?:-([imsuxU]+))?([:)])")
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]|\\[dDsSwWpPxuU]")
_SUBTRACTS = re.compile(r"\^|--|~~")
_ESCAPES = re.compile(r"\\.", re.DOTALL)


def read_by_pydantic(pattern: str | re.Pattern[str], engine: str) -> DialectPattern:
    """`engine` is the model's `regex_engine`, which a compiled pattern overrides."""
    if isinstance(pattern, re.Pattern):
        return DialectPattern(pattern.pattern, PythonParser, flags_of(pattern))
    if engine == "python-re":
        return DialectPattern(pattern, PythonParser)
    return DialectPattern(pattern, RustParser, frozenset("u"))


class RustParser(Parser):
    """The dialect of Rust's `regex` crate. Pydantic has checked the syntax already."""

    COUNTS = re.compile(r"\{\s*[0-9]+\s*(?:,\s*[0-9]*\s*)?\}")
    FILLER = re.compile(r"(?:[^\S\x1c-\x1f]+|#[^\n]*)*+")

    def escape(self, start: int) -> Tree:
        if assertion := self.read(_ASSERTION):
            return self._assertion(assertion[0], start)
        return self.matching(self.member_escape(start))

    def member_escape(self, start: int) -> Ranges:
        self.read(_ESCAPE)
        return self._members(self.text[start : self.at], start)

    def char_class(self, start: int) -> Tree:
        self.at, depth = start, 0
        while part := self.read(_CLASS_PART):
            self.work.spend(1)
            depth += part[0].startswith("[") - (part[0] == "]")
            if not depth:
                break
        return self.matching(self._members(self.text[start : self.at], start))

    def cases_of(self, code: int) -> Ranges:
        cases = charsets.cases_of(code, "u" not in self.flags)
        if cases == ((code, code),):
            return cases
        self.work.spend(100)
        return _cases_among(code, cases)

    def extension(self, start: int) -> Closer | None:
        if self.read(_GROUP_NAME):
            return unchanged
        if flags := self.read(_FLAGS):
            self.flags = self.flags.union(flags[1]).difference(flags[2] or "")
            return unchanged if flags[3] == ":" else None
        fix = "Write (?:, (?<name>, or flags out of i, m, s, u, x and U."
        raise self.error(start, "this kind of group is not supported", fix)

    def possessive(self, body: Tree, low: int, high: int | None, start: int) -> Tree:
        # Rust has no possessive quantifiers: `a*+` means `(?:a*)+`.
        return tree.rep(tree.rep(body, low, high), 1, None, self.take("?"))

    def _assertion(self, name: str, start: int) -> Tree:
        if name in "Az":
            return tree.START if name == "A" else tree.END
        self.work.spend(30)
        word = self._members(r"\w", start)
        if name in "bB":
            return tree.boundary(word, negated=name == "B")
        starts, char = name == "<" or "start" in name, tree.one_of(word)
        outside = tree.look(char, behind=starts, negated=True)
        return (
            outside if "half" in name else tree.seq([outside, tree.look(char, behind=not starts)])
        )

    def _members(self, written: str, start: int) -> Ranges:
        if not _SUBTRACTS.search(written):
            # Narrow \d to ASCII, since hardly anyone means the digits of every script.
            written = _ESCAPES.sub(lambda e: "[0-9]" if e[0] == r"\d" else e[0], written)
        wide = "i" in self.flags or _BEYOND_ASCII.search(written) is not None
        flags = "".join(sorted(self.flags & {"i", "x"})) + "-u" * ("u" not in self.flags)
        written = f"(?{flags}:{written})"
        self.work.spend_on_table(written, 80_000 if wide else 600)
        try:
            return _members_of(written, wide)
        except SchemaError:
            raise self.error(start, "this class is not supported", "Write it plainly.") from None


def _finder(pattern: str) -> Callable[[str], bool]:
    return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python


@lru_cache(maxsize=1024)
def _cases_among(code: int, cases: Ranges) -> Ranges:
    chars = (chr(case) for low, high in cases for case in range(low, high + 1))
    return charsets.of(filter(_finder(f"(?i:\\x{{{code:x}}})"), chars))


@lru_cache(maxsize=1024)
def _members_of(one_char: str, wide: bool) -> Ranges:
    """The characters that a one-character pattern matches, found by bisection.

    Unless `wide` is set, U+0080 is tested on behalf of every character beyond ASCII.
    """
    some, every = _finder(one_char), _finder(rf"\A{one_char}*\z")
    text = charsets.every_char() if wide else "".join(map(chr, range(0x81)))
    found, spans = [], list(charsets.minus(((0, len(text) - 1),), charsets.SURROGATES))
    while spans:
        low, high = spans.pop()
        if every(chars := text[low : high + 1]):
            found.append((low, charsets.LAST if high == len(text) - 1 else high))
        elif low < high and some(chars):
            middle = (low + high) // 2
            spans += (low, middle), (middle + 1, high)
    return charsets.merged(found)

"""The dialect of ECMA-262, over code points, and as lenient as browsers are.

Browsers read an escape from another dialect as a plain letter, which is not what its author meant.
Here `\\A`, `\\Z`, `\\z`, `(?P<name>` and leading flags have their usual meaning, and the other such
escapes are refused.
"""

import re
from functools import lru_cache, partial

from formcast.ir.nodes import Ranges
from formcast.syntax import charsets
from formcast.syntax.pattern import tree
from formcast.syntax.pattern.parser import CONTROLS, Closer, Member, Parser, unchanged
from formcast.syntax.pattern.tree import Tree

_WORD = charsets.merged([(48, 57), (65, 90), (95, 95), (97, 122)])
_LINE_BREAKS = charsets.of("\n\r\u2028\u2029")
_SPACE = charsets.merged(
    [*_LINE_BREAKS, *charsets.of("\t\v\f \xa0\u1680\u202f\u205f\u3000\ufeff"), (0x2000, 0x200A)]
)
_CATEGORIES: dict[str, Ranges] = {"d": ((48, 57),), "s": _SPACE, "w": _WORD}
_CATEGORIES |= {name.upper(): charsets.complement(ranges) for name, ranges in _CATEGORIES.items()}
_FOLDED_WORD = charsets.merged(_WORD + charsets.of("\u017f\u212a"))
_TURKISH_I = charsets.of("\u0130\u0131")
"""Python's `re` takes these for cases of i, and ECMA-262 does not."""

_HEX = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|[ux]\{([0-9a-fA-F]{1,16})\}")
_LOW_SURROGATE = re.compile(r"\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_OCTAL = re.compile(r"[0-3][0-7]{0,2}|[4-7][0-7]?")
_CONTROL = re.compile(r"c([A-Za-z])")
_PROPERTY = re.compile(r"[pP](?:\{(\w{1,64}(?:=\w{1,64})?)\}|([LMNPSZC]))", re.ASCII)
_REFERENCE = re.compile(r"[1-9][0-9]*|k<[^>]*>")
_GROUP_NAME = re.compile(r"P?<[\w$]+>")
_FLAGS = re.compile(r"([ims]*)(?:-([ims]*)(?=:))?([:)])")
_POSIX_CLASS = re.compile(r"\[:\^?[a-z]{4,6}:\]")
_SHORT_CLASS = re.compile(r"(?:[^\\\]]|\\.){0,80}+\]", re.DOTALL)
_FOREIGN_ESCAPES = "aceEGhHKpPQRuxX"

_known_classes: dict[str, Tree] = {}
"""Schemas use the same few classes over and over. Emptied when it reaches `_CLASSES_KEPT`."""
_CLASSES_KEPT = 1024


class EcmaParser(Parser):
    COUNTS = re.compile(r"\{[0-9]+(?:,[0-9]*)?\}")
    WITHIN_LINE = tree.one_of(charsets.complement(_LINE_BREAKS))

    def escape(self, start: int) -> Tree:
        char = self.text[self.at]
        if char in "AZzbB":
            self.at += 1
            if char in "bB":
                self.work.spend(30)
                return tree.boundary(self._word(), negated=char == "B")
            return tree.START if char == "A" else tree.END
        if char in "123456789k" and self.read(_REFERENCE):
            raise self.back_reference(start)
        member = self.member_escape(start)
        return self.matching(member if isinstance(member, int) else self._folded(member))

    def member_escape(self, start: int) -> Member:
        char = self.text[self.at]
        if char in "ux" and (found := self.read(_HEX)):
            code = self.code_point(found[1] or found[2] or found[3], start)
            if found[2] and 0xD800 <= code < 0xDC00 and (low := self.read(_LOW_SURROGATE)):
                return 0x10000 + (code - 0xD800 << 10) + int(low[1], 16) - 0xDC00
            return code
        if char in "pP" and (found := self.read(_PROPERTY)):
            ranges = self._property(found[1] or found[2], start)
            return ranges if char == "p" else charsets.complement(ranges)
        if char == "c" and (found := self.read(_CONTROL)):
            return ord(found[1]) % 32
        if char in "01234567" and (found := self.read(_OCTAL)):
            return int(found[0], 8)
        self.at += 1
        if char in _FOREIGN_ESCAPES:
            fix = f"Write {char} for the letter, or spell out the characters that are meant."
            raise self.error(start, f"\\{char} is incomplete, or not an ECMA-262 escape", fix)
        if char == "W":
            return charsets.complement(self._word())
        return _CATEGORIES.get(char) or CONTROLS.get(char) or (8 if char == "b" else ord(char))

    def char_class(self, start: int) -> Tree:
        short = None if self.flags else _SHORT_CLASS.match(self.text, self.at)
        if short is None:
            return self._read_class(start)
        known = _known_classes.get(short[0])
        if known is None:
            if len(_known_classes) >= _CLASSES_KEPT:
                _known_classes.clear()
            known = _known_classes[short[0]] = self._read_class(start)
        self.at = short.end()
        return known

    def cases_of(self, code: int) -> Ranges:
        if charsets.contains(_TURKISH_I, code):
            return ((code, code),)
        return charsets.minus(charsets.cases_of(code, False), _TURKISH_I)

    def extension(self, start: int) -> Closer | None:
        if self.take(":") or self.read(_GROUP_NAME):
            return unchanged
        behind = self.take("<")
        if self.take("=") or self.take("!"):
            return partial(tree.look, behind=behind, negated=self.text[self.at - 1] == "!")
        flags = None if behind else self.read(_FLAGS)
        if flags and (flags[3] == ":" or (flags[1] and self.nothing_read)):
            self.flags = self.flags.union(flags[1]).difference(flags[2] or "")
            return unchanged if flags[3] == ":" else None
        fix = "ECMA-262 has (?:, (?<name>, (?=, (?!, (?<=, (?<! and flags as in (?i:...)."
        raise self.error(start, "this kind of group is unknown or unfinished", fix)

    def _read_class(self, start: int) -> Tree:
        negated = self.take("^")
        spans: list[tuple[int, int]] = []
        while not self.take("]"):
            first = self.at
            if self.read(_POSIX_CLASS):
                fix = "Write the ranges out, as in [A-Za-z]."
                raise self.error(first, "ECMA-262 has no POSIX classes", fix)
            members = [self.member(start)]
            if self.range_follows():
                low, high = members[0], self.member(start)
                if isinstance(low, int) and isinstance(high, int):
                    spans.append(self.span(low, high, first))
                    continue
                members += [ord("-"), high]
            for member in members:
                spans += [(member, member)] if isinstance(member, int) else member
        ranges = self._folded(charsets.merged(spans))
        return tree.one_of(charsets.complement(ranges) if negated else ranges)

    def _word(self) -> Ranges:
        return _FOLDED_WORD if "i" in self.flags else _WORD

    def _folded(self, ranges: Ranges) -> Ranges:
        if "i" not in self.flags:
            return ranges
        self.work.spend(3000 + 10 * len(ranges))
        return _with_cases(ranges)

    def _property(self, name: str, start: int) -> Ranges:
        self.work.spend_on_table(name, 20_000)
        ranges = charsets.with_property(name)
        if ranges is None:
            fix = "Name a category or a script, as in \\p{Lu} or \\p{Script=Greek}."
            raise self.error(start, f"Unicode has no property {name}", fix)
        return ranges


@lru_cache(maxsize=256)
def _with_cases(ranges: Ranges) -> Ranges:
    letters = charsets.minus(charsets.cased(ranges), _TURKISH_I)
    if not letters:
        return ranges
    written = "".join(charsets.written_span(*span) for span in letters)
    cases = charsets.ignoring_case(letters, f"[{written}]", False)
    return charsets.merged(ranges + charsets.minus(cases, _TURKISH_I))

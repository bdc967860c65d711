"""The dialect of Python's `re`."""

import re
import unicodedata
from functools import partial

from formcast.ir.nodes import Ranges
from formcast.syntax import charsets
from formcast.syntax.pattern import tree
from formcast.syntax.pattern.atomic import EmptyLoop, atomic
from formcast.syntax.pattern.parser import CONTROLS, Closer, Flags, Member, Parser, unchanged
from formcast.syntax.pattern.tree import Tree
from formcast.syntax.source import Source, WorkMeter

_HEX = {
    letter: re.compile(f"[0-9a-fA-F]{{{length}}}")
    for letter, length in {"x": 2, "u": 4, "U": 8}.items()
}
_OCTAL = re.compile(r"0[0-7]{0,2}|[0-7]{3}")
_OCTAL_IN_CLASS = re.compile(r"[0-7]{1,3}")
_GROUP_NUMBER = re.compile(r"[1-9][0-9]?")
_CHAR_NAME = re.compile(r"\{([^}]*)\}")
_GROUP_NAME = re.compile(r"P<([^>]*)>")
_FOREIGN_GROUP_NAME = re.compile(r"[<'](\w{1,60})[>']")
_FOREIGN_CODE = re.compile(r"\{([0-9a-fA-F]{1,6})\}")
_NAMED_REFERENCE = re.compile(r"P=[^)]*\)?")
_COMMENT = re.compile(r"#(?:[^\\)]|\\.)*+\)", re.DOTALL)
_FLAGS = re.compile(r"([aimsux]*)(?:-([imsx]+)(?=:))?([:)])")
_FOREIGN_ESCAPES = {
    "e": "Write \\x1b for the escape character.",
    "h": "Write [ \\t] for a space or a tab.",
    "R": "Write (?:\\r\\n|[\\r\\n]) for a line break.",
    "Q": "Quote literal text with re.escape.",
}

_NOT_EMPTY = tree.alt([tree.look(tree.ANY), tree.look(tree.ANY, behind=True)])
# Whether an empty text holds a non-boundary depends on the version of Python.
_NON_BOUNDARY_NEEDS = tree.EMPTY if re.match(r"\B", "") else _NOT_EMPTY


class PythonParser(Parser):
    COUNTS = re.compile(r"\{(?!\})[0-9]*(?:,[0-9]*)?\}")
    END = tree.look(tree.seq([tree.rep(tree.text("\n"), 0, 1), tree.END]))

    def __init__(self, source: Source, work: WorkMeter, flags: Flags = frozenset()) -> None:
        super().__init__(source, work, flags)
        self._names: set[str] = set()

    def escape(self, start: int) -> Tree:
        char = self.text[self.at]
        if char in "AZzbB":
            self.at += 1
            if char in "bB":
                self.work.spend(30)
                found = tree.boundary(self._category("w"), negated=char == "B")
                return found if char == "b" else tree.seq([found, _NON_BOUNDARY_NEEDS])
            return tree.START if char == "A" else tree.END
        if not _OCTAL.match(self.text, self.at) and self.read(_GROUP_NUMBER):
            raise self.back_reference(start)
        return self.matching(self.member_escape(start))

    def member_escape(self, start: int) -> Member:
        if octal := self.read(_OCTAL_IN_CLASS):
            if int(octal[0], 8) > 0o377:
                raise self.error(start, "an octal escape ends at \\377", "Write it with \\u.")
            return int(octal[0], 8)
        char = self.text[self.at]
        self.at += 1
        if char in "dDsSwW":
            return self._category(char)
        if char in "abfnrtv":
            return CONTROLS.get(char) or {"a": 7, "b": 8}[char]
        if char in _HEX:
            if digits := self.read(_HEX[char]):
                return self.code_point(digits[0], start)
            if braced := self.read(_FOREIGN_CODE):
                fix = f"Write \\U{braced[1]:0>8}."
                raise self.error(start, "Python has no escapes in braces", fix)
            fix = "Write \\x with 2 hexadecimal digits, \\u with 4 or \\U with 8."
            raise self.error(start, "the escape is incomplete", fix)
        if char == "N":
            return self._named_char(start)
        if char in "pP":
            fix = "Write a class, such as [^\\W\\d_] for any letter."
            raise self.error(start, "Python's re has no Unicode properties", fix)
        if char.isascii() and char.isalnum():
            fix = _FOREIGN_ESCAPES.get(char, f"Write {char}, or \\\\{char}.")
            raise self.error(start, f"\\{char} is not a valid escape", fix)
        return ord(char)

    def char_class(self, start: int) -> Tree:
        negated = self.take("^")
        spans: list[tuple[int, int]] = []
        categories = ""
        sets: Ranges = ()
        while not (spans or categories) or not self.take("]"):
            first = self.at
            low = self.member(start)
            if self.range_follows():
                high = self.member(start)
                if not isinstance(low, int) or not isinstance(high, int):
                    problem = "a range needs one character at each end"
                    raise self.error(first, problem, "Write \\- for a dash.")
                spans.append(self.span(low, high, first))
            elif isinstance(low, int):
                spans.append((low, low))
            else:
                categories += self.text[first : self.at]
                sets = charsets.merged(sets + low)
        ranges = charsets.merged([*spans, *sets])
        if "i" in self.flags:
            # `re` lowers each character of each span in turn.
            self.work.spend(600 + sum(10 + min(high - low, 1 << 16) // 4 for low, high in spans))
            written = "".join(charsets.written_span(*span) for span in spans) + categories
            ranges = charsets.ignoring_case(ranges, f"[{written}]", "a" in self.flags)
        return tree.one_of(charsets.complement(ranges) if negated else ranges)

    def cases_of(self, code: int) -> Ranges:
        return charsets.cases_of(code, "a" in self.flags)

    def extension(self, start: int) -> Closer | None:
        if flags := self.read(_FLAGS):
            return self._set_flags(flags, start)
        if self.take("=") or self.take("!"):
            return partial(tree.look, negated=self.text[self.at - 1] == "!")
        if self.take("<=") or self.take("<!"):
            return partial(self._look_behind, negated=self.text[self.at - 1] == "!", start=start)
        if self.take(">"):
            return partial(self._atomic, start=start)
        if name := self.read(_GROUP_NAME):
            if not name[1].isidentifier() or name[1] in self._names:
                fix = "Give each group an identifier of its own."
                raise self.error(start, f"{name[1]!r} cannot name this group", fix)
            self._names.add(name[1])
            return unchanged
        if name := self.read(_FOREIGN_GROUP_NAME):
            raise self.error(start, "Python names a group with P", f"Write (?P<{name[1]}>.")
        if self.read(_COMMENT):
            return None
        if self.read(_NAMED_REFERENCE):
            raise self.back_reference(start)
        if self.take("("):
            problem = "a conditional group cannot be enforced while generating"
            raise self.error(start, problem, "Spell the cases out: (<a>|a) for (<)?a(?(1)>).")
        fix = "Python has (?:, (?P<name>, (?=, (?!, (?<=, (?<!, (?>, (?#...) and flags as in (?i)."
        raise self.error(start, "this kind of group is unknown or unfinished", fix)

    def possessive(self, body: Tree, low: int, high: int | None, start: int) -> Tree:
        # `re` never goes back into a round of a possessive loop, not even to reach `low`.
        return self._atomic(tree.rep(self._atomic(body, start), low, high), start)

    def _category(self, letter: str) -> Ranges:
        return charsets.category(letter, "a" in self.flags)

    def _named_char(self, start: int) -> int:
        name = self.read(_CHAR_NAME)
        try:
            return ord(unicodedata.lookup(name[1] if name else ""))
        except (KeyError, TypeError, ValueError):
            fix = "Write a Unicode name, as in \\N{EM DASH}."
            raise self.error(start, "no character has this name", fix) from None

    def _set_flags(self, found: re.Match[str], start: int) -> Closer | None:
        on, off, scoped = set(found[1]), set(found[2] or ""), found[3] == ":"
        if on & off or {"a", "u"} <= on:
            raise self.error(start, "these flags contradict each other", "Take out one of them.")
        if not scoped and not (on and self.nothing_read):
            fix = "Move them to the start, or scope them as in (?i:...)."
            raise self.error(start, "flags for the whole pattern must come first", fix)
        self.flags = self.flags - off - ({"a"} if "u" in on else set()) | on
        return unchanged if scoped else None

    def _look_behind(self, body: Tree, negated: bool, start: int) -> Tree:
        if body.least != body.most:
            fix = "Write one for each width, as in (?<!a)(?<!bc)."
            raise self.error(start, "a look-behind must have one fixed width", fix)
        return tree.look(body, behind=True, negated=negated)

    def _atomic(self, body: Tree, start: int) -> Tree:
        try:
            return atomic(body, self.work)
        except EmptyLoop:
            raise self.error(start, EmptyLoop.PROBLEM, EmptyLoop.FIX) from None

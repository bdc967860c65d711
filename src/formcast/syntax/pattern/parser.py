"""What the dialects' parsers share: alternatives, groups, quantifiers and classes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

from formcast import limits
from formcast.errors import GrammarError
from formcast.ir.nodes import Ranges
from formcast.syntax import charsets
from formcast.syntax.pattern import tree
from formcast.syntax.pattern.tree import Tree
from formcast.syntax.source import Source, WorkMeter

Flags: TypeAlias = frozenset[str]
"""The letters of the flags in force, as in `(?is)`."""

Member: TypeAlias = int | Ranges
"""What one item of a class stands for: a code point, or a set such as `\\d`."""

Closer: TypeAlias = Callable[[Tree], Tree]
"""Makes a group's tree out of its contents."""

# A character before a quantifier is left out of the run, since only it is repeated.
_PLAIN_RUN = re.compile(r"[^\\\[().|^$*+?{]+(?![*+?{])|.", re.DOTALL)
_LETTERS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
CONTROLS = {"f": 12, "n": 10, "r": 13, "t": 9, "v": 11}


@dataclass(slots=True)
class _Group:
    start: int
    outer_flags: Flags
    close: Closer | None = None
    options: list[Tree] = field(default_factory=list)
    parts: list[Tree] = field(default_factory=list)

    def contents(self) -> Tree:
        return tree.alt([*self.options, tree.seq(self.parts)])


class Parser(ABC):
    """Reads one pattern, without recursion. A dialect says what its escapes and groups mean."""

    COUNTS: ClassVar[re.Pattern[str]]
    """What counts as a quantifier in braces. Any other brace is a literal."""

    FILLER: ClassVar = re.compile(r"(?:[ \t\n\r\v\f]+|#(?:[^\\\n]|\\.)*+)*+", re.DOTALL)
    """What the flag x skips."""

    WITHIN_LINE: ClassVar[Tree] = tree.one_of(charsets.complement(charsets.of("\n")))
    """A character that ends no line."""

    END: ClassVar[Tree] = tree.END
    """The meaning of `$` without the flag m."""

    def __init__(self, source: Source, work: WorkMeter, flags: Flags = frozenset()) -> None:
        self.source = source
        self.text = source.text
        self.work = work
        self.flags = flags
        self.at = 0
        self.nothing_read = True
        """Whether only flags and comments have come so far."""

    @abstractmethod
    def escape(self, start: int) -> Tree:
        """Reads an escape outside a class. `at` is past its backslash, and not at the end."""

    @abstractmethod
    def member_escape(self, start: int) -> Member:
        """The same within a class."""

    @abstractmethod
    def char_class(self, start: int) -> Tree:
        """Reads a class, from after its bracket."""

    @abstractmethod
    def cases_of(self, code: int) -> Ranges:
        """What a character matches when case is ignored."""

    @abstractmethod
    def extension(self, start: int) -> Closer | None:
        """Reads what follows `(?`. Gives `None` if that took in the whole group."""

    def possessive(self, body: Tree, low: int, high: int | None, start: int) -> Tree:
        """The meaning of a quantifier with `+` after it."""
        raise self.error(start, "a quantifier follows a quantifier", "Take out the second.")

    def parse(self) -> Tree:
        text, outer = self.text, []
        group = _Group(0, self.flags)
        repeatable = False
        while self._skip_filler() < len(text):
            self.work.spend(4)
            start, char = self.at, text[self.at]
            self.at += 1
            if char in "*+?{" and (counts := self._counts(start)):
                if not repeatable:
                    fix = f"Put it after a character or a group, or write \\{char}."
                    raise self.error(start, "the quantifier has nothing to repeat", fix)
                group.parts[-1] = self._repeated(group.parts[-1], *counts, start)
                repeatable = False
            elif char == "|":
                group.options.append(tree.seq(group.parts))
                group.parts, repeatable = [], False
            elif char == "(":
                inner = _Group(start, self.flags)
                if self.take("?"):
                    inner.close = self.extension(start)
                    if inner.close is None:
                        continue
                outer.append(group)
                if len(outer) > limits.MAX_NESTING:
                    raise self.source.too_deep(start)
                group, repeatable = inner, False
            elif char == ")":
                if not outer:
                    raise self.error(start, "this ) closes nothing", "Write \\) for the character.")
                inner, group = group, outer.pop()
                self.flags, repeatable = inner.outer_flags, True
                group.parts.append((inner.close or unchanged)(inner.contents()))
            else:
                group.parts.append(self._atom(char, start))
                repeatable = group.parts[-1].most > 0
            self.nothing_read = False
        if outer:
            self.at = group.start + 1
            raise self.error(group.start, "this ( is never closed", "Add ), or write \\(.")
        return group.contents()

    def take(self, expected: str) -> bool:
        """Moves past `expected` if it comes next."""
        found = self.text.startswith(expected, self.at)
        if found:
            self.at += len(expected)
        return found

    def read(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Moves past a match of `pattern` if one comes next."""
        found = pattern.match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def error(self, start: int, problem: str, fix: str) -> GrammarError:
        """An error about what was read since `start`."""
        return self.source.error(start, self.at, problem, fix)

    def back_reference(self, start: int) -> GrammarError:
        problem = "a back-reference cannot be enforced while generating"
        return self.error(start, problem, "Spell the cases out: (a-a|b-b) for (a|b)-\\1.")

    def matching(self, member: Member) -> Tree:
        """The tree for a character or a set that stands outside any class."""
        if isinstance(member, int):
            return self.literal(chr(member))
        self.work.spend(len(member) // 8)
        return tree.one_of(member)

    def literal(self, chars: str) -> Tree:
        if "i" not in self.flags:
            return tree.text(chars)
        self.work.spend(3 * len(chars))
        return tree.seq([tree.one_of(self.cases_of(ord(char))) for char in chars])

    def member(self, class_start: int) -> Member:
        """Reads one character or escape of a class."""
        start = self.at
        self.work.spend(2)
        char = self.text[start : start + 1]
        self.at += 1
        if char == "\\" and self.at < len(self.text):
            member = self.member_escape(start)
            self.work.spend(0 if isinstance(member, int) else len(member) // 2)
            return member
        if char in "\\":
            self.at = class_start + 1
            raise self.error(class_start, "this [ is never closed", "Add ], or write \\[.")
        return ord(char)

    def range_follows(self) -> bool:
        """Moves past a dash that joins two members of a class."""
        return not self.text.startswith("-]", self.at) and self.take("-")

    def span(self, low: int, high: int, start: int) -> tuple[int, int]:
        if low > high:
            fix = "Put the lower end first, or write \\- for a dash."
            raise self.error(start, "the range runs backwards", fix)
        return low, high

    def code_point(self, digits: str, start: int) -> int:
        if int(digits, 16) > charsets.LAST:
            raise self.error(start, "there is no such character", "Unicode ends at 10FFFF.")
        return int(digits, 16)

    def _skip_filler(self) -> int:
        if "x" in self.flags:
            self.read(self.FILLER)
        return self.at

    def _atom(self, char: str, start: int) -> Tree:
        if char == "[":
            return self.char_class(start)
        if char in ".^$":
            return self._symbol(char)
        if char == "\\":
            if self.at == len(self.text):
                raise self.error(start, "the pattern ends in a backslash", "Write \\\\ for one.")
            return self.escape(start)
        # A quantifier may also come after a comment, and then too repeats one character.
        if "x" not in self.flags and (run := _PLAIN_RUN.match(self.text, start)):
            self.at = max(start + 1, run.end() - self.text.startswith("(?#", run.end()))
        return self.literal(self.text[start : self.at])

    def _symbol(self, char: str) -> Tree:
        if char == ".":
            return tree.ANY if "s" in self.flags else self.WITHIN_LINE
        if "m" in self.flags:
            return tree.look(self.WITHIN_LINE, behind=char == "^", negated=True)
        return tree.START if char == "^" else self.END

    def _counts(self, start: int) -> tuple[int, int | None] | None:
        if self.text[start] == "{":
            if (found := self.COUNTS.match(self.text, start)) is None:
                return None
            self.at = found.end()
        return self.source.counts(start, self.at)

    def _repeated(self, body: Tree, low: int, high: int | None, start: int) -> Tree:
        if self.take("+"):
            return self.possessive(body, low, high, start)
        return tree.rep(body, low, high, self.take("?"))


def flags_of(pattern: re.Pattern[str]) -> Flags:
    return frozenset(letter for flag, letter in _LETTERS.items() if pattern.flags & flag)


def unchanged(contents: Tree) -> Tree:
    return contents

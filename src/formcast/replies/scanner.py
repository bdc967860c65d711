"""A scanner for parsers of streaming text.

A parser is a generator, written as if the text were all there. Each method of `Scanner` yields
for as long as the next characters could change its answer, and the stream resumes it with them:

    if (yield from scanner.take("<think>")):
        yield from scanner.until(["</think>"], thoughts.append)

Given "<thi" this waits. Given "nk>so </" next, it writes "so " and holds "</" back.
"""

import re
from collections.abc import Callable, Collection, Generator
from typing import TypeAlias, TypeVar

_T = TypeVar("_T")

Steps: TypeAlias = Generator[None, None, _T]
Write: TypeAlias = Callable[[str], object]

WHITESPACE = re.compile(r"\s*")


class Scanner:
    def __init__(self) -> None:
        self._text = ""
        self._at = 0
        self._given = 0
        """How much of the text `settled` has returned already."""
        self._last = False

    def add(self, text: str, last: bool) -> None:
        """Appends text, and drops what has been consumed. `last` says that no more will come."""
        self._text, self._last = self._text[self._at :] + text, last
        self._at, self._given = 0, max(self._given - self._at, 0)

    def settled(self, *, everything: bool = False) -> str:
        """The text consumed since the last call; with `everything`, all that has arrived since."""
        start, end = self._given, len(self._text) if everything else self._at
        self._given = max(start, end)
        return self._text[start:end]

    def unread(self) -> str:
        return self._text[self._at :]

    def skip(self, count: int) -> None:
        self._at += count

    def more(self) -> Steps[bool]:
        """Waits for more text, unless there will be none."""
        if self._last:
            return False
        yield
        return True

    def peek(self, *options: str) -> Steps[str | None]:
        """The longest of `options` that comes next."""
        while self._may_begin(options, self._at):
            yield
        return self._longest(options, self._at)

    def take(self, *options: str) -> Steps[str | None]:
        """As `peek`, and reads past it."""
        found = yield from self.peek(*options)
        self._at += len(found or "")
        return found

    def peek_run(self, characters: re.Pattern[str]) -> Steps[str]:
        """The whole run of `characters` that comes next, which may be empty."""
        while True:
            run = characters.match(self._text, self._at)
            assert run is not None
            if run.end() < len(self._text) or not (yield from self.more()):
                return run[0]

    def take_run(self, characters: re.Pattern[str]) -> Steps[str]:
        run = yield from self.peek_run(characters)
        self._at += len(run)
        return run

    def find(self, pattern: re.Pattern[str]) -> Steps[re.Match[str] | None]:
        """Consumes up to the end of the next match, which more text must not be able to extend."""
        while (found := pattern.search(self._text, self._at)) is None:
            if not (yield from self.more()):
                return None
        self._at = found.end()
        return found

    def until(
        self, markers: Collection[str], write: Write, *, trim: bool = False
    ) -> Steps[str | None]:
        """Writes the text before the first of `markers`, and gives that marker, still unread.

        With `trim`, white space just before the marker is read but not written.
        """
        while True:
            end = self._first(markers)
            found = None if self._may_begin(markers, end) else self._longest(markers, end)
            text = self._text[self._at : end]
            if trim and (found or not self._last):
                text = text.rstrip()
            self._at = end if found else self._at + len(text)
            if text:
                write(text)
            if found or not (yield from self.more()):
                return found

    def _first(self, markers: Collection[str]) -> int:
        """The first place where one of `markers` begins or may begin, or else the text's end."""
        end = len(self._text)
        tail = range(max(end - max(map(len, markers), default=0), self._at), end)
        places = [self._text.find(marker, self._at) for marker in markers]
        places += [at for at in tail if self._may_begin(markers, at)]
        return min((place for place in places if place >= 0), default=end)

    def _may_begin(self, options: Collection[str], at: int) -> bool:
        """Whether the text from `at` on is the start of an option that more text could finish."""
        size = len(self._text) - at
        return not self._last and any(
            len(option) > size and self._text.startswith(option[:size], at) for option in options
        )

    def _longest(self, options: Collection[str], at: int) -> str | None:
        present = (option for option in options if self._text.startswith(option, at))
        return max(present, key=len, default=None)

"""Numbers that are written in words, wholly or in part: two hundred and five, 3.5 million."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from operator import itemgetter
from typing import TypeAlias

import regex

from formcast.tasks.mentions.languages import languages_of
from formcast.tasks.mentions.lexicon import Lexicon, NumberWord, abbreviated_powers, lexicon
from formcast.tasks.mentions.readings import Reading

Exact: TypeAlias = int | Fraction

_LIKELY_LANGUAGES = ("en", "de", "fr", "es", "it", "pt")
"""Tried for a text that does not show its language, such as "drei Äpfel"."""
_ENGLISH_WORDS = re.compile("billions?|cents?|due|elf|media|mil|null|once|otto|seize|sept")
"""English words and names that spell numbers in `_LIKELY_LANGUAGES`, as "elf" does in German."""

_LETTER = r"[[\p{L}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]]"
_WORD_START = regex.compile(rf"(?V1){_LETTER}+|\p{{L}}")
_INSIDE_WORD = regex.compile(rf"(?V1)(?<={_LETTER}){_LETTER}")
_HAN = regex.compile(r"\p{Han}")
_GAP = re.compile(r"[ \xa0]?\r?\n[ \t]*|-\r?\n|[ \xa0-]")
_ABBREVIATION = regex.compile(r"[ \xa0]?(\p{L}{2,5})(?!\p{L})")
_DIGITS_AFTER_HAN = regex.compile(r"(?<=[\p{Han}\p{Hangul}])(?:\d,\d{3}|\d{1,4})(?![.,]?\d)")
_LARGEST_FACTOR = 10**6
"""Bounds a number's length, however often a text repeats "million"."""


class NumberWords:
    """Reads the number words of one text, in the languages that it is written in."""

    def __init__(self, text: str) -> None:
        self._text = text.lower()
        shown = languages_of(text)
        # English words turn up in documents of any language.
        self._languages = dict.fromkeys([*(shown or _LIKELY_LANGUAGES), "en"])
        self._guessed = self._languages.keys() - {*shown, "en"}

    def readings(self) -> Iterator[Reading]:
        """Each longest number, so "twenty-one" gives neither 20 nor 1."""
        lexicons = {language: lexicon(language) for language in self._languages}
        openings = frozenset().union(*map(_openings, self._languages))
        reached = 0
        for word in _WORD_START.finditer(self._text):
            start = word.start()
            if start < reached or word[0][:3] not in openings:
                continue
            found = [
                number
                for language, words in lexicons.items()
                for number in self._numbers(words, start, [])
                if not self._is_doubtful(language, start, number[0])
            ]
            if found:
                reached = max(end for end, _ in found)
                # With no spaces, a last digit may start the next word: 五万一次 is 五万 and 一次.
                ends = (reached, reached - 1) if _HAN.match(self._text, start) else (reached,)
                for end, value in dict(reversed(found)).items():
                    if end in ends:
                        yield Reading(start, end, as_number(value))

    def multiplied(self, value: Exact, end: int) -> tuple[int, Exact] | None:
        """The end and the value of a number in digits that words go on with: 3.5 million."""
        start = self._after_gap(end)
        if not self._text[start : start + 1].isalpha():
            return None
        short = _ABBREVIATION.match(self._text, end)
        for language in self._languages:
            words = lexicon(language)
            found = [
                number
                for at, word in self._words_at(words, start)
                # "50 cents" is not fifty hundreds, even in French.
                if word.multiplies and not self._text.startswith("cent", start)
                if not self._is_doubtful(language, start, at)
                for number in self._numbers(words, at, _with_word([NumberWord(value)], word))
            ]
            if found:
                return max(found, key=itemgetter(0))
            power = short and abbreviated_powers(language).get(short[1])
            if power and not self._is_doubtful(language, *short.span(1)):
                return short.end(), value * power
        return None

    def _is_doubtful(self, language: str, start: int, end: int) -> bool:
        word = self._text[start:end]
        return language in self._guessed and (len(word) < 3 or bool(_ENGLISH_WORDS.fullmatch(word)))

    def _numbers(
        self, words: Lexicon, at: int, terms: list[NumberWord] | None
    ) -> Iterator[tuple[int, Exact]]:
        """The end and the value of each number that has `terms` up to `at`.

        Every way to cut a compound is tried, since "centotto" is cent|otto and not cento|tto.
        """
        if terms is None:
            return
        start = self._after_gap(at) if terms else at
        following = list(self._words_at(words, start))
        # In "one hundred and two hundred", the "two" is not the end of 102.
        is_factor = len(terms) > 1 and not terms[-1].addend_limit and self._multiplies(following)
        if terms and not is_factor and not _INSIDE_WORD.match(self._text, at):
            yield at, sum(term.value for term in terms)
        # A fraction is added in "two and a half", but not in "two half chickens".
        following = [(end, word) for end, word in following if not (terms and word.value < 1)]
        for conjunction in words.conjunctions if terms else ():
            if self._text.startswith(conjunction, start):
                after = self._words_at(words, self._after_gap(start + len(conjunction)))
                following += [(end, word) for end, word in after if word.addend_limit <= 100]
        for end, word in following:
            yield from self._numbers(words, end, _with_word(terms, word))

    def _multiplies(self, following: list[tuple[int, NumberWord]]) -> bool:
        return any(
            word.multiplies and not _INSIDE_WORD.match(self._text, end) for end, word in following
        )

    def _after_gap(self, at: int) -> int:
        return gap.end() if (gap := _GAP.match(self._text, at)) else at

    def _words_at(self, words: Lexicon, at: int) -> Iterator[tuple[int, NumberWord]]:
        """Each word that starts at `at`, and its end."""
        text, key = self._text, ""
        if digits := _DIGITS_AFTER_HAN.match(text, at):  # 1万2000
            yield digits.end(), NumberWord(int(digits[0].replace(",", "")))
        while at < len(text):
            gap = None if text[at].isalpha() else _GAP.match(text, at)
            key, at = (key + " ", gap.end()) if gap else (key + text[at], at + 1)
            if key not in words.prefixes:
                return
            if key in words.words:
                yield at, words.words[key]


def as_number(value: Exact) -> int | float:
    """An `int` for a whole number, and a `float` for any other."""
    return int(value) if value.denominator == 1 else float(value)


@cache
def _openings(language: str) -> frozenset[str]:
    """The first three letters of any word that can start a number. Most words are not here."""
    words = lexicon(language)
    starts = {prefix for prefix in words.prefixes if len(prefix) <= 3}
    short = [word for word in words.words if len(word) < 3]
    return frozenset(starts | {(word + more)[:3] for word in short for more in starts})


def _with_word(terms: list[NumberWord], word: NumberWord) -> list[NumberWord] | None:
    """The terms to add up once `word` is read, or `None` if it cannot go on with the number.

    "Two thousand three" is [2000, 3]. Then "hundred" multiplies the terms below it: [2000, 300].
    """
    if word.multiplies:
        kept = [term for term in terms if term.addend_limit >= word.value]
        factors = terms[len(kept) :]
        if word.needs_factor and not factors:
            return None
        factor = sum(term.value for term in factors) if factors else 1
        if not 0 < factor < _LARGEST_FACTOR:
            return None
        terms, word = kept, NumberWord(factor * word.value, word.addend_limit)
    if not terms:
        return [word]
    is_fraction = 0 < word.value < 1 and terms[-1].value.denominator == 1
    return [*terms, word] if is_fraction or 0 < word.value < terms[-1].addend_limit else None

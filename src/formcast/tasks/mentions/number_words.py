"""Numbers that are written in words, wholly or in part: two hundred and five, 3.5 million."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import TypeAlias

import regex

from formcast.tasks.mentions.languages import languages_of
from formcast.tasks.mentions.lexicon import Lexicon, NumberWord, abbreviated_powers, lexicon
from formcast.tasks.mentions.readings import Reading

Exact: TypeAlias = int | Fraction

_LIKELY_LANGUAGES = ("en", "de", "fr", "es", "it", "pt")
"""Tried for a text that does not show its language, such as "drei Äpfel"."""
_ENGLISH_WORDS = re.compile("billions?|cents?|due|elf|media|mil|null|once|otto|seize|sept")
"""English words and names that are other numbers in those languages."""

_LETTER = r"[[\p{L}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]]"
_WORD_START = regex.compile(rf"(?V1){_LETTER}+|\p{{L}}")
_INSIDE_WORD = regex.compile(rf"(?V1)(?<={_LETTER}){_LETTER}")
_GAP = re.compile(r"[ \xa0]?\r?\n[ \t]*|-\r?\n|[ \xa0-]")
_ABBREVIATION = regex.compile(r"[ \xa0]?(\p{L}{2,5})(?!\p{L})")
_DIGITS_AFTER_HAN = regex.compile(r"(?<=[\p{Han}\p{Hangul}])(?:\d,\d{3}|\d{1,4})(?![.,]?\d)")
_MOST_WORDS = 24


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
                if (number := self._longest(words, start, []))
                and not self._is_doubtful(language, start, number[0])
            ]
            if found:
                reached, value = max(found, key=lambda number: number[0])
                yield Reading(start, reached, as_number(value))

    def multiplied(self, value: Exact, end: int) -> tuple[int, Exact] | None:
        """The end and the value of a number in digits that words go on with: 3.5 million."""
        start = gap.end() if (gap := _GAP.match(self._text, end)) else end
        if not self._text[start : start + 1].isalpha():
            return None
        short = _ABBREVIATION.match(self._text, end)
        for language in self._languages:
            words = lexicon(language)
            first = self._word_at(words, start)
            if first and first[1].multiplies and not self._is_doubtful(language, start, first[0]):
                return self._longest(words, start, [NumberWord(value)])
            power = short and abbreviated_powers(language).get(short[1])
            if power and not self._is_doubtful(language, *short.span(1)):
                return short.end(), value * power
        return None

    def _is_doubtful(self, language: str, start: int, end: int) -> bool:
        word = self._text[start:end]
        return language in self._guessed and (len(word) < 3 or bool(_ENGLISH_WORDS.fullmatch(word)))

    def _longest(
        self, words: Lexicon, at: int, terms: list[NumberWord]
    ) -> tuple[int, Exact] | None:
        """The end and the value of the number that goes on from `terms` at `at`, if any does."""
        text, complete = self._text, []
        for _ in range(_MOST_WORDS):
            found = self._word_at(words, at)
            if terms and (not found or found[1].value == 0):
                at = self._after_conjunction(words, at)
                found = self._word_at(words, at)
                if found and found[1].multiplies and found[1].value > 100:
                    break
            if not found:
                break
            at, word = found
            longer = _with_word(terms, word)
            if longer is None:
                # In "one hundred and two hundred", the "two" belongs to the second number.
                if word.multiplies and len(terms) > 1 and len(complete) > 1:
                    complete.pop()
                break
            terms = longer
            if not _INSIDE_WORD.match(text, at):
                complete.append((at, sum(term.value for term in terms)))
            at = gap.end() if (gap := _GAP.match(text, at)) else at
        return complete[-1] if complete else None

    def _after_conjunction(self, words: Lexicon, at: int) -> int:
        if not self._text.startswith(words.conjunction, at):
            return at
        at += len(words.conjunction)
        return gap.end() if (gap := _GAP.match(self._text, at)) else at

    def _word_at(self, words: Lexicon, at: int) -> tuple[int, NumberWord] | None:
        """The longest word that starts at `at`, and its end."""
        text, key, found = self._text, "", None
        if digits := _DIGITS_AFTER_HAN.match(text, at):  # 1万2000
            return digits.end(), NumberWord(int(digits[0].replace(",", "")))
        while at < len(text):
            gap = None if text[at].isalpha() else _GAP.match(text, at)
            key, at = (key + " ", gap.end()) if gap else (key + text[at], at + 1)
            if key not in words.prefixes:
                break
            # "Half a" is no part of "half an hour".
            if key in words.words and not (" " in key and found and _cuts_word(text, at, words)):
                found = at, words.words[key]
        return found


def as_number(value: Exact) -> int | float:
    """An `int` for a whole number, and a `float` for any other."""
    return int(value) if value.denominator == 1 else float(value)


def _cuts_word(text: str, at: int, words: Lexicon) -> bool:
    return bool(_INSIDE_WORD.match(text, at)) and text[at : at + 3] not in words.prefixes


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
        factor = sum(term.value for term in factors) if factors else 1
        terms, word = kept, NumberWord(factor * word.value, word.addend_limit)
    if not terms:
        return [word]
    is_fraction = 0 < word.value < 1 and terms[-1].value.denominator == 1  # two and a half
    return [*terms, word] if is_fraction or 0 < word.value < terms[-1].addend_limit else None

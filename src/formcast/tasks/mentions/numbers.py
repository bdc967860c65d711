"""Every reading of the numbers in a text, under any convention."""

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import regex

from formcast.tasks.mentions.characters import BIDI_MARK, FIXED_SPACE
from formcast.tasks.mentions.currencies import CURRENCY
from formcast.tasks.mentions.number_words import Exact, NumberWords, as_number
from formcast.tasks.mentions.readings import DecimalMark, Reading

_MAX_CHARACTERS = 40
"""A longer run of digits is an identifier or data, and no amount."""

# A run of digits and the marks between them. It starts with its mark in ".5", but not in "No.5".
_RUN = re.compile(r"(?:(?<![\w.)%])(?<!\. \. )\.)?\d+(?:[.,'٫]\d+)*")
_SPACED_RUN = regex.compile(
    r"(?<!\d[.,'/:\xa0]?)[1-9]\d{0,2}([ \xa0])\d{3}(?:\1\d{3}){0,4}(?:[.,]\d+)?(?![.,/]?\d)"
)
_GROUPED = r"[1-9]\d{0,2}(?:G\d{3})+|[1-9]\d?(?:G\d\d)+G\d{3}"
"""Thousands in groups of three, or the Indian way: 12,34,567. G is the separator."""
_FORMS: dict[DecimalMark, re.Pattern[str]] = {
    ".": re.compile(r"(\d*|" + _GROUPED.replace("G", "[,' \xa0]") + r")(?:[.٫](\d+))?"),
    ",": re.compile(r"(\d+|" + _GROUPED.replace("G", "[.' \xa0]") + r")(?:[,٫](\d+))?"),
}
_NO_CENTS = re.compile(r"([.,])[-—](?!\d)")
"""The end of "1.200,-", which shows the decimal mark."""
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d{4}|\d{4}\.\d\d?\.\d\d?")
_IN_CSV = regex.compile(r"(?<=[\p{L}\"],)\d|\d,[\p{L}\"]")
_FRACTION = regex.compile(
    r"(?<![\d/⁄]|\d[.,])(?:(?P<whole>\d{1,4})[ \xa0-]?)??(?P<part>[¼-¾⅐-⅞]"
    r"|[⁰¹²³⁴-⁹]{1,2}[/⁄][₀-₉]{1,2}"
    r"|(?<!\d)[1-9]\d{0,2}(?:(?P<slash>/)| ?[⁄∕] ?)[1-9]\d{0,2}(?![.,/⁄]?\d))"
)
_EXPONENT = re.compile(r"[eE]([-+]?\d\d?)(?![\w.,]\w|\w)")
_POWER_LETTER = regex.compile(
    rf"(?:[kKM]| ?bn| ?mn|(?<={CURRENCY} ?[\d.,]{{1,9}})(?:[mbB]|MM))(?![\p{{L}}\d])"
)
_POWERS = {"k": 10**3, "m": 10**6, "b": 10**9}

# These two are matched backwards, from a number's first digit.
_MINUS = regex.compile(
    rf"(?r)(?:(?<![\w%°)/-])-|(?<={CURRENCY})-|(?<!\d ?)− ?){BIDI_MARK}?(?:{CURRENCY}\s?)?"
)
_OPENING_BRACKET = regex.compile(rf"(?r)\({BIDI_MARK}?(?:{CURRENCY}\s?)?")

_CLOSING_BRACKET = regex.compile(r"(?:\s?\p{Lu}{0,2}\p{Sc}\p{Lu}{0,2}|\s?[A-Z]{3}|%)?\)")
_TRAILING_MINUS = re.compile(r"[-−](?![\w-])")
_MORE_TEXT = re.compile(r" ?\w")


class Numeral(NamedTuple):
    """A number in digits, without its sign."""

    start: int
    end: int
    value: Exact
    assumes: DecimalMark | None = None


def number_readings(text: str) -> Iterator[Reading]:
    """The readings of a `plain` text, in no order."""
    words = NumberWords(text)
    multipliers: set[int] = set()
    for numeral in numerals(text):
        forms = [numeral]
        if larger := _multiplied(text, numeral) or words.multiplied(numeral.value, numeral.end):
            forms.append(numeral._replace(end=larger[0], value=larger[1]))
            multipliers.update(range(numeral.end, larger[0]))
        for start, end, value, assumes in forms:
            yield Reading(start, end, as_number(value), assumes)
            if value and (span := _negative_span(text, start, end)):
                yield Reading(*span, as_number(-value), assumes)
    # The "million" of "3.5 million" is no number by itself.
    yield from (reading for reading in words.readings() if reading.start not in multipliers)


def numerals(text: str) -> Iterator[Numeral]:
    """The readings of each number in digits."""
    # Digits that are only part of a number, such as the 000 of "1 000", are not read alone.
    covered: set[int] = set()
    for found in _SPACED_RUN.finditer(text, overlapped=True):
        yield from _decimals(found[0], found.start())
        # With a plain space, "2 150.00" may also be a quantity and a price.
        if found[1] == FIXED_SPACE or " 0" in found[0]:
            covered.update(range(*found.span()))
    for found in _FRACTION.finditer(text):
        fractions = list(_fractions(found))
        yield from fractions
        # "Page 1/2" states 1 and 2 as well, but "1 1/2" and a typeset fraction do not.
        if fractions and (found["whole"] or not found["slash"]):
            covered.update(range(*found.span("part")))
    for run in _RUN.finditer(text):
        if run.start() not in covered:
            yield from _run_readings(text, run)


def _run_readings(text: str, run: re.Match[str]) -> Iterator[Numeral]:
    whole = list(_decimals(run[0], run.start()))
    if dash := _NO_CENTS.match(text, run.end()):
        whole = [numeral for numeral in whole if numeral.assumes in (None, dash[1])] or whole
    yield from whole
    if whole and not (
        "," in run[0] and _IN_CSV.search(text, max(run.start() - 2, 0), run.end() + 2)
    ):
        return
    # The run is several numbers: a date, a list such as 1,2,3, or the cells of a CSV row.
    for part in re.finditer(r"\d+" if _DOTTED_DATE.fullmatch(run[0]) else r"[^,']+", run[0]):
        for numeral in _decimals(part[0], run.start() + part.start()):
            if numeral.assumes != ",":
                yield numeral._replace(assumes=None)


def _decimals(spelling: str, start: int) -> Iterator[Numeral]:
    """The readings of one number: two for 1.234, one for 12.50, and none for 1.2.3."""
    end = start + len(spelling)
    if len(spelling) > _MAX_CHARACTERS:
        return
    if spelling.isdigit():
        yield Numeral(start, end, int(spelling))
        return
    for mark, form in _FORMS.items():
        if found := form.fullmatch(spelling):
            whole, decimals = re.sub(r"\D", "", found[1]), found[2] or ""
            value = Fraction(int(whole + decimals), 10 ** len(decimals))
            if "." not in spelling and "," not in spelling:
                yield Numeral(start, end, value)
                return
            yield Numeral(start, end, value, mark)


def _fractions(found: regex.Match[str]) -> Iterator[Numeral]:
    digits = re.findall(r"\d+", unicodedata.normalize("NFKC", found["part"]))
    numerator, denominator = map(int, digits)
    if numerator >= denominator and (found["slash"] or not denominator):  # 24/7 is no fraction.
        return
    part = Fraction(numerator, denominator)
    yield Numeral(found.start("part"), found.end(), part)
    if found["whole"] and part < 1:
        yield Numeral(found.start(), found.end(), int(found["whole"]) + part)


def _multiplied(text: str, numeral: Numeral) -> tuple[int, Exact] | None:
    """The end and the value of a number such as 2k, $5m or 1.5e-3."""
    if found := _POWER_LETTER.match(text, numeral.end):
        return found.end(), numeral.value * _POWERS[found[0].strip()[0].lower()]
    if found := _EXPONENT.match(text, numeral.end):
        return found.end(), numeral.value * Fraction(10) ** int(found[1])
    return None


def _negative_span(text: str, start: int, end: int) -> tuple[int, int] | None:
    """The span with its sign, if the number may be negative: -5, -$5, 5.00- or (5.00)."""
    if minus := _MINUS.match(text, 0, start):
        return minus.start(), end
    if minus := _TRAILING_MINUS.match(text, end):
        span = start, minus.end()
    elif (closing := _CLOSING_BRACKET.match(text, end)) and (
        opening := _OPENING_BRACKET.match(text, 0, start)
    ):
        span = opening.start(), closing.end()
    else:
        return None
    # Bare digits with more after them are a range, an area code or a gloss: "thirty (30) days".
    is_bare = text[slice(*span)].strip("()-").isdigit()
    return None if is_bare and _MORE_TEXT.match(text, span[1]) else span

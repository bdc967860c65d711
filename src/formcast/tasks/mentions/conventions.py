"""Which decimal mark and which order of dates a text, or a set of examples, uses."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeVar, cast

import regex
from babel import Locale

from formcast.tasks.mentions.characters import plain
from formcast.tasks.mentions.currencies import EURO, conventions_of_currency
from formcast.tasks.mentions.dates import date_readings, named_dates, numeric_dates
from formcast.tasks.mentions.languages import main_language
from formcast.tasks.mentions.numbers import number_readings, numerals
from formcast.tasks.mentions.readings import Conventions, DateOrder, DecimalMark, Reading, by_span

_T = TypeVar("_T")

_UNKNOWN = Conventions()
_DOUBTFUL_DECIMAL = regex.compile(
    r"\d\d?\.\d(?!\d)|(?<=^[ \t]{0,20}|§ ?)\d\d?\.\d\d\.? +\p{L}"
    r"|\d\d?\.\d\d ?(?i:uhr|uur|h|[ap]m)\b|\d\d?\.\d\d\. ?(?:-|\p{Ll})",
    regex.MULTILINE,
)
"""A clause's number, a time, or a day and month. Their dot says nothing of the decimal mark."""
_US_ADDRESS = regex.compile(r"\p{L}, ?[A-Z]{2} \d{5}(?:-\d{4})?(?!\d)")


def conventions_of_text(text: str, known: Conventions = _UNKNOWN) -> Conventions:
    """`known`, with its gaps filled from the text's other numbers, dates, currency or language."""
    text = plain(text)
    return Conventions(
        known.decimal_mark or decimal_mark_of(text), known.date_order or date_order_of(text)
    )


def conventions_of_examples(
    examples: Iterable[tuple[str, Iterable[int | float | str]]],
) -> Conventions:
    """The conventions under which the texts state their answers' numbers and ISO dates.

    If the text has 04/06/2018 and the answer 2018-06-04, that is a vote for DMY. A convention needs
    three quarters of the votes, so examples from several countries leave each text to decide.
    """
    votes: list[str] = []
    for text, answers in examples:
        text, values = plain(text), list(answers)
        dates = {value for value in values if isinstance(value, str)}
        amounts = [value for value in values if not isinstance(value, str)]
        for readings in by_span(date_readings(text) if dates else ()):
            right = [reading for reading in readings if reading.value in dates]
            votes += _assumed_by_only(right)
        for readings in by_span(number_readings(text) if amounts else ()):
            right = [r for r in readings if r.assumes and _is_among(r.value, amounts)]
            votes += _assumed_by_only(right)
    marks = [cast(DecimalMark, vote) for vote in votes if vote in (".", ",")]
    orders = [cast(DateOrder, vote) for vote in votes if vote not in (".", ",")]
    return Conventions(_winner(marks, share=0.75), _winner(orders, share=0.75))


@lru_cache(maxsize=8)
def decimal_mark_of(text: str) -> DecimalMark | None:
    """The mark that a `plain` text shows, if it shows one."""
    readings = (Reading(start, end, 0, mark) for start, end, _, mark in numerals(text) if mark)
    certain: list[DecimalMark] = []
    doubtful: list[DecimalMark] = []
    for (start, _, _, mark), *others in by_span(readings):
        if not others:
            votes = doubtful if _DOUBTFUL_DECIMAL.match(text, start) else certain
            votes.append(cast(DecimalMark, mark))
    return (
        _winner(certain)
        or conventions_of_currency(text).decimal_mark
        or _mark_of_language(text)
        or (None if certain or EURO.search(text) else _winner(doubtful))
    )


@lru_cache(maxsize=8)
def date_order_of(text: str) -> DateOrder | None:
    """The order that a `plain` text shows, if it shows one. An ISO date shows none."""
    usual = _order_of_language(text) or conventions_of_currency(text).date_order
    votes: list[DateOrder] = []
    for readings in by_span(numeric_dates(text)):
        orders = [cast(DateOrder, reading.assumes) for reading in readings if reading.assumes]
        # 31/12/20 could be in 2031, but only where years usually come first.
        if "YMD" in orders and len(orders) > 1:
            orders = ["YMD"] if usual == "YMD" else orders[:-1]
        votes += orders if len(orders) == 1 else []
    if votes:
        return _winner(votes)
    if usual:
        return usual
    if _US_ADDRESS.search(text):
        return "MDY"
    return "DMY" if EURO.search(text) else _winner(_orders_of_named_dates(text))


def _orders_of_named_dates(text: str) -> Iterator[DateOrder]:
    """Whoever writes "May 7, 2014" puts the month first in digits too."""
    for start, end, _, _ in named_dates(text):
        if regex.match(r"\d\d?\D", text, pos=start):
            yield "DMY"
        elif regex.match(r"\p{L}+\.? \d", text[start:end]):
            yield "MDY"


def _mark_of_language(text: str) -> DecimalMark | None:
    language = main_language(text)
    has_euros = EURO.search(text)
    if language == "es":  # Spain writes 1.234,56 and Mexico 1,234.56.
        return "," if has_euros else None
    if language == "en":  # Much of Europe writes invoices in English, with its own mark.
        return None if has_euros else "."
    if language is None:
        return None
    return "," if Locale(language).number_symbols["latn"]["decimal"] == "," else "."


def _order_of_language(text: str) -> DateOrder | None:
    language = main_language(text)
    if language is None or language == "en":
        return None
    return "YMD" if Locale(language).date_formats["short"].pattern.startswith("y") else "DMY"


def _is_among(value: int | float | str, amounts: list[int | float]) -> bool:
    return any(math.isclose(float(value), amount) for amount in amounts if abs(amount) < 1e300)


def _assumed_by_only(readings: list[Reading]) -> list[str]:
    """The convention of the one right reading. 04/04/2018 fits two orders, and shows none."""
    return [readings[0].assumes] if len(readings) == 1 and readings[0].assumes else []


def _winner(votes: Iterable[_T], share: float = 0.6) -> _T | None:
    """The option that has at least this share of the votes, if one has."""
    counts = Counter(votes)
    return next((vote for vote, count in counts.items() if count >= share * counts.total()), None)

"""Every reading of the dates in a text, under any convention."""

import datetime
from collections.abc import Iterator

import regex

from formcast.tasks.mentions.languages import languages_of
from formcast.tasks.mentions.lexicon import lexicon
from formcast.tasks.mentions.months import months_named
from formcast.tasks.mentions.readings import DateOrder, Reading

_ORDERS: tuple[DateOrder, ...] = ("DMY", "MDY", "YMD")
_YEARS = range(1000, 2200)
_FIRST_SHORT_YEAR = 1950
"""Two digits are a year from 1950 to 2049, whatever today's date is."""
_BUDDHIST_ERA = 543
"""Thai years are ahead by this much."""
_ERAS = {"令和": 2018, "平成": 1988, "昭和": 1925, "民國": 1911, "民国": 1911}
"""The year before each Japanese or Taiwanese era's first."""
_ROMAN_MONTHS = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"]

_SPACE = r"[ \xa0\u200e]{0,2}(?:\r?\n[ \t]{0,40})?"
_END = r"(?:(?!\d)|(?=\d\d:\d\d))"  # A scan may lose the space before the time.
_NUMERIC_SEPARATOR = rf"(?:{_SPACE}([-./]){_SPACE}| )"
_NUMERIC = regex.compile(
    rf"(?<!\d)(\d{{4}}|\d\d?){_NUMERIC_SEPARATOR}(\d\d?|[IVX]{{1,4}})"
    rf"{_NUMERIC_SEPARATOR}(\d{{4}}|\d\d?){_END}"
)
_COMPACT = regex.compile(r"(?<!\d[.,]?)\d{8}(?:[0-2]\d[0-5]\d(?:[0-5]\d)?)?(?![.,]?\d)")
_HAN_NUMBER = r"[〇○零一二三四五六七八九十元]{1,4}"
_EAST_ASIAN = regex.compile(
    rf"(?P<era>{'|'.join(_ERAS)})?\s?(?<!\d)(?P<year>\d{{1,4}}|{_HAN_NUMBER})\s?[年년]\s{{0,2}}"
    rf"(?P<month>\d\d?|{_HAN_NUMBER})\s?[月월]\s{{0,2}}(?P<day>\d\d?|{_HAN_NUMBER})\s?[日일号號]"
)
_VIETNAMESE = regex.compile(
    r"(?i)(?<!\d)(?P<day>\d\d?)\s(?:tháng|thg)\s(?P<month>\d\d?),?\s(?:năm\s)?(?P<year>\d{4})(?!\d)"
)

_GAP = r"[\s\u200e]{0,40}+"
_SEPARATOR = rf"{_GAP}[.׳॰]?[-/,،]?{_GAP}"
_DAY = r"(?<!\d[.,:]?)(?P<day>\d\d?)(?!\d)(?:st|nd|rd|th|er|ste|de|e|-?го|-?е|\.?[º°ªo](?!\p{L}))?"
_DAY_IN_WORDS = r"(?<![\p{L}-]|(?:twenty|thirty) )(?P<day>(?:(?:twenty|thirty)[- ])?\p{L}{3,20}+)"
_NAME = r"[\p{L}\p{M}]{2,15}+"
# A name may be hyphenated at a line's end, have dots (พ.ค.), or be two Arabic words.
_MONTH = (
    rf"(?P<month>(?:\p{{Thai}}{{1,3}}\.){{2}}|{_NAME}(?:[-\xad]\r?\n{_NAME}| \p{{Arabic}}{{4,6}})?)"
)
_YEAR = rf"(?:(?:del?|of|[พค]\.ศ\.)\s{_GAP})?(?P<year>\d{{4}}|'?\d\d){_END}"
_OF = rf"(?:(?:day\s{_GAP})?of\s{_GAP}|de\s{_GAP}|d'|ב-?)?"
_FROM_DAY = (
    r"(?:(?<![\w.,:/-])(?P<from_day>\d\d?)(?:st|nd|rd|th|er|\.)?(?: ?- ?| (?:to|bis|au|al|a) ))?"
)
"""The first day of a range that shares its month and year, as in "7-9 May 2014"."""
_DAY_FIRST = regex.compile(
    rf"(?i){_FROM_DAY}{_DAY}(?P<first>{_SEPARATOR}){_OF}{_MONTH}(?P<second>{_SEPARATOR}){_YEAR}"
)
_WORDS_FIRST = regex.compile(
    rf"(?i){_DAY_IN_WORDS}\s{_GAP}{_OF}(?P<month>{_NAME}),?\s{_GAP}(?:(?:de|of)\s)?"
    r"(?P<year>\d{4})(?!\d)"
)
_MONTH_FIRST = regex.compile(
    rf"(?i)(?<![\p{{L}}\p{{M}}]){_MONTH}(?P<first>{_SEPARATOR})(?:the\s)?{_DAY}"
    rf"(?:\s?-\s?(?P<last_day>\d\d?)(?:st|nd|rd|th)?(?=,? \d{{4}}))?"
    rf"(?:\s\d\d:\d\d:\d\d(?:\s[A-Z]{{3,4}})?(?=\s\d{{4}}))?(?P<second>{_SEPARATOR}){_YEAR}"
)
_YEAR_FIRST = regex.compile(
    rf"(?i)(?<!\d)(?P<year>\d{{4}}){_SEPARATOR}{_MONTH}{_SEPARATOR}{_DAY}(?![:.,]\d)"
)
_NOT_A_YEAR = regex.compile(r"[:.,]\d|,? \d{4}(?!\d)| ?[ap]m\b|%")
"""What follows two digits that are a time, an amount or a day: "7 May 14:30"."""


def date_readings(text: str) -> Iterator[Reading]:
    """The readings of a `plain` text. A span's readings come in the order DMY, MDY, YMD."""
    yield from numeric_dates(text)
    yield from _compact_dates(text)
    yield from named_dates(text)
    for found in _EAST_ASIAN.finditer(text):
        year, month, day = (_han_digits(found[name]) for name in ("year", "month", "day"))
        year = str(_ERAS[found["era"]] + int(year)) if found["era"] else year
        if date := _iso_date(year, month, day):
            yield Reading(found.start("era" if found["era"] else "year"), found.end(), date)
    for found in _VIETNAMESE.finditer(text):
        if date := _iso_date(found["year"], found["month"], found["day"]):
            yield Reading(found.start(), found.end(), date)


def numeric_dates(text: str) -> Iterator[Reading]:
    """Dates such as 04/06/18 and 2014-05-07."""
    for found in _NUMERIC.finditer(text, overlapped=True):
        first, separator, middle, next_separator, last = found.groups()
        start, end = found.span()
        is_roman, has_century = middle in _ROMAN_MONTHS, 4 in (len(first), len(last))
        is_other_calendar = any(len(y) == 4 and y < "1700" for y in (first, last))  # Hijri 1435
        if is_other_calendar or not (is_roman or middle.isdigit()):
            continue
        if separator != next_separator:
            # Mixed separators are a range of decimals or the like, but for the Nordic 7/5-2014.
            if (separator, next_separator, len(last)) != ("/", "-", 4):
                continue
        elif not separator:
            if not has_century or not (len(middle) > 1 if is_roman else len(found[0]) == 10):
                continue
        elif not has_century and _is_part_of_more(text, start, end, separator):
            continue
        if is_roman:
            if date := _iso_date(last, _ROMAN_MONTHS.index(middle) + 1, first):
                yield Reading(start, end, date)
        elif len(first) == 4:
            if date := _iso_date(first, middle, last):
                yield Reading(start, end, date)
        else:
            yield from _in_each_order(start, end, first, middle, last)


def named_dates(text: str) -> Iterator[Reading]:
    """Dates that name their month."""
    taken: set[int] = set()
    for pattern in (_DAY_FIRST, _MONTH_FIRST, _WORDS_FIRST, _YEAR_FIRST):
        for found in pattern.finditer(text, overlapped=True):
            # An unusual form gives way: "June 3, 2014 May 10, 2015" has no date "2014 May 10".
            is_unusual = pattern is _YEAR_FIRST or (
                pattern is _MONTH_FIRST and len(found["year"]) < 4
            )
            if is_unusual and not taken.isdisjoint(range(*found.span())):
                continue
            for date in _named_date(text, found):
                taken.update(range(*found.span()))
                yield Reading(found.start(), found.end(), date)


def _named_date(text: str, found: regex.Match[str]) -> Iterator[str]:
    parts, languages = found.groupdict(), languages_of(text)
    year = parts["year"].lstrip("'")
    months = months_named(parts["month"], languages)
    days = [parts["day"], parts.get("last_day")]
    if parts.get("from_day"):  # The range's last day is a match of its own.
        days = [parts["from_day"]] if int(parts["from_day"]) < int(parts["day"]) else []
    for month, speakers in months.items():
        if len(parts["year"]) == 2 and not _is_short_year(text, found, speakers):
            continue
        if speakers == ["th"] and int(year) - _BUDDHIST_ERA > 1800:
            year = str(int(year) - _BUDDHIST_ERA)
        for day in filter(None, days):
            number = day if day.isdigit() else _day_in_words(day, languages)
            if number and (date := _iso_date(year, month, number)):
                yield date


def _is_short_year(text: str, found: regex.Match[str], speakers: list[str]) -> bool:
    """Whether two digits after a date are its year. `speakers` are the month name's languages."""
    first, second = found["first"].strip(" ."), found["second"].strip(" .")
    if _NOT_A_YEAR.match(text, found.end()) and not regex.match(r"\d\d:", text, pos=found.end()):
        return False
    if second in ("-", "/") or first in ("-", "/"):
        return bool(first == second)  # 7-MAY-14 is a date, and May 7-14 is a range.
    if found.re is _MONTH_FIRST and regex.match(r" \p{Ll}", text, pos=found.end()):
        return False  # On May 7, 20 people came.
    # Many languages' short names are words in others: "3 out 10", "2 set 15".
    languages = languages_of(text)
    return "en" in speakers or not languages or not set(speakers).isdisjoint(languages)


def _day_in_words(day: str, languages: tuple[str, ...]) -> int | None:
    key = day.lower().replace("-", " ")
    for language in (*languages, "en"):
        if (word := lexicon(language).words.get(key)) and word.value in range(1, 32):
            return int(word.value)
    return None


def _compact_dates(text: str) -> Iterator[Reading]:
    """Dates with no separators: 20140507, with or without a time, and 07052014."""
    for found in _COMPACT.finditer(text):
        digits, start = found[0][:8], found.start()
        if digits[:2] in ("19", "20") and (date := _iso_date(digits[:4], digits[4:6], digits[6:])):
            yield Reading(start, start + 8, date)
        elif digits[4:6] in ("19", "20") and digits == found[0]:
            yield from _in_each_order(start, start + 8, digits[:2], digits[2:4], digits[4:])


def _in_each_order(start: int, end: int, *parts: str) -> Iterator[Reading]:
    for order in _ORDERS:
        if date := _iso_date(*(parts[order.index(letter)] for letter in "YMD")):
            yield Reading(start, end, date, order)


def _is_part_of_more(text: str, start: int, end: int, separator: str) -> bool:
    """Whether the same separator joins on more digits, as in a telephone number or 10.1.12.14."""
    before, after = text[max(start - 2, 0) : start], text[end : end + 2]
    return any(side[:1] == separator and side[1:].isdigit() for side in (before[::-1], after))


def _han_digits(number: str) -> str:
    """二〇一四 is 2014, and 二十一 is 21. 元 is an era's first year."""
    digits = number.translate(str.maketrans("〇○零一元二三四五六七八九", "0001123456789"))
    tens, ten, ones = digits.partition("十")
    return (tens or "1") + (ones.replace("十", "") or "0") if ten else digits


def _iso_date(year: str, month: str | int, day: str | int) -> str | None:
    """The date as YYYY-MM-DD, or `None` if there is no such day."""
    number = int(year)
    if len(year) == 2:
        number = _FIRST_SHORT_YEAR + (number - _FIRST_SHORT_YEAR) % 100
    try:
        return datetime.date(number, int(month), int(day)).isoformat() if number in _YEARS else None
    except ValueError:
        return None

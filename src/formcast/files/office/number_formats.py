"""Shows a number or a date as a spreadsheet does, by the cell's number format (ECMA-376, 18.8.31).

A workbook stores the postcode 01234 as the number 1234 with the format `00000`. A format has up to
three sections, for positive numbers, negative ones and zero, and each is a run of codes and literal
text. So `"$"#,##0.00;("$"#,##0.00)` shows -1234.5 as ($1,234.50).

What a spreadsheet takes from its reader's locale is fixed here: a decimal point, English names of
months, and ISO 8601 for the default date. Colours and padding are dropped.
"""

import operator
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | \[\$(?P<currency>[^]-]*)[^]]*\]
    | (?P<code> general | am/pm | a/p | e[+-] | \[(?:h+|m+|s+)\] | \[[<>=]+-?\d+\.?\d*\]
              | y+ | m+ | d+ | h+ | s+ | (?<=s)\.0+ | [0#?.,%/;@] )
    | [_*]. | \[[^]]*\] | (?P<plain>.)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_EAST_ASIAN_CODE = re.compile(
    r"""
      "[^"]*" | [\\_*]. | \[[^]]*\] | general
    | (?P<year> g*e+ | b{2,4} ) | (?P<day> a{3,4} )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_FIXED = {
    # The default date, and date and time, whose order is up to the reader's locale.
    "mm-dd-yy": "yyyy-mm-dd",
    "m/d/yy h:mm": "yyyy-mm-dd h:mm",
    # Two built-in formats that openpyxl misspells.
    "mmss.0": "mm:ss.0",
    r'_("$"* #,##0.00_)_("$"* \(#,##0.00\)_("$"* "-"??_)_(@_)': '"$"#,##0.00;"$"(#,##0.00);"$"-',
}
_EAST_ASIAN_TIMES = {32: "h:mm", 33: "h:mm:ss"}
_EAST_ASIAN_DATES = {*range(27, 37), *range(50, 59)}
"""Built-in formats that differ between Chinese, Japanese and Korean. The file names no locale."""
_THAI = {59: 1, 60: 2, 61: 3, 62: 4, 67: 9, 68: 10, 69: 12, 70: 13, 81: 14}
_THAI |= {71: 14, 72: 15, 73: 16, 74: 17, 75: 20, 76: 21, 77: 22, 78: 45, 79: 46, 80: 47}
"""Built-in formats, and those that show the same in Western digits."""
_COMPARISONS = {"<": operator.lt, "<=": operator.le, "=": operator.eq}
_COMPARISONS |= {">": operator.gt, ">=": operator.ge, "<>": operator.ne}
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)
_DAY_ZERO = datetime(1899, 12, 30)
_SECONDS = {"h": 3600, "m": 60, "s": 1}


class _Token(NamedTuple):
    code: str
    """In lower case; "" for literal text."""
    text: str


_Section = list[_Token]


def built_in_format(key: int) -> str:
    """The format that a workbook names by its number alone."""
    from openpyxl.styles.numbers import BUILTIN_FORMATS

    if key in _EAST_ASIAN_DATES:
        return _EAST_ASIAN_TIMES.get(key, "yyyy-mm-dd")
    return str(BUILTIN_FORMATS.get(_THAI.get(key, key), "General"))


def format_cell(value: float | date | time | timedelta, number_format: str) -> str:
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    number_format = _FIXED.get(number_format, number_format)
    if isinstance(value, (date, time, timedelta)):
        return _date_text(value, _sections(_without_eras(number_format))[0]).strip()
    # A spreadsheet keeps 15 digits, which hides the error in 0.1 + 0.2.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if not number.is_finite():
        return "#NUM!"
    section, is_signed = _section_for(number, _sections(number_format))
    text = _number(abs(number), section).strip()
    return f"-{text}" if is_signed and number < 0 and re.search("[1-9]", text) else text


@lru_cache(256)
def _without_eras(number_format: str) -> str:
    """Turns an era's year (`ggge`) into the common year, and a weekday (`aaa`) into `ddd`."""

    def replacement(found: re.Match[str]) -> str:
        return "yyyy" if found["year"] else "d" * len(found[0]) if found["day"] else found[0]

    return _EAST_ASIAN_CODE.sub(replacement, number_format)


@lru_cache(256)
def _sections(number_format: str) -> list[_Section]:
    sections: list[_Section] = [[]]
    for found in _TOKEN.finditer(number_format or "General"):
        if found["code"] == ";":
            sections.append([])
        elif found.lastgroup:
            sections[-1].append(_Token((found["code"] or "").lower(), found[found.lastgroup]))
    return sections


def _section_for(number: Decimal, sections: list[_Section]) -> tuple[_Section, bool]:
    """The section that applies, and whether the minus sign is to be put before it."""
    tests = [re.fullmatch(r"\[([<>=]+)(.+)\]", s[0].code) if s else None for s in sections]
    if not any(tests):
        place = 1 if number < 0 else 2 if number == 0 else 0
        fits = place < len(sections) and _Token("@", "@") not in sections[place]
        return (sections[place], False) if fits else (sections[0], True)
    for section, test in zip(sections, tests, strict=True):
        if not test or _COMPARISONS.get(test[1], operator.eq)(number, Decimal(test[2])):
            return section[bool(test) :], True
    return [_Token("general", "")], True


def _number(number: Decimal, section: _Section) -> str:
    codes = [token.code for token in section]
    if "general" in codes or "@" in codes:
        plain = f"{number:f}" if -10 < number.adjusted() < 21 else f"{number.normalize():E}"
        return "".join(plain if code in ("general", "@") else text for code, text in section)
    number *= 100 ** codes.count("%")
    digits = [place for place, code in enumerate(codes) if code in _DIGITS]
    if not digits:
        return "".join(token.text for token in section)
    if "/" in codes and codes[codes.index("/") - 1] == "?":
        return _fraction(number, section, digits)
    if mark := next((code for code in codes if code in ("e+", "e-")), None):
        return _scientific(number, section, codes.index(mark))
    return _decimal(number, section)


def _decimal(number: Decimal, section: _Section) -> str:
    # A comma between digits groups thousands, and one after them divides by a thousand.
    shape = "".join("0" if code in _DIGITS else code[:1] or " " for code, _ in section)
    number /= 1000 ** sum(map(len, re.findall(r"(?<=0),+(?![,0])", shape)))
    point = shape.find(".") if "." in shape else len(shape)
    places = shape[point:].count("0")
    whole, _, part = f"{_rounded(number, places):f}".partition(".")
    kept = [token for token in section[:point] if token.code != ","]
    text = _whole(whole.lstrip("0"), kept, grouped="0,0" in shape[:point])
    digits = iter(part.rstrip("0"))
    for code, literal in section[point:]:
        if code in _DIGITS:
            text += next(digits, "0" if code == "0" else "")
        elif code != ",":
            text += literal
    return text


def _whole(digits: str, section: _Section, *, grouped: bool = False) -> str:
    """Fills the places from the right. The first place takes all the digits that are left."""
    places = [place for place, token in enumerate(section) if token.code in _DIGITS]
    zeros = [place for place in places if section[place].code == "0"]
    digits = digits.zfill(len(places) - places.index(zeros[0]) if zeros else 0)
    pieces = [d + "," * (grouped and at > 0 and at % 3 == 0) for at, d in enumerate(digits[::-1])]
    texts = ["" if token.code in _DIGITS else token.text for token in section] + [""]
    for place in reversed(places[1:]):
        texts[place] = pieces.pop(0) if pieces else ""
    texts[places[0] if places else -1] = "".join(reversed(pieces))
    return "".join(texts)


def _scientific(number: Decimal, section: _Section, mark: int) -> str:
    codes = [token.code for token in section[:mark]]
    point = codes.index(".") if "." in codes else mark
    step = max(sum(code in _DIGITS for code in codes[:point]), 1)
    places = sum(code in _DIGITS for code in codes[point:])
    exponent = number.adjusted() // step * step if number else 0
    if _rounded(number.scaleb(-exponent), places) >= 10**step:
        exponent += step
    sign = "-" if exponent < 0 else section[mark].code[1].replace("-", "")
    power = _whole(str(abs(exponent)), section[mark + 1 :])
    return f"{_decimal(number.scaleb(-exponent), section[:mark])}E{sign}{power}"


def _fraction(number: Decimal, section: _Section, digits: list[int]) -> str:
    spelled = "".join(token.text for token in section[digits[0] :])
    found = re.match(r"([#0,]+\s+)?[#0?]+/(?:([1-9]\d*)|([#0?]+))(.*)", spelled)
    if not found:
        return f"{number:f}"
    if found[2]:
        below = int(found[2])
    else:
        below = Fraction(number).limit_denominator(10 ** len(found[3]) - 1).denominator
    above = int(_rounded(number * below, 0))
    whole, above = divmod(above, below) if found[1] else (0, above)
    text = f"{whole or ''} {above}/{below}".strip() if above else str(whole)
    return "".join(token.text for token in section[: digits[0]]) + text + found[4]


def _rounded(number: Decimal, places: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-places), context=_EXACT)


def _date_text(value: date | time | timedelta, section: _Section) -> str:
    units = [code.lstrip("[")[:1] for code, _ in section]
    if not set(units) & set("ymdhs"):
        return str(value)
    moment = _as_datetime(value)
    if not any(code.startswith(".0") for code, _ in section) and moment < datetime(9999, 12, 31):
        moment = (moment + timedelta(seconds=0.5)).replace(microsecond=0)
    is_twelve_hour = "a" in units
    text = ""
    for place, (code, literal) in enumerate(section):
        # An m is a month, unless it follows hours or precedes seconds.
        before, after = (re.sub("[^ymdhs]", "", "".join(u)) for u in (units[:place], units[place:]))
        is_minute = code in ("m", "mm") and (before.endswith("h") or after.startswith("ms"))
        text += _date_part(moment, code, is_minute, is_twelve_hour) or literal
    return text


def _date_part(moment: datetime, code: str, is_minute: bool, is_twelve_hour: bool) -> str | None:
    width = len(code.strip("[]"))
    match code[:1], width:
        case "[", _ if code[1] in _SECONDS:
            return f"{(moment - _DAY_ZERO) // timedelta(seconds=_SECONDS[code[1]]):0{width}}"
        case "y", _:
            return f"{moment.year:04}"[2 * (width < 3) :]
        case "m", 1 | 2:
            return f"{moment.minute if is_minute else moment.month:0{width}}"
        case "m", _:
            return {3: f"{moment:%b}", 5: f"{moment:%B}"[0]}.get(width, f"{moment:%B}")
        case "d", 1 | 2:
            return f"{moment.day:0{width}}"
        case "d", _:
            return f"{moment:%a}" if width == 3 else f"{moment:%A}"
        case "h", _:
            return f"{(moment.hour % 12 or 12) if is_twelve_hour else moment.hour:0{width}}"
        case "s", _:
            return f"{moment.second:0{width}}"
        case ".", _ if width > 1:
            return f".{moment.microsecond:06}"[:width]
        case "a", _:
            return code.upper().split("/")[moment.hour >= 12]
    return None


def _as_datetime(value: date | time | timedelta) -> datetime:
    match value:
        case datetime():
            return value
        case date():
            return datetime.combine(value, time())
        case time():
            return datetime.combine(_DAY_ZERO, value)
    return _DAY_ZERO + value

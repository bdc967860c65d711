"""A language's number words, taken from the Unicode CLDR by spelling numbers out.

The words are the parts that larger numbers are built from: 0 to 99 whole, since languages form
those in many ways (quatre-vingt-dix, einundzwanzig), then the hundreds and the powers of ten.
"""

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from babel import Locale
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from formcast.tasks.mentions.characters import plain, unaccented
from formcast.tasks.mentions.languages import LANGUAGES


class NumberWord(NamedTuple):
    """A word, or a fixed phrase such as "vingt et un"."""

    value: int | Fraction
    addend_limit: int = 0
    """A number below this may follow, and is added: 100 for "doscientos", 0 for "twelve"."""
    multiplies: bool = False
    """Whether it multiplies the number before it, as "thousand" and "dozen" do."""
    needs_factor: bool = False
    """Whether it is no number by itself, as the "mila" of Italian "duemila" is not."""


class Lexicon(NamedTuple):
    """Its keys are in lower case, with a space for each hyphen."""

    words: dict[str, NumberWord]
    prefixes: frozenset[str]
    """Each start of each word, so that a search can stop at the first letter that fits none."""
    conjunctions: tuple[str, ...]


_HALF, _QUARTER = NumberWord(Fraction(1, 2)), NumberWord(Fraction(1, 4))
_DOZEN = NumberWord(12, multiplies=True)
_NOT_IN_CLDR: dict[str, dict[NumberWord, str]] = {
    "en": {
        _HALF: "half,a half,one half,half a",
        _QUARTER: "quarter,a quarter,one quarter",
        NumberWord(Fraction(3, 4)): "three quarters",
        NumberWord(Fraction(1, 3)): "a third,one third",
        NumberWord(Fraction(2, 3)): "two thirds",
        _DOZEN: "dozen",
        NumberWord(12): "a dozen",
        NumberWord(100, 100): "a hundred",
        NumberWord(10**3, 10**3): "a thousand",
        NumberWord(10**6, 10**6): "a million",
        NumberWord(10**5, 10**5, True): "lakh,lakhs",
        NumberWord(10**7, 10**7, True): "crore,crores",
    },
    "de": {
        _HALF: "halb,halbe,halben,halber,halbes,ein halbes,eine halbe,ein halber,einen halben",
        NumberWord(Fraction(3, 2)): "anderthalb,eineinhalb",
        _DOZEN: "dutzend",
    },
    "fr": {_HALF: "demi,demie,un demi,une demi", _DOZEN: "douzaine,douzaines"},
    "es": {_HALF: "medio,media", _DOZEN: "docena,docenas"},
    "it": {_HALF: "mezzo,mezza", _DOZEN: "dozzina,dozzine"},
    "pt": {_HALF: "meio,meia", _DOZEN: "dúzia,dúzias"},
    "nl": {_HALF: "half,halve,een half,een halve", _DOZEN: "dozijn"},
    "zh": {_HALF: "半"},
}
_EAST_ASIAN = ("zh", "ja", "ko")


@cache
def lexicon(language: str) -> Lexicon:
    """The cardinal numbers in each gender and case, and the ordinals that a day can have."""
    words = {form: NumberWord(day) for form, day in _ordinals(language).items()}
    words |= _powers_of_ten(language)
    # Korean digits are single syllables that are also common particles, so only 만 in 3만 is read.
    for number in range(100 if language != "ko" else 0):
        words |= dict.fromkeys(_spellings(language, number), NumberWord(number))
    if language in ("zh", "ja"):
        words |= dict.fromkeys("十拾", NumberWord(10, 10, multiplies=True))
    for word, forms in _NOT_IN_CLDR.get(language, {}).items():
        words |= dict.fromkeys(forms.split(","), word)
    words |= {unicodedata.normalize("NFD", form): word for form, word in words.items()}
    if language in LANGUAGES["Latin"]:
        words = {unaccented(form): word for form, word in words.items()} | words
    prefixes = frozenset(form[:end] for form in words for end in range(1, len(form) + 1))
    pair = Locale(language).list_patterns["standard"]["2"]
    # Chinese marks a skipped power with a zero: 一百零五 is 105.
    conjunctions = ("零", "〇") if language == "zh" else (pair.format("", "").strip(),)
    return Lexicon(words, prefixes, conjunctions)


def _ordinals(language: str) -> dict[str, int]:
    """The words for first to thirty-first."""
    return {
        form: day
        for day in range(1, 32)
        for form in _spellings(language, day, FormatPurpose.ORDINAL)
    }


@cache
def abbreviated_powers(language: str) -> dict[str, int]:
    """Short forms that count only after digits, such as "mio" in 3,5 Mio."""
    return {form: power for form, power in _compact_forms(language, "short") if len(form) > 1}


def _powers_of_ten(language: str) -> dict[str, NumberWord]:
    words: dict[str, NumberWord] = {}
    larger = (10**4, 10**8) if language in _EAST_ASIAN else (10**6,)
    multiples = [(100, range(1, 10)), *((power, (1, 2, 5)) for power in (1000, *larger))]
    for power, factors in multiples:
        for factor in factors:
            heads = sorted(_spellings(language, factor), key=len, reverse=True)
            for form in _spellings(language, factor * power):
                # "Duemila" is due and mila, but "quinientos" does not start with cinco.
                head = next((head for head in heads if form.startswith(head)), "")
                rest = form[len(head) :].strip()
                if rest and (head or factor == 1):
                    words.setdefault(rest, NumberWord(power, power, True, needs_factor=factor > 1))
                elif " " not in form:
                    words.setdefault(form, NumberWord(factor * power, power))
    # A hundred may change when more follows: cien and ciento uno, cento and centotto.
    for addend in (1, 8):
        for form in _spellings(language, 100 + addend):
            for tail in _spellings(language, addend):
                if form.endswith(tail):
                    head = form.removesuffix(tail).split()[0]
                    words.setdefault(head, NumberWord(100, 100, multiplies=True))
    for form, power in _compact_forms(language, "long"):
        words.setdefault(form, NumberWord(power, power, multiplies=True, needs_factor=True))
    return words


def _compact_forms(language: str, length: str) -> Iterator[tuple[str, int]]:
    """The words of patterns such as "0 Millionen", each with the power of ten that it means."""
    for patterns in Locale(language).compact_decimal_formats[length].values():
        for magnitude, pattern in patterns.items():
            form = _key(re.sub(r"[0'.]", "", pattern.pattern))
            if form and pattern.pattern.count("0") == 1:
                yield form, int(magnitude)


def _spellings(
    language: str, number: int, purpose: FormatPurpose = FormatPurpose.CARDINAL
) -> list[str]:
    engine = _engine(language)
    try:
        forms = engine.format_number(number, purpose).text_by_ruleset
    except (ValueError, RbnfError):  # Some languages have no rules for ordinals.
        return []
    return list(dict.fromkeys(_key(form) for form in forms.values()))


@cache
def _engine(language: str) -> RbnfEngine:
    return RbnfEngine.for_language("no" if language == "nb" else language)


def _key(form: str) -> str:
    return " ".join(plain(form).lower().replace("\u00ad", "").replace("-", " ").split())

"""The names of the months, from the Unicode CLDR."""

from collections import Counter, defaultdict
from functools import cache

import regex
from babel import Locale

from formcast.tasks.mentions.characters import unaccented
from formcast.tasks.mentions.languages import LANGUAGES, scripts_of

_MORE_LOCALES = {"Latin": ["de_AT", "ms", "sk", "hr", "ca"], "Arabic": ["ar_SY", "ar_MA", "ur"]}
_NOT_IN_CLDR = {"de": {"mrz": 3, "maerz": 3}, "fr": {"fev": 2, "aou": 8}}


def months_named(name: str, languages: tuple[str, ...]) -> dict[int, list[str]]:
    """The months that `name` can mean in a text of `languages`, and the languages that say so.

    There is seldom more than one, but "listopad" is November in Polish and October in Croatian.
    """
    key = _key(name)
    if month := _names("en").get(key):
        return {month: ["en"]}
    months: dict[int, list[str]] = {}
    for script in scripts_of(name):
        months |= _names_in_script(script).get(key, {})
    own = {
        month: speakers
        for month, speakers in months.items()
        if not set(speakers).isdisjoint(languages)
    }
    return own or months


@cache
def _names_in_script(script: str) -> dict[str, dict[int, list[str]]]:
    names: defaultdict[str, dict[int, list[str]]] = defaultdict(dict)
    for locale in LANGUAGES[script] + _MORE_LOCALES.get(script, []):
        for name, month in _names(locale).items():
            names[name].setdefault(month, []).append(locale[:2])
    return dict(names)


@cache
def _names(locale: str) -> dict[str, int]:
    """Full and short names in each grammatical case, and clipped ones such as "Sept" or "Febr"."""
    names = {
        _key(name): month
        for context in Locale.parse(locale).months.values()
        for width in ("wide", "abbreviated")
        for month, name in context[width].items()
    }
    starts = {(name[:4], month) for name, month in names.items()}
    uses = Counter(start for start, _ in starts)
    clipped = {start: month for start, month in starts if uses[start] == 1}
    return clipped | names | _NOT_IN_CLDR.get(locale, {})


def _key(name: str) -> str:
    """The letters alone. Catalan's names come with their preposition, which is dropped."""
    # In Thai and Devanagari, marks are vowels and not accents.
    letters = name if regex.match(r"[\p{Thai}\p{Devanagari}]", name) else unaccented(name)
    letters = letters.removeprefix("de ").removeprefix("d’")
    return "".join(regex.findall(r"[\p{L}\p{M}\d]", letters))

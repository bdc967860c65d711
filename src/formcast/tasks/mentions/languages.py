"""Which languages a text is in, as far as its scripts and its commonest words tell."""

from collections import Counter
from functools import lru_cache

import regex

LANGUAGES = {
    "Latin": [
        "en", "de", "fr", "es", "it", "pt", "nl", "sv", "da", "nb", "fi", "pl", "cs", "ro", "hu",
        "tr", "id",
    ],
    "Cyrillic": ["ru", "uk", "bg"],
    "Greek": ["el"],
    "Arabic": ["ar", "fa"],
    "Hebrew": ["he"],
    "Devanagari": ["hi"],
    "Thai": ["th"],
    "Han": ["zh", "ja"],
    "Hangul": ["ko"],
}  # fmt: skip
"""The languages that are read, by script, with the most widely written first."""

# Words that are frequent in the prose or the bills of one language, and rare in the others: so not
# "de", "la" or "die".
_MARKERS = {
    "en": "the and of with from this that you your are have will please thank invoice amount",
    "de": "und der das mit für von nicht ist sind wir bitte vom zum eine ich rechnung summe mwst",
    "fr": "les et pour avec une est sont vous nous dans aux sur merci au je facture montant",
    "es": "el los las gracias usted más según hasta muy quiero factura importe fecha",
    "it": "il della delle di che gli sono è grazie alla nel dal vorrei fattura importo",
    "pt": "não uma com em os ao são você obrigado pelo pela fatura preço",
    "nl": "het een voor niet zijn wij naar bij aan uw ik wordt factuur bedrag",
    "sv": "och att är för från inte jag belopp",
    "da": "og af ikke til jeg være beløb",
    "nb": "og av ikke til jeg være beløp",
    "fi": "että ovat kiitos kanssa sekä yhteensä lasku",
    "pl": "się jest dla oraz przez że dnia razem kwota",
    "cs": "jsou nebo při že dne bude celkem částka",
    "ro": "și şi pentru sau în factură",
    "hu": "és hogy egy az nem vagy számla",
    "tr": "ve için ile bir bu olarak toplam",
    "id": "yang untuk dengan dari ini tidak terima",
}
_WORD = regex.compile(r"(?<![\p{L}.'])\p{L}+")  # Not the end of "example.com" or "we've".
_SCRIPT = regex.compile("|".join(rf"(?P<{name}>\p{{{name}}}+)" for name in LANGUAGES))


def scripts_of(text: str) -> Counter[str]:
    """How many of the text's letters are in each script of `LANGUAGES`."""
    letters: Counter[str] = Counter()
    for run in _SCRIPT.finditer(text):
        letters[run.lastgroup] += len(run[0])
    return letters


def main_language(text: str) -> str | None:
    """The text's main language, if more than one word shows it."""
    language = next(iter(languages_of(text)), None)
    return None if _marker_counts(text).get(language or "") == 1 else language


@lru_cache(maxsize=8)
def languages_of(text: str) -> tuple[str, ...]:
    """The text's languages, the main one first. A short text in Latin letters may show none."""
    counts = _marker_counts(text)
    # A stray name, such as Los Angeles in an English letter, does not add a language.
    most = max(counts.values())
    found = [language for language, count in counts.items() if count * 3 > most]
    found.sort(key=lambda language: -counts[language])
    scripts = Counter() if text.isascii() else scripts_of(text)
    latin = scripts.pop("Latin", 0)
    for script, letters in reversed(scripts.most_common()):
        if letters * 3 > latin:
            found = LANGUAGES[script] + found
        elif letters > 1:  # One Greek letter is a symbol, as in 5 μg.
            found += LANGUAGES[script]
    return tuple(found)


@lru_cache(maxsize=8)
def _marker_counts(text: str) -> dict[str, int]:
    # A short word in capitals is more often a name or a code, as in "El Paso" and "Chicago, IL".
    words = Counter(word.lower() for word in _WORD.findall(text) if len(word) > 3 or word.islower())
    return {
        language: sum(words[marker] for marker in markers.split())
        for language, markers in _MARKERS.items()
    }

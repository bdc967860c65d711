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

# Words that are frequent in one language and rare in the others: not "de", "la" or "die".
_MARKERS = {
    "en": "the and of with from this that you your are have will please thank",
    "de": "und der das mit für von nicht ist sind wir bitte vom zum zur eine auf dem ich",
    "fr": "les et pour avec une est sont vous nous dans aux sur merci cette au je",
    "es": "el los las gracias usted más según hasta muy quiero",
    "it": "il della delle di che gli sono è grazie alla nel dal degli vorrei",
    "pt": "não uma com em os ao são você obrigado pelo pela dos",
    "nl": "het een voor niet zijn wij naar bij aan uw ik wordt",
    "sv": "och att är för från inte jag",
    "da": "og af ikke til jeg være",
    "nb": "og av ikke til jeg være",
    "fi": "että ovat kiitos kanssa yhteensä sekä",
    "pl": "się jest dla oraz przez że dnia",
    "cs": "jsou nebo při že dne bude",
    "ro": "și şi pentru cu sau în",
    "hu": "és hogy egy az nem vagy",
    "tr": "ve için ile bir bu olarak",
    "id": "yang untuk dengan dari ini tidak terima",
}
_WORD = regex.compile(r"\p{L}+")
_ADDRESS = regex.compile(r"(?<=\w)\.com\b")
_SCRIPT = regex.compile("|".join(rf"(?P<{name}>\p{{{name}}}+)" for name in LANGUAGES))


def scripts_of(text: str) -> Counter[str]:
    """How many of the text's letters are in each script of `LANGUAGES`."""
    letters: Counter[str] = Counter()
    for run in _SCRIPT.finditer(text):
        letters[run.lastgroup] += len(run[0])
    return letters


@lru_cache(maxsize=8)
def languages_of(text: str) -> tuple[str, ...]:
    """The text's languages, the main one first. A short text in Latin letters may show none."""
    words = Counter(_WORD.findall(_ADDRESS.sub("", text.lower())))
    counts = {
        language: sum(words[marker] for marker in markers.split())
        for language, markers in _MARKERS.items()
    }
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

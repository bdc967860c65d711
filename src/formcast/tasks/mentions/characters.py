"""Plain forms of a text's characters, so that the patterns need to know only one of each kind."""

import re
import unicodedata
from functools import lru_cache

BIDI_MARK = "\u200e"
"""Stands for any of the invisible marks that Arabic and Hebrew put around signs and separators."""
FIXED_SPACE = "\u00a0"
"""Stands for any space that does not break, or is thin."""

_PLAIN_FORMS = {
    "\u200f\u061c": BIDI_MARK,
    "\u2007\u2009\u202f": FIXED_SPACE,
    "\u2010\u2011\u2012\u2013\uff0d": "-",
    "\u2019\u02bc\u066c": "'",
    "\uff0e": ".",
    "\uff0f": "/",
    "\u0130": "I",  # The lower case of Turkish İ is two code points, which would shift the spans.
}
_TRANSLATION = {ord(char): form for chars, form in _PLAIN_FORMS.items() for char in chars}
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_WIDE_COMMA = re.compile(r"(?<=[０-９])，(?=[０-９]{3})")


@lru_cache(maxsize=8)
def plain(text: str) -> str:
    """`text` with ASCII digits, hyphens and apostrophes. Each character keeps its position."""
    if text.isascii():
        return text
    text = _WIDE_COMMA.sub(",", text).translate(_TRANSLATION)
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def unaccented(word: str) -> str:
    """`word` with no case and no accents, so that FEVRIER and février are the same."""
    letters = unicodedata.normalize("NFKD", word.casefold().replace("ı", "i"))
    return "".join(char for char in letters if not unicodedata.combining(char))

"""Puts Arabic and Hebrew, which a PDF holds as they are seen, in the order that they are read.

Such a line is read from the right, but its numbers and Latin words from the left. With capitals
for Hebrew letters, `12.50 LATOT` on the page is `TOTAL 12.50`.
"""

import re
import unicodedata
from collections.abc import Sequence

_IDEOGRAPHIC = "\u2e80-\u9fff\uf900-\ufaff\ufe10-\ufe4f\uff00-\uffef\U00020000-\U0003ffff"
CJK = re.compile(f"[{_IDEOGRAPHIC}\uac00-\ud7af]")
UNSPACED = re.compile(f"[{_IDEOGRAPHIC}]")
"""Chinese and Japanese put no space between words. Korean does."""
RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff]")

_CLASSES = {"L": "L", "R": "R", "AL": "R", "EN": "D", "AN": "D", "ES": "S", "CS": "S", "ET": "T"}
"""Unicode's bidirectional classes, as letters for a regex: left, right, digit, separator, unit."""
_LEFT_RUN = re.compile(r"(?:D[DS]*)?L(?:[^R]*[LD])?T?|T?D+(?:SD+)*T?")
_RIGHT_RUN = re.compile(r"R(?:[^L]*R)?")
_BRACKETS = "()[]{}«»"


def is_right_to_left(text: str) -> bool:
    return 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def in_reading_order(clusters: Sequence[str], right_to_left: bool) -> str:
    """The text of a line's `clusters`, each a glyph with its marks, given from left to right."""
    if right_to_left or is_right_to_left("".join(clusters)):
        return _from_the_right(clusters)
    pieces = list(clusters)
    for run in reversed(list(_RIGHT_RUN.finditer(_classes(clusters)))):
        pieces[run.start() : run.end()] = [_from_the_right(clusters[run.start() : run.end()])]
    return "".join(pieces)


def _from_the_right(clusters: Sequence[str]) -> str:
    pieces = list(clusters)
    for run in reversed(list(_LEFT_RUN.finditer(_classes(clusters)))):
        pieces[run.start() : run.end()] = ["".join(clusters[run.start() : run.end()])]
    return re.sub(f"[{re.escape(_BRACKETS)}]", _facing_its_word, "".join(reversed(pieces)))


def _classes(clusters: Sequence[str]) -> str:
    return "".join(_CLASSES.get(unicodedata.bidirectional(it[0]), "N") for it in clusters)


def _facing_its_word(bracket: re.Match[str]) -> str:
    """Some writers store a mirrored bracket as it is read, and others as it is seen."""
    before, after = bracket.string[: bracket.start()][-1:], bracket.string[bracket.end() :][:1]
    opens, closes = not before.strip(), not after.strip(" .,:;!?،؛؟")
    if opens == closes:
        return bracket[0]
    return _BRACKETS[_BRACKETS.index(bracket[0]) // 2 * 2 + closes]

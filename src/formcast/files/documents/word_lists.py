"""The labels of a Word document's lists, such as "2.1" or "(b)", which the file does not spell.

A paragraph or its style names a list and a level. The level has a pattern such as "%1.%2", in which
each number stands for the count so far at that level (ECMA-376, 17.9).
"""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element

from formcast.files.office.package import Package, attribute

_ROMAN = {1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl"}
_ROMAN |= {10: "x", 9: "ix", 5: "v", 4: "iv", 1: "i"}


class Lists:
    def __init__(self, package: Package) -> None:
        def by_id(kind: str, name: str, key: str) -> dict[str, Element]:
            roots = map(package.root, package.related(package.main, kind))
            return {attribute(it, key): it for root in roots for it in root.iterfind("{*}" + name)}

        self._styles = by_id("styles", "style", "styleId")
        self._lists = by_id("numbering", "num", "numId")
        self._definitions = by_id("numbering", "abstractNum", "abstractNumId")
        self._counts: defaultdict[str, dict[int, int]] = defaultdict(dict)
        """For each definition, the count at each level. Lists that share one count together."""
        self._begun: set[str] = set()

    def label(self, paragraph: Element) -> str:
        """Counts the paragraph, and gives its label with a space after it; or "" if it has none."""
        key, depth = self._setting(paragraph, "numId"), int(self._setting(paragraph, "ilvl") or 0)
        if key not in self._lists:
            return ""
        definition = _value(self._lists[key], "abstractNumId")
        found = (
            self._definitions[definition].iterfind("{*}lvl")
            if definition in self._definitions
            else ()
        )
        levels = {int(attribute(level, "ilvl")): level for level in found}
        if depth not in levels:
            return ""
        counts = self._counts[definition]
        if key not in self._begun:
            self._begun.add(key)
            for override in self._lists[key].iterfind("{*}lvlOverride"):
                if start := _value(override, "startOverride"):
                    counts[int(attribute(override, "ilvl"))] = int(start) - 1
        counts[depth] = counts[depth] + 1 if depth in counts else _start(levels[depth])
        for deeper in [level for level in counts if level > depth]:
            del counts[deeper]
        if _value(levels[depth], "numFmt") == "bullet":
            return "- "

        def number(place: re.Match[str]) -> str:
            level = levels.get(at := int(place[1]) - 1, levels[depth])
            return _numeral(counts.get(at, _start(level)), _value(level, "numFmt"))

        label = re.sub(r"%(\d)", number, _value(levels[depth], "lvlText"))
        return label and f"{label} "

    def _setting(self, paragraph: Element, name: str) -> str:
        """The paragraph's own, or else that of its style, or of the style that this is based on."""
        path, style = f"pPr/numPr/{name}", _value(paragraph, "pPr/pStyle")
        value, seen = _value(paragraph, path), set()
        while not value and style in self._styles and style not in seen:
            seen.add(style)
            value, style = _value(self._styles[style], path), _value(self._styles[style], "basedOn")
        return value


def _value(element: Element, path: str) -> str:
    return attribute(element.find("/".join("{*}" + name for name in path.split("/"))), "val")


def _start(level: Element) -> int:
    return int(_value(level, "start") or 1)


def _numeral(number: int, style: str) -> str:
    text = "" if style == "none" else str(number)
    if style.endswith("Letter") and 0 < number < 800:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif style.endswith("Roman") and 0 < number < 4000:
        text = ""
        for value, letters in _ROMAN.items():
            times, number = divmod(number, value)
            text += letters * times
    return text.upper() if style.startswith("upper") else text

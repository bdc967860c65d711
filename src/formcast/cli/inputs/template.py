"""Prompt templates: text with `{column}` where a row's cell goes."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from formcast.errors import FormcastError, OptionError

_FIELD = r"""\{\s*([^{}"'\s][^{}"\n]*?)\s*\}"""


class RowError(FormcastError):
    """One row cannot be made into a prompt."""


class Template:
    """Other braces are text, as in a JSON example; `{{` and `}}` are single braces."""

    def __init__(self, text: str) -> None:
        self.text = text
        # Without "{{" the writer is not escaping, and "}}" closes two JSON objects.
        self._parts = re.compile(rf"\{{\{{|\}}\}}|{_FIELD}" if "{{" in text else _FIELD)
        self.columns = tuple(dict.fromkeys(filter(None, self._parts.findall(text))))
        if not self.columns:
            raise OptionError(
                f"the template {text!r:.60} names no column, so every prompt would be the same: "
                "write {column} where a row's cell goes"
            )

    def missing_from(self, names: Iterable[str]) -> list[str]:
        present = {folded(name) for name in names}
        return [column for column in self.columns if folded(column) not in present]

    def fill(self, cells: Mapping[str, Any]) -> str:
        def replacement(found: re.Match[str]) -> str:
            return _cell(found[1], cells) if found[1] else found[0][0]

        return self._parts.sub(replacement, self.text)


def folded(name: str) -> str:
    """A column's name, apart from letter case and from what separates its words."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\u200b\ufeff-]+", "", plain)


def _cell(column: str, cells: Mapping[str, Any]) -> str:
    names = [column] if column in cells else [n for n in cells if folded(n) == folded(column)]
    if not names:
        raise RowError(f"the row has no {column!r}")
    if len(names) > 1:
        raise RowError(f"{{{column}}} could be any of {names}: spell it as one of them")
    value = cells[names[0]]
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

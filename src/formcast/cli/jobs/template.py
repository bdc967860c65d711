"""What the model is given of a row: a template with `{column}` where a cell goes, or one cell."""

import re
from collections.abc import Mapping
from typing import Any

from formcast.errors import OptionError
from formcast.files.errors import RowError
from formcast.files.tables.row import as_text, cell

_FIELD = r"""\{\s*([^{}"'\s][^{}"\n]*?)\s*\}"""


class PromptTemplate:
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

    def fill(self, cells: Mapping[str, Any]) -> str:
        def replacement(found: re.Match[str]) -> str:
            return as_text(cell(cells, found[1])) if found[1] else found[0][0]

        return self._parts.sub(replacement, self.text)


class TextColumn:
    """In place of a template, for a task: the one column whose cells are its texts."""

    def __init__(self, name: str) -> None:
        self.text = name
        self.columns = (name,)

    def fill(self, cells: Mapping[str, Any]) -> str:
        text = as_text(cell(cells, self.text))
        if not text.strip():
            raise RowError(f"the row's {self.text!r} is empty")
        return text

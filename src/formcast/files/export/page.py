"""Writes the page on which a job's results are reviewed: one file, with its rows as JSON.

The page's script draws a hundred rows at a time, and only ever as text. Should that fail, the
page's policy still lets no other script run, and nothing load.
"""

import base64
import hashlib
import html
import json
from collections import Counter
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from formcast.files.export.columns import leaves
from formcast.files.export.results import Line, Results
from formcast.files.row import as_text


def write_page(results: Results, path: Path) -> None:
    frame, style, script = (
        resources.files(__package__).joinpath(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    parts = {"style": style, "script": script}
    hashes = {f"{name}_hash": _policy_hash(source) for name, source in parts.items()}
    title = html.escape(Path(results.name).name)
    before, after = (
        Template(half).substitute(parts | hashes, title=title) for half in frame.split("$rows")
    )
    column = _text_column(results)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.write(before)
        for place, line in enumerate(results):
            row = json.dumps(_page_row(line, column), ensure_ascii=False, separators=(",", ":"))
            # Within a script element, only "<" can end the data.
            file.write(",\n" * (place > 0) + row.replace("<", "\\u003c"))
        file.write(after)


def _text_column(results: Results) -> str | None:
    """The column that the quotes are from; with no quotes, the one with the most words."""
    quotes: Counter[str] = Counter()
    words: Counter[str] = Counter()
    for line in results:
        for name, cell in line["input"].items():
            text = as_text(cell)
            quotes[name] += sum(
                text[start:end] == value for start, end, value in _quotes(line).values()
            )
            words[name] += len(text.split()) + len(text) // 20
    return max(words, key=lambda name: (quotes[name], words[name]), default=None)


def _quotes(line: Line) -> dict[str, tuple[int, int, Any]]:
    """The start, end and value of each quote, by its pointer."""
    fields = line.get("fields", {}).items()
    return {at: (*field["span"], field.get("value")) for at, field in fields if field.get("span")}


def _page_row(line: Line, column: str | None) -> dict[str, Any]:
    cells = {name: as_text(cell) for name, cell in line["input"].items()}
    row = {
        "row": line["row"],
        "text": cells.pop(column or "", ""),
        "cells": list(cells.items()),
        "fields": [*_page_fields(line)] if "output" in line else [],
        "confidence": line.get("confidence"),
        "error": line.get("error"),
        "closed": line.get("finish_reason") == "closed" or None,
    }
    return {key: value for key, value in row.items() if value is not None}


def _page_fields(line: Line) -> list[list[Any]]:
    """For each field: its name, its values as text, its least confidence, and its quotes' spans."""
    found = []
    for key, value in leaves((), line["output"]):
        pointer = "".join("/" + name.replace("~", "~0").replace("/", "~1") for name in key)
        within = [
            f for at, f in line.get("fields", {}).items() if f"{at}/".startswith(f"{pointer}/")
        ]
        confidences = [round(f["confidence"], 2) for f in within if f.get("confidence") is not None]
        # A list is shown, and counted, by its items.
        items = value if isinstance(value, list) else [] if value is None else [value]
        spans = [field["span"] for field in within if field.get("span")]
        name = ".".join(key) or "output"
        found.append([name, [*map(as_text, items)], min(confidences, default=None), spans])
    return found


def _policy_hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()

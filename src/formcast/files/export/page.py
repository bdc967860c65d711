"""Writes the page on which a job's results are reviewed and corrected: one file, with no network.

The rows are JSON within the page, and its script only ever shows them as text. Should that fail,
the page's policy still lets no other script run, and nothing load.
"""

import base64
import hashlib
import html
import json
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from formcast.files.export.inference import schema_of
from formcast.files.results.lines import Line, spans_of
from formcast.files.results.reader import Results
from formcast.files.tables.row import as_text

_SCRIPTS = (
    *("dom", "json", "schema", "checks", "parsing", "storage", "corrections"),
    *("text", "controls", "containers", "form", "list", "app"),
)
"""They become one script, in this order. A browser loads no modules for a local file."""


def write_page(results: Results, path: Path) -> None:
    script = '"use strict";\n' + "\n".join(_static(f"{name}.js") for name in _SCRIPTS)
    parts = {"style": _static("page.css"), "script": script}
    parts |= {f"{name}_hash": _policy_hash(source) for name, source in parts.items()}
    name = Path(results.name).name
    job = _script_data({"id": results.job, "name": name, "schema": schema_of(results)})
    before, after = (
        Template(half).substitute(parts, title=html.escape(name), job=job)
        for half in _static("page.html").split("$rows")
    )
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.write(before)
        for place, line in enumerate(results):
            file.write(",\n" * (place > 0) + _script_data(_page_row(line, results.text_key(line))))
        file.write(after)


def _page_row(line: Line, column: str | None) -> dict[str, Any]:
    cells = {name: as_text(cell) for name, cell in line["input"].items()}
    fields = line.get("fields", {}).items()
    row = {
        "row": line["row"],
        # Corrections are kept under the input, since a folder's rows are renumbered as it changes.
        "key": hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:16],
        "text": cells.pop(column or "", ""),
        "cells": list(cells.items()),
        "confidence": _rounded(line.get("confidence")),
        "confidences": {at: _rounded(field.get("confidence")) for at, field in fields} or None,
        "spans": spans_of(line) or None,
        "error": line.get("error"),
        "closed": line.get("finish_reason") == "closed" or None,
    }
    answer = {"answer": line["output"]} if "output" in line else {}
    return {key: value for key, value in row.items() if value is not None} | answer


def _rounded(confidence: float | None) -> float | None:
    """To significant digits, since a record of many fields may have a confidence of 0.00002."""
    return None if confidence is None else float(f"{confidence:.6g}")


def _script_data(value: Any) -> str:
    # Within a script element, only "<" can end the data.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _static(name: str) -> str:
    return resources.files(__package__).joinpath("static", name).read_text("utf-8")


def _policy_hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()

"""Writes JSON Lines."""

import json
from typing import Any


def json_line(value: Any) -> bytes:
    """`value` as one line of JSON in UTF-8, for any reader's idea of a line."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    # A lone surrogate has no UTF-8, and its backslash escape is also its JSON escape.
    return f"{text}\n".encode(errors="backslashreplace")

"""Reads a document as text: PDF, Word, HTML, e-mail with its attachments, and plain text.

Each format has a module that gives a `Document`. All lay text out in the same way: a line for each
line or paragraph, and a line for each row of a table, with a tab between its cells. None of them
opens anything that a document names.

To add a format, write such a module. Then in `formats.py` give it a `Kind`, its signature or its
suffixes, and a case in `parse`.
"""

from formcast.files.documents.document import Document
from formcast.files.documents.formats import (
    is_document,
    open_document,
    parse,
    read_bytes,
    read_document,
)

__all__ = ["Document", "is_document", "open_document", "parse", "read_bytes", "read_document"]

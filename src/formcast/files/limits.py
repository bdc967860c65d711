"""The limits on the files that are read. A document or a workbook past one is a `LimitError`."""

from typing import Final

MAX_DOCUMENT_BYTES: Final = 100 << 20
"""The file of one document."""

MAX_UNPACKED_BYTES: Final = 100 << 20
"""What the compressed parts of one document unpack to, its pictures aside."""

MAX_WORKBOOK_BYTES: Final = 4 << 30
"""What the parts of one workbook unpack to."""

MAX_PAGES: Final = 1000
"""Pages of one PDF."""

MAX_SCANNED_PAGES: Final = 20
"""Pages of one document that a model is given as images."""

MAX_CHARACTERS: Final = 5_000_000
"""The text of one document, with that of its attachments."""

MAX_ATTACHMENTS: Final = 100
"""Attachments of one e-mail, with those of the e-mails that are attached to it."""

MAX_ATTACHMENT_DEPTH: Final = 10
"""E-mails that are attached to e-mails."""

MAX_MARKUP_DEPTH: Final = 200
"""Elements within elements, in HTML or a Word document."""

MAX_FIELDS: Final = 1000
"""Keys in a job's outputs that get a column each. More are data, as in a map of words to counts."""

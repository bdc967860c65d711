"""The errors of reading and writing files."""

from formcast.errors import FormcastError


class FileError(FormcastError):
    """A file cannot be read or written."""


class RowError(FormcastError):
    """One row of a file cannot be used. The other rows may be sound."""

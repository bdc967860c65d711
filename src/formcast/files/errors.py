"""The errors of reading and writing files."""

from formcast.errors import FormcastError


class FileError(FormcastError):
    """A file cannot be read or written."""


class UnknownFormatError(FileError):
    """A file is no kind of document that can be read, such as a zip archive or a program."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} is not a PDF, a .docx, HTML, an .eml, an image or text: save it as one"
        )


class RowError(FormcastError):
    """One row of a file cannot be used. The other rows may be sound."""

"""Tells a document's format by its content and its name, and has it read."""

import os
import re
from pathlib import Path, PurePath
from typing import Literal

from formcast.errors import LimitError
from formcast.files.documents.document import Document
from formcast.files.documents.plain import decoded
from formcast.files.errors import FileError, UnknownFormatError
from formcast.files.input_file import open_input
from formcast.files.limits import MAX_DOCUMENT_BYTES
from formcast.files.office.package import OLE_MAGIC, ZIP_MAGIC

Kind = Literal["pdf", "word", "html", "mail", "image", "text"]

_SIGNATURES: dict[Kind, bytes] = {
    "pdf": rb"\s*(\xef\xbb\xbf)?%PDF-\d",
    "image": rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0",
    "html": rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html)[\s>]",
}
_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "pdf": (".pdf",),
    "word": (".docx", ".docm", ".dotx"),
    "html": (".html", ".htm", ".xhtml"),
    "mail": (".eml", ".mht", ".mhtml"),
}
_MAIL_HEADERS = re.compile(
    rb"(From .*\n)?([!-9;-~]+:.*\n([ \t].*\n)*)*?(?i:mime-version|message-id|received):"
)
"""Headers, among them one that a mail program adds and that a pasted e-mail lacks."""
_HEAD_BYTES = 4096


def read_document(path: str | os.PathLike[str], *, encoding: str | None = None) -> str:
    """The text of a PDF, a Word document (.docx), a web page, an e-mail (.eml) or a text file.

    A table's row is one line, with a tab between its cells. An e-mail's attachments follow its
    body. `encoding` is that of plain text or HTML, and is detected if it is not given.

    Raises `FileError` for a file that is damaged, has a password or is a scan with no text, and
    `LimitError` for one that is too large.
    """
    return open_document(Path(path), encoding).text_alone()


def open_document(path: Path, encoding: str | None = None) -> Document:
    return parse(str(path), read_bytes(path), encoding)


def read_bytes(path: Path) -> bytes:
    with open_input(path, max_bytes=MAX_DOCUMENT_BYTES) as file:
        if os.fstat(file.data.fileno()).st_size > MAX_DOCUMENT_BYTES:
            raise LimitError(f"{file.name} is over {MAX_DOCUMENT_BYTES >> 20} MB: split it")
        return file.data.read()


def is_document(path: Path) -> bool:
    """Whether the file is one document, and not rows. A plain text counts as rows, one a line."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _kind(path.name, file.read(_HEAD_BYTES)) != "text"


def parse(name: str, data: bytes, encoding: str | None = None) -> Document:
    """The document that `data` holds. Each reader is imported once it is needed."""
    if not data:
        raise FileError(f"{name} is empty")
    match _kind(name, data[:_HEAD_BYTES]):
        case "pdf":
            from formcast.files.documents.pdf import read_pdf

            return read_pdf(name, data)
        case "word":
            from formcast.files.documents.word import read_word

            return read_word(name, data)
        case "html":
            from formcast.files.documents.html import html_text

            return Document(name, html_text(name, data, encoding))
        case "mail":
            from formcast.files.documents.mail import read_mail

            return read_mail(name, data, parse)
        case "image":
            from formcast.files.documents.images import read_picture

            return read_picture(name, data)
    if data.startswith((ZIP_MAGIC, OLE_MAGIC, rb"{\rtf")):
        raise UnknownFormatError(name)
    return Document(name, decoded(name, data, encoding).removesuffix("\n"))


def _kind(name: str, head: bytes) -> Kind:
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    for kind, suffixes in _SUFFIXES.items():
        if suffix in suffixes:
            return kind
    if head.startswith(ZIP_MAGIC) and b"word/" in head and suffix != ".xlsx":
        return "word"
    return "mail" if _MAIL_HEADERS.match(head) else "text"

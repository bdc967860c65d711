"""The text of an e-mail: its main headers, its body, and then each attachment under its name."""

import io
import mimetypes
from collections.abc import Callable, Iterator
from dataclasses import replace
from email import message_from_bytes, policy
from email.errors import CloseBoundaryNotFoundDefect, MessageError, StartBoundaryNotFoundDefect
from email.message import Message
from typing import Any

from formcast.errors import LimitError
from formcast.files.documents.document import Document, check_length, table_row, tidied
from formcast.files.documents.html import html_text
from formcast.files.documents.plain import decoded
from formcast.files.errors import FileError, UnknownFormatError
from formcast.files.limits import MAX_ATTACHMENT_DEPTH, MAX_ATTACHMENTS
from formcast.files.office.package import DAMAGE
from formcast.files.office.xlsx import Workbook
from formcast.files.remarks import log

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_UNREAD_DOCUMENTS = (".doc", ".rtf", ".odt", ".xls", ".ods", ".msg", "winmail.dat")
"""Attachments that hold text which cannot be read here. Without it a mail may say nothing."""
_CUT_SHORT = (CloseBoundaryNotFoundDefect, StartBoundaryNotFoundDefect)


def read_mail(name: str, data: bytes, parse: Callable[[str, bytes], Document]) -> Document:
    """`parse` reads an attachment, given its name and its bytes."""
    try:
        return _joined(name, _Reader(name, parse).message(_parsed(data), 0))
    except RecursionError:
        raise LimitError(f"{name} has too many parts within parts: save them as files") from None
    except (AttributeError, LookupError, MessageError, ValueError) as error:
        # The standard library's parser of headers fails in these ways on some broken ones.
        raise FileError(f"{name} is a damaged e-mail ({error}): save it again") from None


class _Reader:
    def __init__(self, name: str, parse: Callable[[str, bytes], Document]) -> None:
        self._name, self._parse = name, parse
        self._attachments = 0

    def message(self, message: Any, depth: int) -> Iterator[Document]:
        """`depth` counts the e-mails that this one is within."""
        if depth > MAX_ATTACHMENT_DEPTH:
            raise LimitError(
                f"{self._name} has e-mails over {MAX_ATTACHMENT_DEPTH} deep within each other: "
                "save the innermost as a file"
            )
        headers = "\n".join(f"{key}: {message[key]}" for key in _HEADERS if message[key])
        # An address in raw UTF-8 comes from the parser with an escape for each byte.
        yield self._text(headers.encode(errors="surrogateescape").decode(errors="replace"))
        yield from self._part(message, depth)

    def _part(self, part: Any, depth: int) -> Iterator[Document]:
        kind = part.get_content_type()
        if kind in _ENCRYPTED:
            raise FileError(f"{self._name} is encrypted: save it decrypted from a mail program")
        if any(isinstance(it, _CUT_SHORT) for it in part.defects):
            raise FileError(f"{self._name} is a damaged e-mail, cut short: save it again")
        if part.get_content_maintype() == "multipart":
            for inner in _shown_parts(part):
                yield from self._part(inner, depth)
        elif kind in ("text/plain", "text/html") and not _is_attached(part):
            yield self._text(_body(self._name, part))
        elif not kind.endswith("-signature"):
            yield from self._attachment(part, depth)

    def _attachment(self, part: Any, depth: int) -> Iterator[Document]:
        self._attachments += 1
        if self._attachments > MAX_ATTACHMENTS:
            raise LimitError(
                f"{self._name} has over {MAX_ATTACHMENTS} attachments: save them as files"
            )
        kind = part.get_content_type()
        title = part.get_filename() or f"unnamed{mimetypes.guess_extension(kind) or ''}"
        name = f"{self._name}, attachment {title}"
        yield self._text(f"Attachment: {title}")
        if part.is_multipart():
            for inner in part.get_payload():
                yield from self.message(inner, depth + 1)
        elif not (data := part.get_payload(decode=True)):
            return
        elif title.lower().endswith(".eml"):
            yield from self.message(_parsed(data), depth + 1)
        elif part.get_content_maintype() == "text" and part.get_content_charset():
            yield self._text(_body(name, part))
        elif title.lower().endswith((".xlsx", ".xlsm")):
            yield self._text(_workbook_text(name, data))
        else:
            try:
                document = self._parse(name, data)
            except UnknownFormatError:
                if title.lower().endswith(_UNREAD_DOCUMENTS):
                    raise
                log.warning(f"{name} is left out, since it is not a document")
                return
            # A photograph beside a message does not make the message unreadable, as a scan does.
            is_photograph = part.get_content_maintype() == "image" and kind != "image/tiff"
            yield replace(document, needs_vision=False) if is_photograph else document

    def _text(self, text: str) -> Document:
        return Document(self._name, tidied(text))


def _parsed(data: bytes) -> Message:
    return message_from_bytes(data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=policy.default)


def _shown_parts(multipart: Any) -> list[Any]:
    """One of several versions of a body, and none of the logos and styles that a body uses."""
    parts = list(multipart.iter_parts())
    match multipart.get_content_subtype():
        case "alternative":
            # HTML keeps a table's cells apart, and the plain version is often only a notice.
            rich = [it for it in parts if it.get_content_type() == "text/html" or it.is_multipart()]
            bodies = [it for it in parts if it.get_content_type() == "text/plain"]
            files = [it for it in parts if _is_attached(it) and it not in rich + bodies]
            return (rich[-1:] or bodies[:1] or parts[:1]) + files
        case "related":
            return parts[:1] + [
                it
                for it in parts[1:]
                if it.is_attachment() or it.get_content_type() == "application/pdf"
            ]
    return parts


def _is_attached(part: Any) -> bool:
    return bool(part.is_attachment() or part.get_filename())


def _body(name: str, part: Any) -> str:
    data, charset = part.get_payload(decode=True) or b"", part.get_content_charset()
    if part.get_content_subtype() == "html":
        return html_text(name, data, declared=charset)
    return decoded(name, data, declared=charset)


def _workbook_text(name: str, data: bytes) -> str:
    """Each visible sheet's title, and then its rows."""
    lines, length = [], 0
    try:
        book = Workbook(name, io.BytesIO(data))
        for sheet in (sheet for sheet in book.sheets if sheet.is_visible):
            lines += ["", sheet.title]
            for row in book.rows(sheet):
                if not row.is_hidden and (line := table_row(row.texts)):
                    check_length(name, length := length + len(line))
                    lines.append(line)
    except DAMAGE as error:
        raise FileError(f"{name} is damaged or has a password ({error}): save it again") from None
    return "\n".join(lines)


def _joined(name: str, parts: Iterator[Document]) -> Document:
    scans: list[Callable[[], bytes]] = []
    texts, needs_vision, length = [], False, 0
    for part in parts:
        check_length(name, length := length + len(part.text))
        texts.append(part.text)
        scans += part.scans
        needs_vision |= part.needs_vision
    return Document(name, "\n\n".join(filter(None, texts)), tuple(scans), needs_vision)

import io
from email.message import EmailMessage

import openpyxl
import pytest

from formcast import FileError, LimitError
from formcast.files.documents import parse
from tests.files.documents.writers import pdf, picture, scanned_page

HEAD = "From: Zoë Lind <zoe@example.com>\nSubject: Счёт за май\n\n"


def mail(*attachments, body="See the bill.", **encoding):
    message = EmailMessage()
    message["From"], message["Subject"] = "Zoë Lind <zoe@example.com>", "Счёт за май"
    message.set_content(body, **encoding)
    for name, kind, data in attachments:
        message.add_attachment(data, *kind.split("/"), filename=name)
    return message


@pytest.mark.parametrize("name", ["a.eml", "1714.mail"])
@pytest.mark.parametrize(
    ("charset", "cte", "body"),
    [("utf-8", "8bit", "Größe"), ("koi8-r", "base64", "Да"), ("iso-2022-jp", "7bit", "請求書")],
)
def test_a_mail_is_its_main_headers_and_its_body(read, name, charset, cte, body):
    assert read(name, bytes(mail(body=body, charset=charset, cte=cte))) == HEAD + body


def test_one_version_of_the_body_is_read_without_its_logo(read, remarks):
    message = mail(body="Open this in a browser")
    message.add_alternative("<table><tr><td>Total<td>9.00</table>", subtype="html")
    message.get_payload()[1].add_related(
        picture(), "image", "png", cid="<logo>", disposition="inline"
    )
    assert (read("a.eml", bytes(message)), remarks()) == (HEAD + "Total\t9.00", "")


def test_attachments_follow_under_their_names(read, remarks):
    message = mail(
        ("bill.pdf", "application/octet-stream", pdf("Total 9.00")),
        ("old.zip", "application/zip", b"PK\x03\x04rest"),
        ("cup.png", "image/png", picture()),
    )
    message.add_attachment(mail(("note.txt", "text/plain", b"Paid")), filename="reply.eml")
    assert read("a.eml", bytes(message)) == (
        f"{HEAD}See the bill.\n\nAttachment: bill.pdf\n\nTotal 9.00\n\nAttachment: old.zip\n\n"
        f"Attachment: cup.png\n\nAttachment: reply.eml\n\n{HEAD}See the bill.\n\n"
        "Attachment: note.txt\n\nPaid"
    )
    assert "attachment old.zip is left out" in remarks()
    assert parse("a.eml", bytes(message)).images() == (picture(),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pdf("Secret", encrypt="word"), r"a\.eml, attachment bill\.pdf is locked"),
        (pdf(scanned_page), "scan with no text"),
    ],
    ids=["locked", "scan"],
)
def test_an_attachment_that_cannot_be_read_fails_the_mail(read, content, message):
    with pytest.raises(FileError, match=message):
        read("a.eml", bytes(mail(("bill.pdf", "application/pdf", content))))


def test_a_mail_that_is_cut_short_or_encrypted_says_so(read):
    with pytest.raises(FileError, match="cut short"):
        read("a.eml", bytes(mail(("a.txt", "text/plain", b"words " * 99)))[:-200])
    with pytest.raises(FileError, match="is encrypted"):
        read("a.eml", "Content-Type: application/pkcs7-mime\n\nAAAA")


def test_a_mail_past_a_limit_is_refused(read):
    with pytest.raises(LimitError, match="over 100 attachments"):
        read("a.eml", bytes(mail(*[("a.txt", "text/plain", b"a")] * 101)))
    for depth in 12, 3000:
        with pytest.raises(LimitError, match="within"):
            read("a.eml", "Content-Type: message/rfc822\n\n" * depth + "Subject: a\n\nb")


def test_an_attached_workbook_is_read(read):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Bolts", 12.5])
    book.save(file)
    text = read("a.eml", bytes(mail(("order.xlsx", "application/octet-stream", file.getvalue()))))
    assert text.endswith("Attachment: order.xlsx\n\nSheet\nBolts\t12.5")


@pytest.mark.parametrize(
    "attachment",
    [
        ("order.rtf", "application/rtf", rb"{\rtf1 Bolts}"),
        ("fax.tif", "image/tiff", picture("TIFF")),
    ],
    ids=["rtf", "fax"],
)
def test_an_attached_document_is_never_left_out(read, attachment):
    with pytest.raises(FileError, match=r"order\.rtf is not a PDF|scan with no text"):
        read("a.eml", bytes(mail(attachment)))

import gzip
import random

import pytest

from formcast import FileError, FormcastError, LimitError, read_document
from formcast.files.documents import parse
from tests.files.documents.samples import DATA
from tests.files.documents.writers import pdf, picture


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_is_its_text(read, encoding):
    text = "From: Zoë\nSubject: the café\n\n  Größe\t12"
    assert read("a.txt", f"{text}\n".replace("\n", "\r\n").encode(encoding)) == text


def test_the_content_decides_where_the_name_misleads(read):
    assert read("a.txt", pdf("Hello")) == read("a.gz", gzip.compress(pdf("Hello"))) == "Hello"
    assert read("a.doc", "<html><p>Hello") == "Hello"
    assert "Crane cables" in read("a", (DATA / "libreoffice.docx").read_bytes())


@pytest.mark.parametrize(
    "content",
    [b"PK\x03\x04rest", rb"{\rtf1 Hello}", random.Random(0).randbytes(999)],
    ids=["zip", "rtf", "noise"],
)
def test_another_kind_of_file_is_refused(read, content):
    with pytest.raises(FileError, match=r"is not a PDF, a \.docx, HTML"):
        read("a.bin", content)


def test_an_image_is_a_scan_and_a_tiff_has_pages(read):
    with pytest.raises(FileError, match="scan with no text"):
        read("a.jpg", picture("JPEG"))
    assert len(parse("a.tif", picture("TIFF", frames=3)).images()) == 3


def test_a_file_past_a_limit_is_refused(read, tmp_path):
    with (tmp_path / "a.pdf").open("wb") as file:
        file.truncate(101 << 20)
    with pytest.raises(LimitError, match="over 100 MB"):
        read_document(tmp_path / "a.pdf")
    with pytest.raises(LimitError, match="over 5,000,000 characters"):
        read("a.txt", "word\n" * 1_000_002)


@pytest.mark.parametrize("name", ["chromium.pdf", "libreoffice.docx"])
def test_damage_anywhere_gives_a_text_or_an_error_of_ours(name):
    chance, whole, errors = random.Random(0), (DATA / name).read_bytes(), 0
    for _ in range(12):
        at = chance.randrange(len(whole))
        try:
            assert parse(name, whole[:at] + chance.randbytes(40) + whole[at + 99 :]).text
        except FormcastError:
            errors += 1
    assert errors or name.endswith(".pdf")

import io
import zipfile

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from formcast import FileError, LimitError
from formcast.files.documents import parse
from tests.files.documents import samples
from tests.files.documents.writers import picture


def saved(document):
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def with_body(xml):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:customXml {nsdecls('w')}>{xml}</w:customXml>"))
    return saved(document)


def run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t xml:space='preserve'>{text}</w:t></w:r>"


@pytest.mark.parametrize("writer", ["python-docx", "libreoffice"])
def test_a_report_has_its_header_paragraphs_table_list_and_footer(read, writer):
    own = (samples.DATA / "libreoffice.docx").read_bytes()
    text = read("a.docx", own if writer == "libreoffice" else saved(samples.word_document()))
    assert list(filter(None, text.split("\n"))) == [
        "Port of Eastwick\t\tConfidential",
        samples.TITLE,
        *samples.PROSE,
        *("\t".join(row).rstrip() for row in samples.TABLE),
        "1. Order the cables",
        "2. Pay the dredger",
        *(line for lines in samples.SCRIPTS.values() for line in lines),
        "Quay Street 4",
    ]


def test_the_text_is_that_with_all_changes_accepted(read):
    xml = (
        f"<w:p>{run('Pay ')}<w:del><w:r><w:delText>90</w:delText><w:tab/></w:r></w:del>"
        f"<w:ins>{run('75')}</w:ins>{run(' unseen', '<w:vanish/>')}"
        "<w:r><w:instrText>MERGEFIELD name</w:instrText></w:r>"
        f"<w:sdt><w:sdtContent><w:hyperlink>{run(' to Bo')}</w:hyperlink></w:sdtContent></w:sdt>"
        "</w:p>"
    )
    assert read("a.docx", with_body(xml)) == "Pay 75 to Bo"


def test_a_merged_cell_is_read_once_and_moves_no_other(read):
    document = docx.Document()
    table = document.add_table(2, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Total"
    table.cell(0, 2).text = "9.00"
    table.cell(1, 1).text = "two\nlines"
    assert read("a.docx", saved(document)) == "Total\t\t9.00\n\ttwo lines"


def test_a_pasted_scan_is_a_scan(read):
    document = docx.Document()
    document.add_picture(io.BytesIO(picture()))
    with pytest.raises(FileError, match="scan with no text"):
        read("a.docx", saved(document))
    assert parse("a.docx", saved(document)).images() == (picture(),)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\xd0\xcf\x11\xe0rest", "has a password"), (with_body("")[:900], "damaged Word file")],
    ids=["locked", "cut"],
)
def test_a_file_that_cannot_be_read_says_why(read, content, message):
    with pytest.raises(FileError, match=message):
        read("a.docx", content)


def test_a_file_past_a_limit_is_refused(read):
    with pytest.raises(LimitError, match="nested over 200"):
        read("a.docx", with_body("<w:sdt>" * 220 + "</w:sdt>" * 220))
    file = io.BytesIO(with_body(""))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/more.xml", bytes(101 << 20))
    with pytest.raises(LimitError, match="unpacks to over 100 MB"):
        read("a.docx", file.getvalue())


def test_numbers_that_are_shown_apart_do_not_run_together(read):
    document = docx.Document()
    paragraph = document.add_paragraph()
    for digits in "1", "00":
        paragraph.add_run(digits).font.strike = True
    paragraph.add_run("80")
    paragraph.add_run("1").font.superscript = True
    assert read("a.docx", saved(document)) == "~~100~~80¹"


def test_a_title_above_a_pasted_scan_does_not_stand_for_it(read):
    def titled(width):
        document = docx.Document()
        document.add_paragraph("Invoice for May")
        document.add_picture(io.BytesIO(picture()), docx.shared.Cm(width))
        return saved(document)

    assert read("a.docx", titled(3)) == "Invoice for May"
    with pytest.raises(FileError, match="scan with no text"):
        read("a.docx", titled(16))

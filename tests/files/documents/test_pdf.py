import io
import textwrap
import zlib
from concurrent.futures import ThreadPoolExecutor

import PIL.Image
import PIL.ImageDraw
import pytest
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import cidfonts, pdfmetrics, ttfonts
from reportlab.platypus import BalancedColumns, Paragraph, SimpleDocTemplate, Table

from formcast import FileError, LimitError, read_document
from formcast.files.documents import parse
from tests.files.documents import samples
from tests.files.documents.samples import DATA, PROSE, TABLE
from tests.files.documents.writers import pdf, scanned_page

ROWS = "\n".join("\t".join(row).rstrip() for row in TABLE)
BODY = getSampleStyleSheet()["BodyText"]


def flowed(*parts):
    file = io.BytesIO()
    SimpleDocTemplate(file).build(list(parts))
    return file.getvalue()


def unwrapped(text):
    return text.replace("\n\n", "\n").replace("\n", " ")


def write(canvas, x, y, lines, step=14):
    for place, line in enumerate(lines):
        canvas.drawString(x, y - step * place, line)


@pytest.mark.parametrize("writer", ["chromium", "libreoffice"])
def test_a_report_keeps_its_columns_its_table_and_its_scripts(writer):
    text = read_document(DATA / f"{writer}.pdf")
    assert " ".join([samples.TITLE, *PROSE, "Date"]) in unwrapped(text)
    assert ROWS in text
    lines = text.split("\n")
    assert [it for script in samples.SCRIPTS.values() for it in script if it not in lines] == []


def test_a_right_to_left_table_is_read_from_the_right():
    assert read_document(DATA / "chromium.pdf").endswith(
        "\n".join(map("\t".join, samples.HEBREW_TABLE))
    )


@pytest.mark.parametrize("level", ["TOP", "MIDDLE", "BOTTOM"])
@pytest.mark.parametrize("wrapped_first", [False, True])
def test_a_borderless_tables_row_is_one_line_though_a_cell_wraps(read, level, wrapped_first):
    order = [1, 0, 2, 3] if wrapped_first else [0, 1, 2, 3]
    cells = [[Paragraph(row[at], BODY) if at == 1 else row[at] for at in order] for row in TABLE]
    style = [("ALIGN", (2, 0), (-1, -1), "RIGHT"), ("VALIGN", (0, 0), (-1, -1), level)]
    text = read("a.pdf", flowed(Table(cells, [[50, 130, 70, 70][at] for at in order], style=style)))
    assert text == "\n".join("\t".join(row[at] for at in order).rstrip() for row in TABLE)


def test_a_heading_or_a_note_between_tight_rows_joins_no_row(read):
    lines = ["Parts", "Bolts\t2\t3.00", "in steel", "Nuts\t4\t1.00", "Work", "Fitting\t1\t9.00"]

    def page(canvas):
        for place, line in enumerate(lines):
            for x, cell in zip((72, 250, 320), line.split("\t"), strict=False):
                canvas.drawString(x, 700 - 14 * place, cell)

    assert read("a.pdf", pdf(page)) == "\n".join(lines)


def test_a_table_that_is_drawn_column_by_column_is_read_row_by_row(read):
    rows = [[f"Part {n} of the harbour's north crane", f"{n}", f"{n * 37}.50"] for n in range(12)]

    def page(canvas):
        for x, column in zip((72, 330, 400), zip(*rows, strict=True), strict=True):
            write(canvas, x, 700, column)

    assert read("a.pdf", pdf(page)) == "\n".join(map("\t".join, rows))


def test_two_addresses_side_by_side_keep_their_lines(read):
    def page(canvas):
        write(canvas, 72, 700, ["Acme Ltd", "4 Quay Street", "Eastwick"])
        write(canvas, 350, 700, ["Bo Lind", "9 Mill Lane"])

    assert read("a.pdf", pdf(page)) == "Acme Ltd\tBo Lind\n4 Quay Street\t9 Mill Lane\nEastwick"


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("alignment", [0, 4], ids=["ragged", "justified"])
def test_prose_is_read_column_by_column_between_a_title_and_a_table(read, count, alignment):
    style = BODY.clone("column", alignment=alignment)
    columns = BalancedColumns([Paragraph(text, style) for text in PROSE], nCols=count)
    text = read("a.pdf", flowed(Paragraph(samples.TITLE, BODY), columns, Table(TABLE)))
    assert unwrapped(text) == unwrapped(" ".join([samples.TITLE, *PROSE, ROWS]))


def test_columns_that_are_drawn_a_line_of_each_in_turn_are_read_apart(read):
    lines = textwrap.wrap(" ".join(PROSE), 40)
    half = (len(lines) + 1) // 2

    def page(canvas):
        canvas.drawString(500, 40, "Page 1")
        for place in range(half):
            write(canvas, 60, 700 - 14 * place, lines[place : place + 1])
            write(canvas, 320, 700 - 14 * place, lines[half + place : half + place + 1])

    assert read("a.pdf", pdf(page)) == "\n".join(lines) + "\n\nPage 1"


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("is_page_turned", [False, True])
def test_turned_text_reads_as_upright_text_does(read, degrees, is_page_turned):
    def page(canvas):
        canvas.setPageRotation(degrees if is_page_turned else 0)
        canvas.translate(300, 300)
        canvas.rotate(degrees)
        for y, (name, amount) in (0, ("Crane cables", "7.25")), (-14, ("Mooring fees", "1,250.00")):
            canvas.drawString(0, y, name)
            canvas.drawRightString(200, y, amount)

    assert read("a.pdf", pdf(page)) == "Crane cables\t7.25\nMooring fees\t1,250.00"


def test_a_watermark_stays_out_of_the_lines_and_text_off_the_page_is_dropped(read):
    def page(canvas):
        write(canvas, 200, 420, ["Total due", "by Friday"])
        canvas.drawString(-300, 420, "cropped")
        canvas.translate(180, 380)
        canvas.rotate(45)
        canvas.setFontSize(50)
        canvas.drawString(0, 0, "DRAFT COPY")

    assert read("a.pdf", pdf(page)) == "Total due\nby Friday\n\nDRAFT COPY"


def test_a_page_that_draws_no_spaces_has_its_words_accents_and_hyphens(read):
    def page(canvas):
        canvas.setFont("Times-Italic", 10)
        canvas.addLiteral(
            r"BT 72 700 Td [(half)-250(of)-250(the)-250(caf)(\264)389(e)-250(manu-)] TJ "
            r"0 -12 Td [(facturing)-1200(12.50)] TJ ET"
        )

    assert read("a.pdf", pdf(page)) == "half of the café manu-\nfacturing\t12.50"


def test_a_footnotes_number_does_not_join_an_amount(read):
    assert (
        read("a.pdf", flowed(Paragraph("Pay 12.50<super>1</super> now", BODY))) == "Pay 12.50¹ now"
    )


JAPANESE = ["請求書は月曜日に", "届きました"]


def vertical(font):
    def page(canvas):
        pdfmetrics.registerFont(font)
        canvas.setFont(font.fontName, 12)
        for place, line in enumerate(JAPANESE):
            write(canvas, 400 - 20 * place, 700, line, step=12)

    return pdf(page)


def test_vertical_japanese_is_read_downwards_from_the_right(read):
    # This embedded font draws each character as an M, so the machine needs no Japanese font.
    font = ttfonts.TTFont("Squares", "Vera.ttf")
    for code in map(ord, "".join(JAPANESE)):
        font.face.charToGlyph[code] = font.face.charToGlyph[ord("M")]
        font.face.charWidths[code] = 1000
    assert read("a.pdf", vertical(font)) == "\n".join(JAPANESE)


def test_text_in_a_font_that_is_not_embedded_is_read_or_refused_and_never_dropped(read):
    try:
        outcome = read("a.pdf", vertical(cidfonts.UnicodeCIDFont("HeiseiMin-W3")))
    except FileError as error:
        outcome = str(error)
    assert outcome == "\n".join(JAPANESE) or "install one, such as Noto" in outcome
    assert read("a.pdf", pdf(lambda canvas: write(canvas, 72, 700, [" ", "Total"]))) == "Total"


def test_what_was_typed_into_a_form_is_read(read):
    def page(canvas):
        canvas.drawString(72, 700, "Name")
        canvas.acroForm.textfield(value="Ana Okafor", x=150, y=695, height=18)

    assert read("a.pdf", pdf(page)) == "Name\tAna Okafor"


def stamped_scan(canvas):
    scanned_page(canvas)
    canvas.drawString(400, 20, "Scanned on 3 May")


@pytest.mark.parametrize("pages", [[scanned_page], [stamped_scan], ["Please see", scanned_page]])
def test_a_scan_has_no_text_but_gives_its_pages_as_images(read, pages):
    with pytest.raises(FileError, match=r"a\.pdf holds a scan with no text"):
        read("a.pdf", pdf(*pages))
    [image] = parse("a.pdf", pdf(*pages)).images()
    assert PIL.Image.open(io.BytesIO(image)).getpixel((200, 200)) == (255, 0, 0)


def paper(words):
    """A scanned page, greyish and with a speck of dust."""
    image = PIL.Image.new("L", (600, 840), 235)
    image.putpixel((50, 50), 0)
    PIL.ImageDraw.Draw(image).text((100, 100), words, fill=120, font_size=12)
    return lambda canvas: canvas.drawImage(ImageReader(image), 0, 0, 595, 842)


def signed_scan(canvas):
    paper("Total 9.00")(canvas)
    canvas.drawString(20, 825, "Signed online, envelope 3F2A6C1E-77B0-4D55-9A31-0C8E5B7D2F46")


@pytest.mark.parametrize("scan", [paper("Total 9.00"), signed_scan])
def test_one_scan_among_pages_of_text_is_never_lost(read, scan):
    with pytest.raises(FileError, match="holds a scan with no text"):
        read("a.pdf", pdf("One", "Two", scan, "Four"))


def test_a_blank_page_or_a_picture_beside_text_loses_nothing(read):
    caption = "The north wing as it was found on the morning after the storm"

    def photograph(canvas):
        scanned_page(canvas)
        canvas.drawString(72, 700, caption)

    def logo(canvas):
        canvas.drawImage(ImageReader(PIL.Image.new("RGB", (9, 9), "red")), 72, 760, 120, 40)

    pages = "One", paper(""), lambda _: None, photograph, logo
    assert read("a.pdf", pdf(*pages)) == f"One\n\n{caption}"


def test_a_forms_boxes_say_which_is_ticked(read):
    def page(canvas):
        for left, label in (72, "Paid"), (200, "Open"):
            canvas.acroForm.checkbox(name=label, checked=label == "Open", x=left, y=698, size=12)
            canvas.drawString(left + 16, 700, label)
            canvas.acroForm.radio(
                name="by", value=label, selected=label == "Paid", x=left, y=678, size=12
            )
            canvas.drawString(left + 16, 680, label)

    assert read("a.pdf", pdf(page)) == "[ ] Paid\t[x] Open\n[x] Paid\t[ ] Open"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pdf("Secret", encrypt="word"), "locked with a password"),
        (pdf("Hello")[:500], "is damaged"),
        (b"Not found", "is not a PDF"),
        (b"", "is empty"),
    ],
    ids=["locked", "cut", "text", "empty"],
)
def test_a_pdf_that_cannot_be_read_says_why(read, content, message):
    with pytest.raises(FileError, match=message):
        read("a.pdf", content)


def test_a_pdf_past_a_limit_is_refused(read):
    with pytest.raises(LimitError, match="over 1,000 pages"):
        read("a.pdf", pdf(*["x"] * 1001, pageCompression=0))
    with pytest.raises(LimitError, match="over 20 scanned pages"):
        parse("a.pdf", pdf(*[scanned_page] * 21)).images()
    packed = zlib.compress(bytes(101 << 20), 1)
    with pytest.raises(LimitError, match="unpacks to over 100 MB"):
        read("a.pdf", b"%PDF-1.4\n1 0 obj <</Filter /FlateDecode>>\nstream\n" + packed)


def test_threads_may_read_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(read_document, [DATA / "libreoffice.pdf"] * 8))) == 1

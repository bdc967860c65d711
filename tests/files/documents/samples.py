"""What the sample documents say, and the program that has Chromium and LibreOffice write them.

    python -m tests.files.documents.samples

It needs both on the path, with the fonts DejaVu and WenQuanYi. The tests read only what it wrote.
"""

import subprocess
import tempfile
from pathlib import Path

DATA = Path(__file__).parent / "data"

TITLE = "Harbour office: report for the first quarter"
PROSE = [
    "The office staff filed fifty affidavits in January, and the first of them concerned a barge "
    "that had drifted from its mooring during the floods. Nobody was hurt, though the insurer "
    "asked for a full account of the ropes, the weather and the state of the quay.",
    "In February the dredger cleared the inner channel to a depth of six metres. Larger vessels "
    "can now reach the grain terminal at any state of the tide, which saves each of them about "
    "half a day of waiting outside the breakwater.",
    "March brought the yearly inspection of the cranes. Two of them need new cables before the "
    "summer, and the board has agreed to pay for both out of the reserve that it set aside.",
]
TABLE = [
    ["Date", "Item", "Paid in", "Paid out"],
    ["3 Jan", "Mooring fees", "1,250.00", ""],
    ["9 Feb", "Dredging of the inner channel and removal of two sunken rafts", "", "18,400.50"],
    ["21 Mar", "Crane cables", "", "7.25"],
    ["30 Mar", "Refund", "96.00", "4.00"],
]
SCRIPTS = {
    "he": ["החשבונית מספר 2041 שולמה (במזומן) ביום שני.", "הלקוח Acme Ltd שילם 1,250.00 שקלים"],
    "ar": ["السلام عليكم، وصلت الفاتورة رقم 315 إلى المكتب", "لا يوجد أي مبلغ مستحق الآن"],
    "zh": ["港口办公室于三月收到了第二批货物，共计125箱。"],
    "ja": ["請求書は月曜日に届きました。"],
    "ko": ["청구서가 월요일에 도착했습니다."],
    "ru": ["Счёт № 17 оплачен полностью."],
}
RIGHT_TO_LEFT = ("he", "ar")
HEBREW_TABLE = [["פריט", "כמות", "מחיר"], ["חבל ארוך", "3", "45.90"]]


def page():
    def rows(table):
        return "".join("<tr><td>" + "<td>".join(row) for row in table)

    lines = "".join(
        f"<p lang={code} dir={'rtl' if code in RIGHT_TO_LEFT else 'ltr'}>{line}"
        for code, lines in SCRIPTS.items()
        for line in lines
    )
    return f"""<!doctype html><meta charset=utf-8>
        <style>
          body {{ font: 11pt "DejaVu Serif", "DejaVu Sans", "WenQuanYi Micro Hei" }}
          h1 {{ font-size: 16pt; letter-spacing: 0.2em }}
          table {{ width: 75% }} td {{ padding: 2px 6px }}
          td:nth-child(n + 3) {{ text-align: right; white-space: nowrap }}
          td:first-child {{ white-space: nowrap }}
        </style>
        <h1>{TITLE}</h1>
        <div style="columns: 2; text-align: justify"><p>{"<p>".join(PROSE)}</div>
        <table>{rows(TABLE)}</table>
        <div style="break-before: page">{lines}</div>
        <table dir=rtl style="break-before: page">{rows(HEBREW_TABLE)}</table>"""


def word_document():
    import docx
    from docx.enum.section import WD_SECTION
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    def add_table(rows):
        table = document.add_table(0, len(rows[0]))
        for row in rows:
            for place, (cell, text) in enumerate(zip(table.add_row().cells, row, strict=True)):
                cell.text = text
                cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.RIGHT if place > 1 else None
        return table

    def add_section(columns):
        section = document.add_section(WD_SECTION.CONTINUOUS)
        section._sectPr.find(qn("w:cols")).set(qn("w:num"), str(columns))

    document = docx.Document()
    document.styles["Normal"].font.name = "DejaVu Serif"
    document.sections[0].header.paragraphs[0].text = "Port of Eastwick\t\tConfidential"
    document.sections[0].footer.paragraphs[0].text = "Quay Street 4"
    document.add_paragraph(TITLE)
    add_section(2)
    for text in PROSE:
        document.add_paragraph(text).alignment = WD_ALIGN_PARAGRAPH.JUSTIFY
    add_section(1)
    add_table(TABLE)
    for text in "Order the cables", "Pay the dredger":
        document.add_paragraph(text, "List Number")
    document.add_page_break()
    for code, lines in SCRIPTS.items():
        for line in lines:
            paragraph = document.add_paragraph(line)
            if code in RIGHT_TO_LEFT:
                paragraph._p.get_or_add_pPr().append(OxmlElement("w:bidi"))
    return document


def main():
    def run(*command):
        subprocess.run(command, check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "page.html").write_text(page(), "utf-8")
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        printing = ["--headless", "--no-sandbox", "--no-pdf-header-footer", *offline]
        run("chromium", *printing, f"--print-to-pdf={DATA / 'chromium.pdf'}", folder / "page.html")
        word_document().save(source := folder / "libreoffice.docx")
        for kind in "pdf", "docx:MS Word 2007 XML":
            run("soffice", "--headless", "--convert-to", kind, "--outdir", DATA, source)


if __name__ == "__main__":
    main()

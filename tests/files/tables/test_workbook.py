import datetime
import io
import re
import zipfile

import openpyxl
import pytest
import xlsxwriter

from formcast.files.errors import FileError

TABLE = [["id", "text"], [1, "a"], [2, "b"]]
ROWS = [{"id": "1", "text": "a"}, {"id": "2", "text": "b"}]


def saved(hidden=(), **sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("date_1904", [False, True])
def test_cells_are_read_as_the_sheet_shows_them(load, date_1904):
    day = datetime.datetime(2024, 3, 1, 14, 5)
    cells = [
        (1234, "00000", "01234"),
        ("007", None, "007"),
        (3.0, None, "3"),
        (0.256, "0.0%", "25.6%"),
        (-1234.5, 44, "$(1,234.50)"),
        (day, "dd/mm/yyyy", "01/03/2024"),
        (day, 14, "2024-03-01"),
        (day.time(), 18, "2:05 PM"),
        (datetime.timedelta(hours=27), 46, "27:00:00"),
        (day, 31, "2024-03-01"),
        (day, 32, "14:05"),
        (day, '[$-411]ggge"年"m"月"d"日"(aaa)', "2024年3月1日(Fri)"),
        ("Due_x0020_Date\x01", None, "Due_x0020_Date\x01"),
        (True, None, "TRUE"),
        (" two\r\nlines ", None, "two\nlines"),
    ]
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"date_1904": date_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "text")
        for number, (value, code, _) in enumerate(cells, 1):
            sheet.write(number, 0, value, book.add_format({"num_format": code or 0}))
        sheet.write_formula(len(cells) + 1, 0, "=1+1", None, 2)
    wanted = [text for *_, text in cells] + ["2"]
    assert [row["text"] for row in load("a.xlsx", file.getvalue())] == wanted


def test_a_title_a_margin_and_empty_rows_are_skipped_and_a_side_note_is_kept(load, remarks):
    rows = [["Text"], [], [None, "id", "text"], [None, 1, "a"], [], [None, 2, "b", None, "note"]]
    assert load("a.xlsx", saved(Data=rows)) == [ROWS[0], ROWS[1] | {"column (5)": "note"}]
    assert "line 3 is the header" in remarks()
    assert load("a.xlsx", saved(Data=[["text", "x", "y"], *TABLE]), header_row=2) == ROWS


def test_the_first_visible_sheet_that_fits_is_read_unless_one_is_named(load, remarks):
    other = [["text"], ["z"]]
    content = saved(["Old"], Notes=[["Read me"]], Old=other, May=TABLE, June=other)
    assert load("a.xlsx", content) == ROWS
    assert "'June' have the columns too: choose with --sheet" in remarks()
    for sheet in "june", "Old":
        assert load("a.xlsx", content, sheet=sheet) == [{"text": "z"}]
    with pytest.raises(FileError, match="no sheet 'July': give --sheet one of 'Notes', 'Old'"):
        load("a.xlsx", content, sheet="July")
    with pytest.raises(FileError, match=r"'Notes'\) has no column 'text'. Line 1 has 'Read me'"):
        load("a.xlsx", content, sheet="Notes")
    with pytest.raises(FileError, match="leave out --sheet"):
        load("a.csv", "text\na\n", sheet="May")


@pytest.mark.parametrize("writer", ["openpyxl", "xlsxwriter"])
def test_a_formula_that_was_never_computed_fails_a_row_that_needs_it(load, writer):
    rows, file = [["id", "text"], ["=1+1", "a"], [2, "=B2&B2"]], io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    usable, failed = load("a.xlsx", saved(Data=rows) if writer == "openpyxl" else file.getvalue())
    assert usable == {"id": "=1+1", "text": "a"}
    assert failed.startswith("the formula in B3 was never computed")


def test_hidden_cells_are_left_out_but_for_a_column_that_is_named(load, remarks):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in ["id", "pay", "tax", "text"], [1, 900, 90, "a"], [9, 9, 9, "x"], [2, 800, 80, "b"]:
        book.active.append(row)
    book.active.column_dimensions.group("B", "C", hidden=True)
    book.active.row_dimensions[3].hidden = True
    book.save(file)
    assert load("a.xlsx", file.getvalue()) == ROWS
    said = remarks()
    assert ("hidden columns 'pay', 'tax'" in said, said.count("1 hidden row")) == (True, 1)
    assert load("a.xlsx", file.getvalue(), "{tax}")[1] == ROWS[1] | {"tax": "80"}


@pytest.mark.parametrize(
    "changes",
    [
        {
            b"schemas.openxmlformats.org/%b/2006" % name: b"purl.oclc.org/ooxml/%b" % name
            for name in (b"spreadsheetml", b"officeDocument")
        },
        {b"</fills>": b"<fill/></fills>", b'<family val="2"': b'<family val="99"'},
        {b'<c r="B2"': b'<c s="77" r="B2"', b' r="A3"': b"", b'<row r="3"': b"<row"},
    ],
    ids=["strict", "odd styles", "odd cells"],
)
def test_a_workbook_from_another_program_gives_the_same_rows(load, changes):
    content = saved(Data=TABLE)
    for old, new in changes.items():
        before, content = content, edited(content, lambda xml, o=old, n=new: xml.replace(o, n), "")
        assert content != before
    assert load("a.xlsx", content) == ROWS


def edited(content, change, part="sheet1"):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if part in name else old.read(name))
    return file.getvalue()


def test_a_wrong_stored_size_loses_no_row_and_a_damaged_sheet_is_refused(load):
    content = saved(Data=TABLE)
    assert load("a.xlsx", edited(content, lambda xml: re.sub(b"A1:B3", b"A1:A2", xml))) == ROWS
    with pytest.raises(FileError, match="cannot be read as a workbook"):
        load("a.xlsx", edited(content, lambda xml: xml[: xml.index(b'<row r="3"')]))

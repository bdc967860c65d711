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


def test_a_formula_that_was_never_computed_is_not_taken_for_an_empty_cell(load, remarks):
    rows = load("a.xlsx", saved(Data=[*TABLE, [3, "=B2&B3"], [4, "=1+1"]]))
    assert [row["text"] for row in rows] == ["a", "b", "=B2&B3", "=1+1"]
    assert "B4 has no saved result" in remarks()


def edited(content, change):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "sheet1" in name else old.read(name))
    return file.getvalue()


def test_a_wrong_stored_size_loses_no_row_and_a_damaged_sheet_is_refused(load):
    content = saved(Data=TABLE)
    assert load("a.xlsx", edited(content, lambda xml: re.sub(b"A1:B3", b"A1:A2", xml))) == ROWS
    with pytest.raises(FileError, match="cannot be read as a workbook"):
        load("a.xlsx", edited(content, lambda xml: xml[: xml.index(b'<row r="3"')]))

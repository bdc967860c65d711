import gzip
import json
import tracemalloc

import pytest

from formcast.cli.console import FileError
from formcast.cli.files import open_text
from formcast.cli.inputs import Format, Input
from formcast.cli.template import RowError, Template

ROWS = [
    {"id": "1", "text": "Café, {id} and €5"},
    {"id": "2", "text": 'He said "no";\nthen left'},
]
CSV = 'id,text\n1,"Café, {id} and €5"\n2,"He said ""no"";\nthen left"\n'
JSON_LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def separated(separator):
    return CSV.replace("id,", f"id{separator}").replace(',"', f'{separator}"')


@pytest.fixture
def load(tmp_path):
    def load(name, content, template="{text}", encoding=None, form=None):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_text(path, encoding) as file:
            rows = Input(file, Template(template), form)
            found = list(rows)
        assert rows.count == len(found)
        return [row.error or row.cells for row in found]

    return load


SAME_ROWS = {
    "clean.csv": CSV,
    "semicolons.csv": separated(";"),
    "tabs.tsv": separated("\t"),
    "tabs.txt": separated("\t"),
    "bars.csv": separated("|"),
    "hint.csv": "sep=^\n" + separated("^"),
    "spaces.csv": separated(", "),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "unfinished.csv": CSV.rstrip(),
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": separated("\t").encode("utf-16"),
    "utf16-unmarked.csv": CSV.encode("utf-16-be"),
    "utf32.csv": CSV.encode("utf-32"),
    "windows.csv": CSV.encode("cp1252"),
    "title.csv": 'Tickets, all; "May"\n,\n\n' + CSV,
    "title-like-a-column.csv": "Text\n\n" + CSV,
    "empty-rows.csv": CSV.replace("\n2,", "\n\n,\n  \n2,") + ",,\n",
    "empty-columns.csv": CSV.replace("text\n", "text,,\n").replace('"\n', '",,\n'),
    "joined.csv": CSV.replace("\n2,", "\nid,text\n2,"),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "fenced.jsonl": f"```json\n{JSON_LINES}```\n",
    "UPPER.CSV": CSV,
    "clean.jsonl": JSON_LINES,
    "gaps.jsonl": "\n" + JSON_LINES.replace("}\n", "}\r\n\r\n"),
    "lines.json": JSON_LINES.encode("utf-16"),
    "no-suffix": JSON_LINES,
    "array.json": json.dumps(ROWS),
    "array.jsonl": json.dumps(ROWS, indent=2).encode("utf-8-sig"),
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_a_file_as_people_save_it_gives_the_clean_rows(load, name):
    assert load(name, SAME_ROWS[name]) == ROWS


def test_a_column_may_be_spelled_another_way(load):
    rows = load("a.csv", "ID, Ticket Text \n1,hi\n", "{ticket_text} {id}")
    assert Template("{ticket_text} {id}").fill(rows[0]) == "hi 1"


def test_a_single_column_keeps_its_commas(load):
    rows = load("a.csv", 'text\nHello, world; bye\n"Quoted, too"\n')
    assert rows == [{"text": "Hello, world; bye"}, {"text": "Quoted, too"}]


def test_plain_lines_fill_the_templates_one_column(load):
    rows = load("a.txt", 'First, text, line\r\n\r\n"second\n[3] {x}')
    assert [row["text"] for row in rows] == ["First, text, line", '"second', "[3] {x}"]
    assert load("a.csv", "a,b\n", form=Format.LINES) == [{"text": "a,b"}]
    assert load("a.json", '["x", "y"]') == [{"text": "x"}, {"text": "y"}]


def test_quotes_used_as_ordinary_characters_stay(load):
    rows = load("a.tsv", 'id\ttext\n1\t"Hi" he said\n2\t"open\n3\t5" nail\n')
    assert [row["text"] for row in rows] == ['"Hi" he said', '"open', '5" nail']


def test_a_bad_row_spoils_only_itself(load):
    rows = load("a.csv", 'id,text\n1,a,b\n2,"open\n3,"fine, too"\n4\n')
    assert rows[0].startswith("line 2: 3 cells under 2 columns")
    assert rows[1].startswith("line 3: a quote")
    assert rows[2:] == [{"id": "3", "text": "fine, too"}, {"id": "4", "text": ""}]
    rows = load("a.jsonl", '{"text": "cut\n[1]\n{"text": NaN}\n')
    assert rows[0].startswith("line 1: not JSON")
    assert rows[1:] == ["the row is not a JSON object", {"text": None}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "has no rows"),
        ("a.csv", "id,text\n", "has no rows"),
        ("a.csv", "Report\nid;body\n1;x\n", r"no column 'text'. Line 2 has 'id', 'body'"),
        ("a.csv", "text,text\na,b\n", "two columns named 'text'"),
        ("a.csv", "text\nПривет\n".encode("cp1251"), "line 2: the encoding is not UTF-8"),
        ("a.csv", "text\nCafé\n".encode("mac-roman"), "--encoding"),
        ("a.csv", "text\nCafé\n".encode() + b"\xe9\n", "line 3: the encoding"),
        ("a.csv", b"PK\x03\x04rest", "save or unpack it as CSV"),
        ("a.csv", gzip.compress(b"text\na\n"), "compressed"),
        ("a.csv", b"text\nab\0\n", "line 2: a NUL byte"),
        ("a.jsonl", '{"body": "x"}\n', "no 'text', only 'body'"),
        ("a.json", '{\n"rows": [{"text": "x"}]\n}', "if the rows are in 'rows'"),
        ("a.json", '[{"text": "x"},\n{"text": ', "line 2: not valid JSON"),
        ("a.json", '[{"text": "x"}', "missing"),
        ("a.json", "[" * 100_000, "not valid JSON"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_cause(load, name, content, message):
    with pytest.raises(FileError, match=message):
        load(name, content)


def test_an_encoding_can_be_named(load):
    assert load("a.csv", "text\nПривет\n".encode("cp1251"), encoding="cp1251") == [
        {"text": "Привет"}
    ]


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_memory_does_not_grow_with_the_file(tmp_path, suffix):
    def peak(count):
        rows = [{"text": f"{n} " + "word " * 400 + "end"} for n in range(count)]
        path = tmp_path / f"rows.{suffix}"
        lines = "text\n" + "\n".join(row["text"] for row in rows)
        path.write_text(json.dumps(rows) if suffix == "json" else lines)
        tracemalloc.start()
        with open_text(path) as file:
            found = Input(file, Template("{text}"))
            assert all(row.cells == wanted for row, wanted in zip(found, rows, strict=True))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(2400) < 1.2 * peak(600)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{a} and { b }", "{b} and [1, null]"),
        ('As {"x": {"y": 1}}: {a}', 'As {"x": {"y": 1}}: {b}'),
        ('As {{"x": {b}}} {{a}} {}', 'As {"x": [1, null]} {a} {}'),
    ],
)
def test_only_the_templates_own_fields_are_filled(template, expected):
    assert Template(template).fill({"a": "{b}", "b": [1, None]}) == expected


def test_a_name_that_fits_two_columns_is_not_guessed():
    assert Template("{Text}").fill({"text": "a", "Text": "b"}) == "b"
    with pytest.raises(RowError, match="could be any of"):
        Template("{TEXT}").fill({"text": "a", "Text": "b"})

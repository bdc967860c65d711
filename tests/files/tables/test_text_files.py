import csv
import gzip
import io
import json
import random
import tracemalloc

import pytest

from formcast.cli.jobs.template import PromptTemplate
from formcast.files.errors import FileError, RowError
from formcast.files.input_file import open_input
from formcast.files.tables.row import TableFormat, TableOptions
from formcast.files.tables.table import Table

ROWS = [
    {"id": "1", "text": "Café, {id} and €5"},
    {"id": "2", "text": 'He said "no";\nthen left'},
]
CSV = 'id,text\n1,"Café, {id} and €5"\n2,"He said ""no"";\nthen left"\n'
JSON_LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def separated(separator):
    return CSV.replace("id,", f"id{separator}").replace(',"', f'{separator}"')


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
    "title-with-a-quote.csv": '"Open tickets\n\n' + CSV,
    "title-with-a-comma.csv": "Tickets, May\n" + CSV,
    "title-far-above.csv": "Text\n\n\n\n\n" + CSV,
    "settings-above.csv": "Report,Tickets\nFilter,Open\nRows,2\n\n" + CSV,
    "packed.csv.gz": gzip.compress(CSV.encode("utf-16"), mtime=0),
    "packed.jsonl.gz": gzip.compress(JSON_LINES.encode(), mtime=0),
    "joined-with-marks.csv": CSV.replace("\n2,", "\n\ufeffid,text\n2,"),
    "settings-just-above.csv": "Report,Tickets\nBy,Ann\n" + CSV,
    "double-spaced.csv": CSV.replace("\n1,", "\n\n1,").replace("\n2,", "\n\n2,"),
    "backslashes.csv": CSV.replace('""', '\\"'),
    "padded.csv": CSV.replace('"\n', '" \n'),
    "dos.csv": CSV + "\x1a",
    "dos-unfinished.csv": CSV.rstrip() + "\x1a",
    "dos.jsonl": JSON_LINES.rstrip() + "\x1a",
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


@pytest.mark.parametrize(
    ("title", "table", "column"),
    [
        ("Tickets,,\nDate,2024-05-01,\n,,\n", "id,date,text\n1,2024-01-01,a\n2,,b\n", "date"),
        ("Status,Open\nExported,today\n\n", "id,status,by\n1,new,a\n2,old,b\n", "status"),
        ("Ticket,Export,\n", "id,ticket,x\n1,a,b\n", "ticket"),
        ("Exported,2024-05-01\n", "name,text\nbob,a\n", "text"),
        ("By,Ann\n\n", "name,text\nbob,a\n", "text"),
        ("Sales,,\n", "name,2023,2024\nbob,1,2\n", "name"),
        ("Tickets\n", "id,text,note\n1,a\n2,b\n", "text"),
        ("Tickets\n\n", "id, text\n1, a\n", "text"),
        ("Tickets\n", ",text\n0,a\n", "text"),
        ("Ticket export\nMade today\n", "text\na\nb\n", "text"),
        ("Exported by:,Ann Lee\n", "name,text\nbob,a\n", "text"),
    ],
)
def test_a_title_is_skipped_with_a_remark(load, remarks, title, table, column):
    clean = load("a.csv", table, f"{{{column}}}")
    assert (len(clean), remarks()) == (table.count("\n") - 1, "")
    assert load("a.csv", title + table, f"{{{column}}}") == clean
    assert f"line {len(title.splitlines()) + 1} is the header" in remarks()


@pytest.mark.parametrize(
    "content",
    [
        "id,channel,body\n1,email,a\n2,phone,b\n3,text,c\n4,email,d\n",
        "name,channel\nann,phone\njoe,email\nbob,text\n",
        "id;body\n1;hello\n2;font, text, colour\n3;x\n",
        "id,body\n1,hello\n2,font, text, colour\n3,x\n",
        "name,body\nbob,font, text, colour\nann,x\n",
        "1,hello\n2,text\n3,x\n",
        "channel\nemail\nphone\ntext\n",
        "body\nhello\ncall, text, or write\nbye\n",
        "\n" * 20 + "id,body\n1,a\n",
        ",,\n" * 25 + "id,body\n1,a\n",
    ],
)
def test_a_row_does_not_stand_in_for_a_missing_column(load, content):
    with pytest.raises(FileError, match=r"has no column 'text'|looks like a row"):
        load("a.csv", content)


@pytest.mark.parametrize(
    "content",
    [
        "id,text\n1,a\n\n2,text\n3,b\n",
        "channel,text\nemail,a\n\ntext,b\nphone,c\n",
        "channel,text,score\ntext,b,none\nphone,c,5\nphone,d,6\n",
        "id,text\n1,a\n2,b\n\nText,Count\na,1\nb,1\n",
        "name,text\nbob,font, text, colour\nann,x\n",
        "text\ncall, text, or write\na, b, c\n",
        "text\nhello\ncall, text, or write\na, b, c\n",
        "text\nWhere is it?\nPlease call, text, or email\nI paid 12,50\n",
        "text\nhello\n\nhi, there\nsize, 5\nage, 6\n",
    ],
)
def test_a_later_row_does_not_displace_the_header(load, content):
    assert len(load("a.csv", content)) == len(list(filter(None, content.splitlines()))) - 1


@pytest.mark.parametrize("title", ["Text,Open\n\n", "Text,March\n", "Text\n\n"])
def test_a_line_that_might_be_the_header_is_kept_with_a_remark_until_it_is_named(
    load, remarks, title
):
    table, line = ("name,text\nbob,a\n" if "," in title else "text\na\n"), title.count("\n") + 1
    assert len(load("a.csv", title + table)) == 2
    assert f"line {line} is read as a row; if it is the header" in remarks()
    assert [row["text"] for row in load("a.csv", title + table, header_row=line)] == ["a"]
    assert remarks() == ""


def test_a_named_header_may_be_anywhere_and_must_have_the_columns(load):
    content = "a;b\n" * 300 + "2024;text\n1;x\n"
    assert load("a.txt", content, header_row=301) == [{"2024": "1", "text": "x"}]
    with pytest.raises(FileError, match=r"no column 'text'. Line 7 has 'a', 'b'"):
        load("a.txt", content, header_row=7)


@pytest.mark.parametrize(
    "lines",
    [
        ["Hi, my order is late", "Please call, text, or email me", "Hello, refund", "Thanks, bye"],
        ["Please call, text, or email me", "Hello, refund", "Thanks, bye"],
        ["Hello", "Please call, text, or email me", "Red, green, blue"],
        ["Hello", "Please call, text, or email me"],
    ],
)
def test_prose_with_a_columns_name_between_commas_stays_lines(load, lines):
    assert load("a.txt", "\n".join(lines) + "\n\x1a") == [{"text": line} for line in lines]


@pytest.mark.parametrize(
    "content",
    [
        "| id | text |\n|:-|--:|\n| 1 | a |\n| - | - |\n",
        " id | text\n----+-----\n  1 | a\n  - | -\n(2 rows)\n",
        "+----+------+\n| id | text |\n+----+------+\n| 1 | a |\n| - | - |\n+----+------+\n",
    ],
)
def test_the_frame_of_a_drawn_table_makes_no_rows(load, content):
    assert load("a.md", content) == [{"id": "1", "text": "a"}, {"id": "-", "text": "-"}]


def test_any_legal_table_reads_back_as_it_was_written(load):
    cells = ["text", "Text", "id", "7", "2024-05-01", "a, text, b", "x;text", '5"', "a\n\ntext\n1"]
    cells += ["-", "a|text|b", 'say "no", ok', "a\ttext", 'c:\\"d', "id,text\n1,a\n2,b"]
    chance = random.Random(0)
    for _ in range(400):
        names = ["text", *chance.sample(["who", "note", "2024"], chance.randint(1, 3))]
        chance.shuffle(names)
        rows = [{n: chance.choice(cells) for n in names} for _ in range(chance.randint(1, 6))]
        file = io.StringIO()
        writer = csv.DictWriter(file, names, delimiter=chance.choice(",;\t"))
        writer.writeheader()
        writer.writerows(rows)
        assert load("a.csv", file.getvalue()) == rows, file.getvalue()


def test_no_cell_is_lost_to_a_border_or_to_a_repeated_name(load):
    rows = load("a.md", "| id | text |\n|---|---|\n| 1 | a | b |\n| 2 | c |\n")
    assert rows[0].startswith("line 3: 5 cells")
    assert list(load("a.csv", "x,x,x (2),text\n1,2,3,a\n")[0].values()) == ["1", "2", "3", "a"]


def test_a_column_may_be_spelled_another_way(load):
    rows = load("a.csv", "ID, Ticket Text \n1,hi\n", "{ticket_text} {id}")
    assert PromptTemplate("{ticket_text} {id}").fill(rows[0]) == "hi 1"


def test_a_single_column_keeps_its_commas(load):
    rows = load("a.csv", 'text\nHello, world; bye\n"Quoted, too"\n')
    assert rows == [{"text": "Hello, world; bye"}, {"text": "Quoted, too"}]


def test_plain_lines_fill_the_templates_one_column(load):
    rows = load("a.txt", 'First, text, line\r\n\r\n"second\n[3] {x}')
    assert [row["text"] for row in rows] == ["First, text, line", '"second', "[3] {x}"]
    assert load("a.csv", "a,b\n", form=TableFormat.LINES) == [{"text": "a,b"}]
    assert load("a.json", '["x", "y"]') == [{"text": "x"}, {"text": "y"}]


def test_quotes_used_as_ordinary_characters_stay(load):
    rows = load("a.tsv", 'id\ttext\n1\t"Hi" he said\n2\t"open\n3\t5" nail\n')
    assert [row["text"] for row in rows] == ['"Hi" he said', '"open', '5" nail']


@pytest.mark.parametrize("separator", ["\t", ","])
def test_quotes_that_swallow_rows_get_a_remark(load, remarks, separator):
    content = 'id,text\n1,"Refund please\n2,Where is it\n3,My screen is 15"\n4,ok\n'
    assert len(load("a.csv", content.replace(",", separator))) == 2
    assert "one row of lines 2 to 4" in remarks()


def test_a_cell_of_several_lines_gets_no_remark(load, remarks):
    assert len(load("a.csv", 'name,text\nbob,"Dear team\nThanks, Bob"\n')) == 1
    assert remarks() == ""


@pytest.mark.parametrize(
    "cell",
    [
        'Dear team,\nit is "broken", sorry\nThanks, Bob',
        'Dear team,\nmy 15" screen\nThanks, Bob',
        'My 15" screen\n\nThanks, Bob',
        'Dear team,\nit says "no"\nThanks',
    ],
)
@pytest.mark.parametrize("key", ["1", "bob"])
def test_stray_quotes_in_a_cell_of_several_lines_fail_one_row(load, cell, key):
    failed, *others = load("a.csv", f'id,text\n{key},"{cell}"\n{key},"ok\nthen"\n')
    assert failed.startswith("line 2: a quote is out of place")
    assert failed.endswith("ends on line 4")
    assert others == [{"id": key, "text": "ok\nthen"}]


def test_an_object_of_lists_is_a_row_where_the_file_says_so(load):
    row = {"id": [1], "text": ["a"]}
    assert load("a.json", json.dumps([row])) == load("a.jsonl", json.dumps(row)) == [row]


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
        pytest.param(
            "a.csv",
            ("text\n" + "Café\n" * 20_000).encode() + b"\xe9\n",
            "line 20002: not",
            id="late",
        ),
        ("a.csv", b"PK\x03\x04rest", "zip archive, unpack it"),
        ("a.xls", b"\xd0\xcf\x11\xe0rest", "If it is an .xls"),
        ("a.csv", gzip.compress(b"text\na\n", mtime=0)[:-4], "cannot read"),
        ("a.csv", bytes(range(256)), "Save it as UTF-8"),
        ("a.jsonl", '{"body": "x"}\n', "no 'text', only 'body'"),
        ("a.json", '{\n"rows": [{"text": "x"}]\n}', "if the rows are in 'rows'"),
        ("a.json", '[{"text": "x"},\n{"text": ', "line 2: not valid JSON"),
        ("a.json", '[{"text": "x"}', "not valid JSON"),
        ("a.json", '{"id":{"0":1},"text":{"0":"a"}}', "seems to hold columns"),
        ("a.json", '{"id": [1, 2], "text": ["a", "b"]}', "seems to hold columns"),
        ("a.md", "| id | body |\n|---|---|\n| 1 | a |\n", "no column 'text'"),
        ("a.csv", "\n" * 250 + "id,text\n1,a\n", "none where its header should be"),
        pytest.param("a.json", "[" * 100_000, "levels deep", id="deep"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_cause(load, name, content, message):
    with pytest.raises(FileError, match=message):
        load(name, content)


def test_an_encoding_can_be_named(load):
    content = "text\nПривет\n".encode("cp1251")
    assert load("a.csv", content, encoding="cp1251") == [{"text": "Привет"}]
    with pytest.raises(FileError, match="--encoding latin-99 is unknown"):
        load("a.csv", content, encoding="latin-99")


@pytest.mark.parametrize("plain_rows", [0, 10_000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
def test_western_text_is_read_however_late_its_first_accent_comes(load, encoding, plain_rows):
    texts = [
        "Zoë",
        "£5",
        "It’s “new” – again…",
        "Größe",
        "¿Dónde está?",
        "Não",
        "ÅSA",
    ]
    for text in texts[: 2 if plain_rows else None]:
        content = "id,text\n" + "1,plain\n" * plain_rows + f"2,{text}\n"
        assert load("a.csv", content.encode(encoding))[-1]["text"] == text


@pytest.mark.parametrize("plain_rows", [0, 10_000])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Zásilka přišla poškozená, prosím o výměnu"),
        ("cp1250", "Paczka nie dotarła, proszę o zwrot"),
        ("cp1251", "Где моя посылка"),
        ("cp1253", "Πού είναι το δέμα μου"),
        ("cp1254", "Siparişim hâlâ gelmedi, lütfen yardım edin"),
        ("cp1255", "איפה החבילה שלי"),
        ("cp1256", "أين طردي من فضلك"),
        ("cp932", "荷物が届いていません"),
        ("cp936", "我的包裹在哪里"),
        ("cp949", "소포가 아직 안 왔어요"),
    ],
)
def test_each_of_windows_code_pages_is_read(load, encoding, text, plain_rows):
    content = "id;text\n" + "1;Where is my parcel?\n" * plain_rows + f"2;{text}\n"
    assert load("a.csv", content.encode(encoding))[-1]["text"] == text


@pytest.mark.parametrize("first", ["Ann", "Zoë"])
def test_the_nuls_that_pad_a_field_are_dropped(load, first):
    rows = load("a.csv", f"id,text\n1,{first}\n2,Bo\0\0\0\n")
    assert [row["text"] for row in rows] == [first, "Bo"]


def test_a_guessed_encoding_is_shown_on_a_word(load, remarks):
    load("a.csv", "text\nZoë cannot log in\n".encode("cp1252"))
    assert "cp1252. If 'Zoë' is wrong, give --encoding" in remarks()


@pytest.mark.parametrize("indent", [None, 2])
def test_an_arrays_values_are_those_that_json_lines_would_give(load, indent):
    row = {"text": 'a": NaN, 🙂', "id": 10**30, "x": [1.0, 1e-7, {"y": []}], "z": float("nan")}
    wanted = json.dumps([row | {"z": None}])
    assert json.dumps(load("a.json", json.dumps([row], indent=indent))) == wanted
    assert json.dumps(load("a.jsonl", json.dumps(row))) == wanted


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_memory_does_not_grow_with_the_file(tmp_path, suffix):
    def peak(count):
        rows = [{"text": f"{n} " + "word " * 400 + "end"} for n in range(count)]
        path = tmp_path / f"rows.{suffix}"
        lines = "text\n" + "\n".join(row["text"] for row in rows)
        path.write_text(json.dumps(rows) if suffix == "json" else lines)
        tracemalloc.start()
        with open_input(path) as file:
            found = Table(file, ["text"], TableOptions())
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
    assert PromptTemplate(template).fill({"a": "{b}", "b": [1, None]}) == expected


def test_a_name_that_fits_two_columns_is_not_guessed():
    assert PromptTemplate("{Text}").fill({"text": "a", "Text": "b"}) == "b"
    with pytest.raises(RowError, match="could be any of"):
        PromptTemplate("{TEXT}").fill({"text": "a", "Text": "b"})

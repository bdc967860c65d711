import json

import pytest
from pydantic import BaseModel

from formcast import FileError
from formcast.cli.tasks.source import examples_in
from formcast.files.examples.reader import ExampleRow
from formcast.outputs import grammar_for
from tests.files.documents.writers import pdf, scanned_page


class Guest(BaseModel):
    name: str
    seats: int | None


ANA = {"name": "Ana", "seats": 2}


@pytest.fixture
def read(tmp_path):
    def read(content, output_type=Guest, **columns):
        path = tmp_path / ("a.csv" if isinstance(content, str) else "a.jsonl")
        lines = (it if isinstance(it, str) else f"{json.dumps(it)}\n" for it in content)
        path.write_text("".join(lines))
        return list(examples_in([path], grammar_for(output_type), **columns))

    return read


@pytest.mark.parametrize(("output_type", "answers"), [(int, [1]), (int | None, [1, None])])
def test_null_is_an_answer_only_where_the_type_takes_it(read, output_type, answers):
    rows = [{"text": "a", "n": 1}, {"text": "b", "n": None}]
    assert [it.answer for it in read(rows, output_type, answer="n")] == answers


def test_a_row_with_no_text_is_skipped(read, remarks):
    assert read("text,answer\na,1\n ,2\n", int) == [ExampleRow("a", 1)]
    assert "skipped 1 row with no text" in remarks()


def test_an_id_does_not_stand_in_for_a_missing_text(read):
    rows = [{"ref": "a1", "answer": 1}, {"ref": "a2", "text": "b", "answer": 2}]
    assert read(rows, int) == [ExampleRow("b", 2)]
    with pytest.raises(FileError, match="has no column 'text'"):
        read("Ticket ID,answer\na1,1\n", int)


def test_a_record_may_have_a_column_for_each_field(read):
    found = read("Message,Name,Seats\nTwo for Ana,Ana,2.0\nBo,Bo,\nHello,,\n")
    assert found == [
        ExampleRow("Two for Ana", ANA),
        ExampleRow("Bo", {"name": "Bo", "seats": None}),
    ]


def test_a_file_is_a_document_beside_the_examples(read, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.pdf").write_bytes(pdf("Room 12"))
    (tmp_path / "scan.pdf").write_bytes(pdf(scanned_page))
    typed, scan = read("file,answer\nin\\a.pdf,12\nscan.pdf,7\n", int)
    assert (typed, scan.text, len(scan.images)) == (ExampleRow("Room 12", 12), "", 1)
    with pytest.raises(FileError, match=r"example 1: cannot read .*b\.pdf"):
        read("file,answer\nb.pdf,12\n", int)


def test_a_jobs_output_gives_its_whole_answers_with_their_spans(read, remarks):
    def line(row, **outcome):
        return {"row": row, "job": "a", "input": {"id": "7", "Body": "🙂 Ana, 2"}, **outcome}

    fields = {"/name": {"span": [2, 5]}, "/seats": {"span": None}, "/size": {"span": [0, 1]}}
    lines = [
        line(1, output=ANA | {"size": 3}, finish_reason="complete", fields=fields),
        line(2, output=ANA, finish_reason="closed"),
        line(0, error="too long", meta={"format": 1, "text": "Body"}),
        '{"row": 3, "job": "a", "inp',
    ]
    assert read(lines) == [ExampleRow("🙂 Ana, 2", ANA, {"/name": (2, 5)})]
    assert "skipped 3 rows" in remarks()


def test_the_review_pages_file_is_read_whatever_columns_the_job_has(read):
    row = {"format": 1, "text": "Ana", "answer": "", "row": 4, "file": "gone.pdf"}
    rows = [row, row | {"answer": "An", "spans": {"": [0, 2]}}]
    found = read(rows, {"type": "string"}, text="body", answer="team")
    assert found == [ExampleRow("Ana", ""), ExampleRow("Ana", "An", {"": (0, 2)})]
    with pytest.raises(FileError, match=r"example 1: the span of '' is \[0, 9\]"):
        read([row | {"spans": {"": [0, 9]}}], {"type": "string"})
    with pytest.raises(FileError, match="a later release"):
        read([row | {"format": 2}])

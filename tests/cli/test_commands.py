import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from formcast import grammars
from formcast.cli import settings
from tests.conftest import SMOL

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "role": {"enum": ["admin", "guest"]}},
    "required": ["name", "role"],
}


@pytest.fixture(autouse=True)
def _files(tmp_path):
    files = {
        "person.json": json.dumps(PERSON),
        "broken.json": '{"type": "string",\n}',
        "never.json": '{"type": "integer", "minimum": 2, "maximum": 1}',
        "narrow.json": '{"type": "string", "format": "iri"}',
        "wrapped.json": json.dumps({"name": "person", "schema": PERSON}),
        "sum.lark": 'start: /[0-9]/ "+" /[0-9]/',
        "sum.txt": 'root ::= [0-9] "+" [0-9]',
        "shapes.py": "import dataclasses, datetime\n"
        "@dataclasses.dataclass\nclass Event:\n    day: datetime.date\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        (["--schema", "person.json"], lambda value: list(value) == ["name", "role"]),
        (["--type", "shapes:Event"], lambda value: len(value["day"]) == 10),
        (["--type", "shapes.py:Event"], lambda value: list(value) == ["day"]),
        (["--regex", "[0-9]{3}"], str.isdigit),
        (["--choice", "é", "--choice", "ü"], lambda value: value in "éü"),
        (["--grammar", "sum.lark"], lambda value: value[1] == "+"),
        (["--grammar", "sum.txt"], lambda value: value[1] == "+"),
    ],
)
def test_run_prints_one_json_value(formcast, quick_model, monkeypatch, options, shape):
    monkeypatch.setattr(sys, "path", list(sys.path))
    result = formcast("run", *options, "--max-tokens", "40", "Hello")
    assert result.status == 0
    assert [shape(value) for value in result.lines] == [True]


def test_an_output_that_does_not_fit_its_budget_is_an_error_unless_closed(formcast, quick_model):
    run = ["run", "--regex", r"([a-z] ){1,99}\.", "--max-tokens", "3", "Hello"]
    failed, closed = formcast(*run), formcast(*run, "--on-limit", "close")
    assert (failed.status, failed.out, "--on-limit close" in failed.err) == (1, "", True)
    assert (closed.lines[0][-1], "closed early" in closed.err) == (".", True)


def test_the_chat_template_is_used_unless_raw(formcast, smol, monkeypatch):
    monkeypatch.setattr(settings, "load", lambda _: smol)
    pattern, prompt = "[ A-Za-z]{12}", "One, two, three,"
    run = ["run", "--regex", pattern, prompt]

    chat, raw = smol(
        [[{"role": "user", "content": prompt}], prompt], grammars.regex(pattern), temperature=0
    )
    assert chat != raw
    assert (formcast(*run).lines, formcast(*run, "--raw").lines) == ([chat], [raw])


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_real_run_streams_to_the_terminal_and_keeps_the_result_clean(tmp_path):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "formcast", "run", "--model", SMOL, "--max-tokens", "30"]
    command += ["--schema", str(tmp_path / "person.json"), "Maria is an admin. Answer in JSON."]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as run:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while more := terminal.read(4096):
                shown += more
        assert json.loads(run.stdout.read()) == {"name": "Maria", "role": "admin"}
    assert run.returncode == 0
    assert shown.count(b"Maria") > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "hi"], "exactly one output type"),
        (["run", "--regex", "a", "--choice", "b", "hi"], "exactly one output type"),
        (["run", "--regex", "a"], "either a PROMPT"),
        (["run", "--regex", "(a", "hi"], "GrammarError"),
        (["run", "--regex", "a", "--temperature", "nan", "hi"], "--temperature"),
        (["run", "--regex", "a", "--output", "o", "hi"], "--output needs --input"),
        (["run", "--regex", "a", "--input", "sum.txt"], "--input needs --text or --template"),
        (["run", "--regex", "a", "--input", "sum.txt", "--template", "x"], "names no column"),
        (["run", "--regex", "a", "--input", "no.csv", "--template", "{x}"], "cannot read no.csv"),
        (["run", "--regex", "a", "--model", "./absent.gguf", "hi"], "ModelError"),
        (["run", "--regex", "a", "--model", "./absent", "hi"], "ModelError"),
        (["run", "--regex", "a", "--instructions", "x", "hi"], "--instructions needs --text or"),
        (["run", "--regex", "a", "--input", "a", "--text", "x", "--template", "{x}"], "leave out"),
        (["run", "--regex", "a", "--text-file", "sum.txt", "--raw"], "--raw needs PROMPT"),
        (["run", "--regex", "a", "--text-file", "sum.txt", "--image", "a.png"], "either a PROMPT"),
        (["run", "--regex", "a", "--image", "sum.txt"], "--image"),
        (["run", "--type", "shapes", "hi"], "module:Name"),
        (["run", "--type", "shapes.py:Nothing", "hi"], "Nothing"),
        (["run", "--schema", ".", "hi"], "cannot read ."),
        (["check", "broken.json"], "broken.json: line 2, column 1"),
        (["check", "never.json"], "unsatisfiable"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(formcast, arguments, message):
    result = formcast(*arguments)
    assert (result.status, result.out) == (1, "")
    assert message in result.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_check_shows_the_shortest_output_of_a_schema_in_any_encoding(formcast, encoding):
    Path("s.json").write_text('{"enum": ["café", "tea for two"]}\r\n', encoding)
    result = formcast("check", "s.json")
    assert (result.status, result.out) == (0, 'ok: compiles, exact\nshortest output: "café"\n')


def test_a_schema_in_openais_wrapper_is_unwrapped(formcast):
    assert formcast("check", "wrapped.json") == formcast("check", "person.json")


def test_check_lists_what_is_narrowed_and_reads_grammars(formcast):
    assert "narrowed in 1 place\n  #" in formcast("check", "narrow.json").out
    for name in ("sum.lark", "sum.txt"):
        assert "shortest output: 0+0" in formcast("check", name).out


def test_explain_points_at_the_place_and_says_what_could_come(formcast):
    result = formcast("explain", "--schema", "person.json", '{"name": "Zoë",\n "role": "boss"}')
    assert result.status == 1
    assert result.out.splitlines()[:4] == [
        "invalid: `b` cannot come at line 2, column 11 (offset 26)",
        '     "role": "boss"}',
        "              ^",
        'could come here: `admin"`, `guest"`',
    ]


def test_quotes_are_held_to_a_text_if_one_is_given_and_openly_free_if_not(formcast):
    Path("quote.json").write_text('{"type": "string", "x-quote": true, "minLength": 4}')
    Path("text.txt").write_text("Put Okafor down\n")
    explain, source = ["explain", "--schema", "quote.json"], ["--text-file", "text.txt"]
    for free in formcast("check", "quote.json"), formcast(*explain, '"Smith"'):
        assert (free.status, "give --text-file" in free.err) == (0, True)
    assert 'shortest output: "down"' in formcast("check", "quote.json", *source).out
    assert formcast(*explain, *source, '"Okafor"')[::2] == (0, "")
    assert "could come here: `for`" in formcast(*explain, *source, '"Oka"').out


def test_starting_the_command_imports_no_heavy_library():
    script = "import sys, formcast.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = "chardet ijson lxml numpy openpyxl pyarrow pydantic starlette torch xlsxwriter"
    assert set(heavy.split()).isdisjoint(loaded)


def test_explain_tells_valid_from_unfinished_from_too_long(formcast):
    def explain(text):
        return formcast("explain", "--regex", "é[a-z]", text)

    assert explain("éa")[:2] == (0, "valid: the text matches\n")
    assert "incomplete" in explain("é").out
    assert "`a` to `z`" in explain("é").out
    assert "could come here: the end" in explain("éab").out
    assert "`è` cannot come at line 1, column 1" in explain("èa").out


def test_explain_takes_a_negative_number_and_bytes_that_the_locale_left_undecoded(formcast):
    assert formcast("explain", "--type", "builtins:int", "-5").status == 0
    assert formcast("explain", "--regex", "é", "\udcc3\udca9").status == 0


def test_what_a_types_module_prints_is_not_among_the_results(formcast, quick_model, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("loud.py").write_text(
        "import typing, pydantic\nprint('imported')\n"
        "Flag = typing.Annotated[bool, pydantic.AfterValidator(lambda v: print('checked') or v)]"
    )
    Path("rows.txt").write_text("a\nb\n")
    for source, count in (["Hello"], 1), (["--input", "rows.txt", "--template", "{x}"], 2):
        result = formcast("run", "--type", "loud.py:Flag", *source)
        assert (result.status, len(result.lines)) == (0, count)
        assert (result.err.count("imported"), result.err.count("checked")) == (1, count)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--type", "script.py:Event"], "__main__"),
        (["shapes.py"], "--type shapes.py:Name"),
        (["--schema", '{"type": "string"}'], "takes a file"),
    ],
)
def test_a_type_given_in_the_wrong_way_gets_the_fix(formcast, monkeypatch, arguments, advice):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("script.py").write_text("raise SystemExit(0)")
    result = formcast("check", *arguments)
    assert result.status == 1
    assert advice in result.err


def test_a_map_of_fields_is_refused_as_a_schema(formcast):
    Path("fields.json").write_text('{"name": {"type": "string"}}')
    result = formcast("check", "fields.json")
    assert (result.status, "map of fields" in result.err) == (1, True)


def test_a_schema_that_allows_any_json_gets_a_remark(formcast, quick_model):
    Path("any.json").write_text("{}")
    for command in ["check"], ["run", "--max-tokens", "9", "--on-limit", "close", "Hello"]:
        result = formcast(*command, "--schema", "any.json")
        assert result.status == 0
        assert "allows any JSON" in result.err
    assert formcast("check", "person.json").err == ""


def test_explain_does_not_take_a_text_with_a_dash_for_a_call_for_help(formcast):
    for text in ("-hello", "-h", "-oh"):
        assert formcast("explain", "--regex", "-[a-z]+", text).out == "valid: the text matches\n"
        assert formcast("explain", "--regex", "[a-z]+", text).status == 1
    assert "Usage" in formcast("explain", "--help").out

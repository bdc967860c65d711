import os
import stat
from pathlib import Path

import pytest

from formcast.files import export as exporting

LINE = {"input": {"text": "a"}, "output": "b"}
posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes and links")


def mode(name):
    return stat.S_IMODE(os.stat(name).st_mode)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.html"])
def test_a_file_is_replaced_only_with_overwrite(export, name):
    Path(name).write_text("kept")
    result = export(name, [LINE])
    assert (result.status, "--overwrite" in result.err) == (1, True)
    assert Path(name).read_bytes() == b"kept"
    assert export(name, [LINE], "--overwrite").status == 0
    assert Path(name).read_bytes() != b"kept"
    assert sorted(os.listdir()) == [name, "out.jsonl"]


def test_a_file_that_appears_during_the_export_is_kept(export, monkeypatch):
    def write(_, draft):
        draft.write_text("new")
        Path("a.csv").write_text("kept")

    monkeypatch.setitem(exporting._WRITERS, ".csv", write)
    assert (export("a.csv", [LINE]).status, Path("a.csv").read_text()) == (1, "kept")


@pytest.mark.parametrize(
    ("target", "lines", "tail", "message"),
    [
        ("a.txt", [LINE], "", "end its name in one of .csv"),
        ("absent/a.xlsx", [LINE], "", "cannot write absent/a.xlsx"),
        ("a.csv", [], "", "no results yet"),
        ("a.csv", [], "id,text\n", "line 1 is not a job's result"),
        ("a.csv", [LINE, LINE | {"job": "other"}], "", "line 2 is from another job"),
        ("a.csv", [LINE, LINE | {"row": 0}], "", "row 0 twice"),
        ("a.csv", [LINE | {"meta": {"format": 2}}], "", "a later release"),
    ],
)
def test_a_refused_export_leaves_the_files_as_they_were(export, target, lines, tail, message):
    Path("a.csv").write_text("kept")
    result = export(target, lines, "--overwrite", tail=tail)
    assert (result.status, message in result.err) == (1, True)
    assert sorted(os.listdir()) == ["a.csv", "out.jsonl"]
    assert Path("a.csv").read_text() == "kept"


@posix
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_jobs_own_file_is_never_the_target(export, link):
    Path("out.jsonl").touch()
    link("out.jsonl", "a.csv")
    assert "the job's output itself" in export("a.csv", [LINE], "--overwrite").err


@posix
def test_a_link_stays_a_link_to_the_new_file(export):
    Path("real.csv").touch(0o600)
    Path("a.csv").symlink_to("real.csv")
    export("a.csv", [LINE], "--overwrite")
    assert (Path("a.csv").is_symlink(), mode("real.csv")) == (True, 0o600)
    assert "confidence" in Path("real.csv").read_text("utf-8")


@posix
@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.html"])
@pytest.mark.parametrize(
    ("source", "target", "wanted"),
    [(0o644, None, 0o644), (0o600, None, 0o600), (0o644, 0o600, 0o600), (0o640, 0o644, 0o640)],
)
def test_an_export_is_no_more_readable_than_its_source_or_the_file_it_replaces(
    export, name, source, target, wanted
):
    Path("out.jsonl").touch(source)
    if target:
        Path(name).touch(target)
    export(name, [LINE], "--overwrite")
    assert mode(name) == wanted


@posix
def test_what_one_group_may_read_is_not_shown_to_another(export):
    Path("out.jsonl").touch(0o640)
    others = {*os.getgroups(), *([1] if os.geteuid() == 0 else [])} - {os.stat("out.jsonl").st_gid}
    if not others:
        pytest.skip("needs a user with two groups")
    os.chown("out.jsonl", -1, others.pop())
    export("a.csv", [LINE])
    assert mode("a.csv") == 0o600

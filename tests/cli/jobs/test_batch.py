import json
import multiprocessing
import os
import random
import signal
import sys
import time
from pathlib import Path

import pytest

from formcast.cli import main, settings
from formcast.files.results.log import ResultLog

pytestmark = pytest.mark.usefixtures("quick_model")
needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

OUT = Path("out.jsonl")


def job(*more, output=OUT):
    options = ["--regex", "[a-z]{1,6}", "--input", "in.csv", "--template", "Say {text}:"]
    options += ["--temperature", "1", "--seed", "5", *more]
    return ["run", *options, *(["--output", str(output)] if output else [])]


def write_rows(count):
    Path("in.csv").write_text(
        "id,text\n" + "".join(f"{n},wörd {n}\n" for n in range(count)), "utf-8"
    )


def started(arguments, before=lambda: None):
    def child():
        before()
        main(arguments)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    return process


def wait_for(size, process):
    while process.is_alive() and (not OUT.exists() or OUT.stat().st_size < size):
        time.sleep(0.001)


def test_each_row_gets_a_line_in_the_stored_format(formcast):
    write_rows(3)
    result = formcast(*job(output=None))
    assert result.status == 0
    keys = ["row", "job", "input", "output", "finish_reason"]
    assert [list(line) for line in result.lines] == [[*keys, "meta"], keys, keys]
    assert result.lines[0]["meta"]["format"] == 1
    assert [(line["row"], line["input"]) for line in result.lines] == [
        (n, {"id": str(n), "text": f"wörd {n}"}) for n in range(3)
    ]
    assert "rows/s" in result.err
    assert "3 of 3 rows done, 0 closed early, 0 failed" in result.err


def test_the_hash_of_a_job_stays_the_same_across_versions(formcast):
    write_rows(1)
    assert formcast(*job("--model", "m", output=None)).lines[0]["job"] == "e76516833ce8"


def test_results_do_not_depend_on_how_the_file_was_saved_or_batched(formcast):
    write_rows(20)
    clean = formcast(*job(output=None)).out
    text = Path("in.csv").read_text("utf-8")
    Path("in.csv").write_text("Export\n\n" + text.replace(",", ";"), "utf-16")
    assert formcast(*job("--batch-size", "3", output=None)).out == clean


def test_bad_rows_are_recorded_and_the_status_says_so_on_every_run(formcast):
    Path("in.csv").write_text(f"id,text\n0,a,b\n1,{'long ' * 100}\n2,fine\n")
    for _ in range(2):
        result = formcast(*job())
        assert result.status == 3
        assert "3 of 3 rows done, 0 closed early, 2 failed" in result.err
    lines = [json.loads(line) for line in OUT.read_text().splitlines()]
    assert [list(line)[3:] for line in lines] == [
        ["error", "meta"],
        ["error"],
        ["output", "finish_reason"],
    ]
    assert "context" in lines[1]["error"]


def test_a_job_resumes_from_a_half_written_line(formcast):
    write_rows(2)
    formcast(*job())
    whole = OUT.read_bytes()
    for cut in [*range(40), *range(40, len(whole), 7), len(whole) - 1]:
        OUT.write_bytes(whole[:cut])
        assert formcast(*job()).status == 0
        assert OUT.read_bytes() == whole
    OUT.write_bytes(whole[:-20] + bytes(100))
    formcast(*job())
    assert OUT.read_bytes() == whole


def test_a_finished_job_loads_no_model_and_a_removed_line_is_made_again(formcast, monkeypatch):
    write_rows(4)
    formcast(*job())
    lines = OUT.read_bytes().splitlines(keepends=True)
    OUT.write_bytes(b"".join(lines[:1] + lines[2:]))
    formcast(*job())
    assert sorted(OUT.read_bytes().splitlines(keepends=True)) == lines
    monkeypatch.setattr(settings, "load", None)
    assert formcast(*job()).status == 0


@needs_fork
def test_a_job_killed_at_ten_random_points_ends_with_one_line_a_row(formcast):
    write_rows(300)
    formcast(*job())
    whole = OUT.read_bytes()
    OUT.unlink()
    for size in sorted(random.Random(0).sample(range(len(whole) * 3 // 4), 10)):
        process = started(job("--batch-size", "4"))
        wait_for(size, process)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert formcast(*job()).status == 0
    assert OUT.read_bytes() == whole


@needs_fork
def test_a_second_run_is_kept_out_and_ctrl_c_stops_cleanly(formcast, capfd):
    write_rows(3000)
    process = started(job(), lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
    wait_for(1, process)
    os.kill(process.pid, signal.SIGSTOP)
    second = formcast(*job())
    os.kill(process.pid, signal.SIGCONT)
    os.kill(process.pid, signal.SIGINT)
    process.join()
    assert (second.status, process.exitcode) == (1, 130)
    assert "another run" in second.err
    assert "the same command resumes" in capfd.readouterr().err


@needs_fork
def test_a_job_resumes_after_a_full_disk(formcast, capfd):
    import resource

    write_rows(30)
    whole = formcast(*job(output=None)).out.encode()
    process = started(job(), lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)))
    process.join()
    assert (process.exitcode, OUT.stat().st_size) == (1, 1500)
    assert "cannot write out.jsonl" in capfd.readouterr().err
    assert formcast(*job()).status == 0
    assert OUT.read_bytes() == whole


@pytest.mark.parametrize(
    "change",
    [
        ["--seed", "6"],
        ["--temperature", "0"],
        ["--max-tokens", "9"],
        ["--raw"],
        ["--model", "other"],
        ["--regex", "[a-z]"],
        ["--template", "{text}"],
        ["--input", "other.csv"],
    ],
)
def test_another_jobs_output_is_not_resumed(formcast, change):
    write_rows(2)
    Path("other.csv").write_text("id,text\n0,x\n1,y\n")
    formcast(*job())
    for kept in (OUT.read_bytes()[:-5], OUT.read_bytes()[:50]):
        OUT.write_bytes(kept)
        result = formcast(*job(*change))
        assert (result.status, OUT.read_bytes()) == (1, kept)
        assert "different job" in result.err


@pytest.mark.parametrize(
    "content", [b"notes", b"a\nb\n", b"\n", b'{"row": 0}\n', b'{"row": 1}', b"[1]\n", bytes(9)]
)
def test_a_foreign_file_is_left_as_it_is(formcast, content):
    write_rows(2)
    OUT.write_bytes(content)
    result = formcast(*job())
    assert (result.status, OUT.read_bytes()) == (1, content)
    assert "not the output of a job" in result.err


@pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")
def test_a_new_output_is_as_private_as_its_input_and_nothing_is_left_beside_it(formcast):
    write_rows(2)
    Path("in.csv").chmod(0o600)
    formcast(*job())
    assert (OUT.stat().st_mode & 0o777, sorted(os.listdir())) == (0o600, ["in.csv", "out.jsonl"])
    OUT.chmod(0o644)
    formcast(*job())
    assert OUT.stat().st_mode & 0o777 == 0o644


def test_rows_with_the_same_prompt_draw_differently(formcast):
    Path("in.csv").write_text("text\n" + "same\n" * 5)
    assert len({line["output"] for line in formcast(*job(output=None)).lines}) > 1


def test_an_output_that_has_a_row_twice_is_refused(formcast):
    write_rows(2)
    formcast(*job())
    OUT.write_bytes(2 * OUT.read_bytes().splitlines(keepends=True)[0])
    assert "line 2: row 0 is there twice" in formcast(*job()).err


def test_the_input_is_never_the_output(formcast):
    write_rows(2)
    before = Path("in.csv").read_bytes()
    assert formcast(*job(output="in.csv")).status == 1
    assert Path("in.csv").read_bytes() == before


def test_a_budget_that_fits_no_output_stops_the_job_and_leaves_no_file(formcast):
    write_rows(2)
    result = formcast(*job("--regex", "(a1){40}", "--max-tokens", "2"))
    assert result.status == 1
    assert "BudgetError" in result.err
    assert not OUT.exists()


def test_an_output_that_the_budget_cuts_fails_its_row_unless_closing_is_asked_for(formcast):
    write_rows(2)
    tight = job(
        "--regex", "([a-z] ){1,99}\\.", "--max-tokens", "3", "--temperature", "0", output=None
    )
    failed, closed = formcast(*tight), formcast(*tight, "--on-limit", "close")
    assert (failed.status, closed.status) == (3, 0)
    assert all("--on-limit close" in line["error"] for line in failed.lines)
    assert {line["finish_reason"] for line in closed.lines} == {"closed"}
    assert failed.lines[0]["job"] == closed.lines[0]["job"]


def test_a_job_is_not_resumed_once_its_models_files_have_changed(formcast):
    write_rows(2)
    Path("model").mkdir()
    Path("model/model.safetensors").write_bytes(bytes(9000))
    formcast(*job("--model", "model"))
    first = OUT.read_bytes().splitlines(keepends=True)[0]
    for weights, status in (bytes(9000), 0), (bytes(8999) + b"1", 1):
        OUT.write_bytes(first)
        Path("model/model.safetensors").write_bytes(weights)
        result = formcast(*job("--model", "model"))
        assert (result.status, OUT.read_bytes() == first) == (status, bool(status))
    assert "the files of the model model have changed" in result.err


def test_a_job_of_a_later_format_is_refused(formcast):
    write_rows(2)
    formcast(*job())
    OUT.write_bytes(OUT.read_bytes().replace(b'"format": 1', b'"format": 2'))
    assert "a later release" in formcast(*job()).err


def test_an_input_that_changes_under_the_job_stops_it(formcast, quick_model, monkeypatch):
    def load(_):
        write_rows(5)
        return quick_model

    write_rows(2)
    monkeypatch.setattr(settings, "load", load)
    result = formcast(*job())
    assert result.status == 1
    assert "in.csv changed" in result.err


def replace_as_sed_does():
    Path("new").write_bytes(OUT.read_bytes())
    Path("new").replace(OUT)


def drop_the_first_line_in_place():
    OUT.write_bytes(OUT.read_bytes().partition(b"\n")[2])


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be replaced")
@pytest.mark.parametrize("row", [3, 9])
@pytest.mark.parametrize("meddle", [replace_as_sed_does, OUT.unlink, drop_the_first_line_in_place])
def test_an_output_changed_under_the_job_stops_it_and_the_same_command_completes_it(
    formcast, monkeypatch, meddle, row
):
    write_rows(10)
    whole = formcast(*job(output=None)).out.encode().splitlines()
    write = ResultLog.write

    def meddling(log, number, *line):
        write(log, number, *line)
        if number == row:
            meddle()

    with monkeypatch.context() as patched:
        patched.setattr(ResultLog, "write", meddling)
        result = formcast(*job())
    assert result.status == 1
    assert "replaced or deleted during the job: the same command completes it" in result.err
    assert "rows done" not in result.err
    assert formcast(*job()).status == 0
    assert sorted(OUT.read_bytes().splitlines()) == whole


@pytest.mark.parametrize("name", ["out.csv", "out.XLSX", "out.parquet", "out.html"])
def test_a_new_job_is_told_to_export_and_one_under_way_resumes(formcast, name):
    write_rows(2)
    result = formcast(*job(output=name))
    assert (result.status, Path(name).exists()) == (1, False)
    assert f"formcast export out.jsonl {name}" in result.err
    whole = formcast(*job(output=None)).out.encode()
    Path(name).write_bytes(whole[:30])
    assert formcast(*job(output=name)).status == 0
    assert Path(name).read_bytes() == whole


def test_the_summary_remarks_when_nearly_every_row_got_one_answer(formcast):
    write_rows(20)
    assert "same answer" not in formcast(*job()).err
    first, *others = map(json.loads, OUT.read_text("utf-8").splitlines())
    lines = [first, *(line | {"output": "billing"} for line in others)]
    OUT.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert '19 of 20 rows got the same answer, "billing"' in formcast(*job()).err

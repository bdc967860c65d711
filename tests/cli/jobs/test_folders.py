import json
import signal
import sys
from pathlib import Path

import pytest

from formcast import models
from formcast.cli import settings
from tests.cli.jobs.test_batch import OUT, needs_fork, started, wait_for
from tests.files.documents.writers import pdf, picture, scanned_page

pytestmark = pytest.mark.usefixtures("roomy_model")

TYPE = ["--choice", "a", "--choice", "b"]
JOB = ["run", *TYPE, "--input", "in", "--output", str(OUT)]


def save(**files):
    for name, content in files.items():
        path = Path("in", name.replace("__", "/").replace("_", "."))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def stored(path=OUT):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def texts():
    lines = stored()
    assert sorted(line["row"] for line in lines) == list(range(len(lines)))
    return {line["input"]["file"]: line["input"]["text"] for line in lines}


def test_each_document_is_a_row_and_one_that_cannot_be_read_says_why(formcast):
    save(a_pdf=pdf("One"), sub__b_html="<p>Two", c_pdf=pdf("x", encrypt="word"), _hidden="x")
    save(d_pdf=pdf(scanned_page), e_zip=b"PK\x03\x04", f_txt="\n")
    result = formcast("run", *TYPE, "--input", "in")
    first, locked, scan, archive, blank, last = result.lines
    assert result.status == 3
    assert first["input"] == {"file": "a.pdf", "text": "One"}
    assert (last["input"], "output" in last) == ({"file": "sub/b.html", "text": "Two"}, True)
    assert locked["error"].startswith("c.pdf is locked with a password")
    assert scan["error"].startswith("d.pdf holds a scan with no text")
    assert archive["error"].startswith("e.zip is not a PDF")
    assert blank["error"] == "f.txt has no text"


def test_one_document_is_an_input_and_a_text_file(formcast):
    save(a_pdf=pdf("One"))
    [line] = formcast("run", *TYPE, "--input", "in/a.pdf", "--template", "{file}: {text}").lines
    assert line["input"] == {"file": "a.pdf", "text": "One"}
    assert formcast("run", *TYPE, "--text-file", "in/a.pdf").lines in (["a"], ["b"])
    assert "no 'body'" in formcast("run", *TYPE, "--input", "in", "--text", "body").err


def test_added_files_are_appended_wherever_they_sort(formcast):
    save(m_txt="M", n_txt="N")
    formcast(*JOB)
    before = OUT.read_bytes()
    save(a_txt="A", z_txt="Z")
    assert "(2 in this run" in formcast(*JOB).err
    assert OUT.read_bytes().startswith(before)
    assert texts() == {"m.txt": "M", "n.txt": "N", "a.txt": "A", "z.txt": "Z"}


def test_a_changed_file_is_done_again_and_no_earlier_result_is_lost(formcast):
    save(a_txt="A", b_txt="B", c_txt="C", d_txt="D")
    formcast(*JOB)
    OUT.chmod(0o600)
    before = stored()
    Path("in/a.txt").unlink()
    save(b_txt="New")
    assert "(1 in this run" in formcast(*JOB).err
    assert texts() == {"b.txt": "New", "c.txt": "C", "d.txt": "D"}
    assert [line["row"] for line in stored() if "meta" in line] == [0]
    archive = Path("out.jsonl.outdated")
    assert stored(archive) == before[:2]
    assert OUT.stat().st_mode == archive.stat().st_mode
    assert "(0 in this run" in formcast(*JOB).err


def test_other_weights_are_refused_each_time_after_the_first_file_has_changed(formcast):
    save(a_txt="A", b_txt="B")
    Path("model").mkdir()
    Path("model/model.safetensors").write_bytes(b"first")
    formcast(*JOB, "--model", "model")
    save(a_txt="New")
    Path("model/model.safetensors").write_bytes(b"trained")
    for _ in range(2):
        assert "the files of the model model have changed" in formcast(*JOB, "--model", "model").err


@pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")
def test_a_new_output_is_as_private_as_its_most_private_document(formcast):
    save(a_txt="A", b_txt="B")
    Path("in/b.txt").chmod(0o600)
    formcast(*JOB)
    assert OUT.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_a_link_to_a_folder_above_gives_no_document_twice(formcast):
    save(sub__a_txt="A")
    Path("in/sub/up").symlink_to("..")
    formcast(*JOB)
    assert texts() == {"sub/a.txt": "A"}


def test_the_output_of_another_folder_is_left_as_it_is(formcast):
    save(a_txt="A")
    formcast(*JOB)
    before = OUT.read_bytes()
    Path("in/a.txt").rename("in/b.txt")
    result = formcast(*JOB)
    assert (result.status, OUT.read_bytes()) == (1, before)
    assert "other files than those of in" in result.err


def test_an_output_within_the_folder_is_no_document(formcast):
    save(a_txt="A")
    for _ in range(2):
        assert "1 of 1 row done" in formcast(*JOB, "--output", "in/out.jsonl").err


@needs_fork
@pytest.mark.parametrize("how", [[], ["--template", "{text}"]], ids=["task", "template"])
def test_a_folders_job_survives_being_killed(formcast, how):
    save(**{f"{number}_pdf": pdf(f"Bill {number}") for number in range(60)})
    job = [*JOB, *how, "--batch-size", "2"]
    # The children are then forked from a process whose threads have served calls.
    assert formcast("run", *TYPE, "--input", "in/0.pdf", *how).status == 0
    for size in 1, 2500, 5000:
        process = started(job)
        wait_for(size, process)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert formcast(*job).status == 0
    assert len(stored()) == 60
    assert texts() == {f"{number}.pdf": f"Bill {number}" for number in range(60)}


@pytest.mark.parametrize("how", [[], ["--template", "Is it red? {text}"]])
def test_a_model_that_can_see_is_given_a_scans_pages(formcast, monkeypatch, how):
    from tests.backends.vision_models import tiny_vision_model

    network, processor = tiny_vision_model("llava")
    seeing, counts = models.transformers(network, tokenizer=processor), set()
    place = seeing.backend.place_images
    monkeypatch.setattr(settings, "load", lambda _: seeing)
    monkeypatch.setattr(
        seeing.backend, "place_images", lambda ids, its: counts.add(len(its)) or place(ids, its)
    )
    save(a_pdf=pdf(scanned_page, scanned_page), b_png=picture(), c_png=picture()[:50])
    lines = formcast("run", *TYPE, "--input", "in", *how).lines
    assert (["output" in line for line in lines], counts) == ([True, True, False], {1, 2})

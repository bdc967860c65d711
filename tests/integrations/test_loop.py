"""From a folder of PDFs to a service, as docs/walkthrough.md goes, with a tiny random model."""

import json
import re
import runpy
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from formcast import integrations
from tests.cli.conftest import formcast  # noqa: F401
from tests.cli.export.review import Review, chromium, profile
from tests.server.serving import save_tiny_model
from tests.tasks.helpers import quote, record

pytestmark = pytest.mark.extras

SAMPLES = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "sample_invoices.py"))
SCHEMA = record(number=quote("the invoice's number"), currency={"enum": ["EUR", "GBP", "USD"]})


def invoices(name, count, seed):
    """Writes a folder and its examples, and gives each file's answer."""
    SAMPLES["write_invoices"](Path(name), count, seed)
    lines = [json.loads(line) for line in Path(f"{name}.jsonl").read_text().splitlines()]
    for line in lines:
        line["answer"] = {key: line["answer"][key] for key in SCHEMA["properties"]}
    Path(f"{name}.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return [line["answer"] for line in lines]


@contextmanager
def served(task):
    command = [sys.executable, "-m", "formcast", "serve", "--task", task, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            [url] = re.findall(r"http://127\.0\.0\.1:\d+/v1", process.stderr.readline())
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            process.terminate()


def parts(result):
    fields = result["fields"].items()
    places = {pointer: (field["value"], field["span"]) for pointer, field in fields}
    confidences = [result["confidence"], *(field["confidence"] for _, field in fields)]
    return result["output"], places, confidences


def test_corrected_pdfs_make_a_task_that_answers_alike_everywhere(formcast, ray):  # noqa: F811
    save_tiny_model("tiny")
    Path("invoice.json").write_text(json.dumps(SCHEMA))
    answers, later = invoices("inbox", 8, seed=1), invoices("later", 4, seed=2)
    untaught = ["--schema", "invoice.json", "--model", "tiny"]
    assert formcast("run", *untaught, "--input", "inbox", "--output", "first.jsonl").status == 0

    assert formcast("export", "first.jsonl", "review.html").status == 0
    with chromium() as browser, profile(browser) as context:
        review = Review(context, "review.html")
        for row, answer in enumerate(answers):
            review.open_row(row)
            review.select("/number", answer["number"])
            review.pick("/currency", answer["currency"])
            review.confirm()
        assert [line["answer"] for line in review.save("corrections.jsonl")] == answers

    fit = ["fit", *untaught, "--examples", "corrections.jsonl", "--output", "invoices.task"]
    assert formcast(*fit, "--json").lines[0]["texts"] == len(answers)
    task = ["--task", "invoices.task"]
    [figures] = formcast("evaluate", *task, "--examples", "later.jsonl", "--json").lines
    lines = formcast("run", *task, "--input", "later").lines
    right = [line["output"] == answer for line, answer in zip(lines, later, strict=True)]
    assert (figures["method"], figures["whole"]) == ("held out", sum(right) / len(right))
    assert figures["fields"]["/number"]["f1"] > 0

    texts = [line["input"]["text"] for line in lines]
    # Confidences vary in their last digits with the texts that share a batch.
    expected = [(*exact, pytest.approx(sure, abs=1e-3)) for *exact, sure in map(parts, lines)]
    with served("invoices.task") as client:
        results = client.post("/tasks/invoices", json={"input": texts}).json()["results"]
    assert [*map(parts, results)] == expected

    rows = ray.data.from_items([{"id": n, "body": it} for n, it in enumerate([*texts, None])])
    mapped = integrations.ray.run_task(rows, "invoices.task", text="body", actors=1)
    Path("invoices.task").unlink()  # As on a cluster, the actors cannot read it.
    *done, failed = sorted(mapped.take_all(), key=lambda row: row["id"])
    results = [it | {name: json.loads(it[name]) for name in ("output", "fields")} for it in done]
    assert [*map(parts, results)] == expected
    assert (failed["output"], failed["error"]) == (None, "the text is None: give a str")

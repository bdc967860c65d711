"""The command's peak memory as its files grow.

    python bench/command.py [ROWS ...]

It then measures a task over a folder of 200 PDFs and over one of 2,000.

Each job and export runs in a fresh process. The model is a stand-in with no weights, which would
hide what the command and the engine hold, and keeps no prefixes, which have their own bound.
"""

import csv
import itertools
import json
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from formcast import Vocabulary, models
from formcast.cli import main as formcast
from formcast.cli import settings

INPUTS = ("csv", "jsonl", "parquet", "xlsx")
EXPORTS = ("csv", "parquet", "xlsx", "html")
DOCUMENTS = (200, 2000)


class ByteTokenizer:
    has_chat_template = strips_leading_space = False

    def __init__(self):
        self.vocabulary = Vocabulary([bytes([byte]) for byte in range(256)] + [b""], eos_ids=[256])

    def encode_text(self, text):
        return list(text.encode())

    encode_prompt = encode_text


class IndifferentBackend:
    """Finds every byte as likely as any other."""

    device, context_length, cheap_rewind = "cpu", 4096, True
    max_slots = max_cached_tokens = decoder_start = None

    def __init__(self):
        self.tokenizer = ByteTokenizer()
        self._slots = itertools.count()

    def open(self, *_):
        return next(self._slots)

    def drop(self, *_):
        pass

    fork, truncate = open, drop

    def extend(self, extensions, ids=None):
        rows = sum(extension.logits for extension in extensions)
        return np.zeros((rows, 257 if ids is None else len(ids)), np.float32)


def write_inputs(folder, count):
    import pyarrow as pa
    import pyarrow.parquet as pq
    import xlsxwriter

    text = "Order {} has not arrived, and I was charged for it twice. Could you look into it?"
    rows = [{"id": str(number), "text": text.format(number)} for number in range(count)]
    table = [["id", "text"], *(list(row.values()) for row in rows)]
    with open(folder / "in.csv", "w", newline="") as file:
        csv.writer(file).writerows(table)
    (folder / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pq.write_table(pa.Table.from_pylist(rows), folder / "in.parquet")
    with xlsxwriter.Workbook(folder / "in.xlsx") as book:
        sheet = book.add_worksheet()
        for number, cells in enumerate(table):
            sheet.write_row(number, 0, cells)


def write_documents(folder, count):
    from reportlab.pdfgen.canvas import Canvas

    folder.mkdir()
    for number in range(count):
        canvas = Canvas(str(folder / f"{number}.pdf"))
        for line in range(20):
            canvas.drawString(72, 700 - 14 * line, f"Order {number}, item {line}: a box of bolts")
            canvas.drawRightString(500, 700 - 14 * line, f"{line * 3.5:.2f}")
        canvas.save()


def peak_megabytes(*arguments):
    settings.load = lambda _: models.Model(IndifferentBackend(), prefix_tokens=0)
    try:
        formcast([str(argument) for argument in arguments])
    except SystemExit as stopped:
        if stopped.code:
            raise RuntimeError(f"formcast exited with {stopped.code}") from None
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(folder, count):
    in_fresh_process(write_inputs, folder, count)
    results = folder / "out.jsonl"
    for kind in INPUTS:
        results.unlink(missing_ok=True)
        job = ["--regex", "[ab]", "--input", folder / f"in.{kind}", "--template", "{id}"]
        yield f"Job on .{kind}", in_fresh_process(peak_megabytes, "run", *job, "--output", results)
    for kind in EXPORTS:
        target = folder / f"{count}.{kind}"
        yield f"Export to .{kind}", in_fresh_process(peak_megabytes, "export", results, target)


def measure_documents(folder, count):
    documents, results = folder / str(count), folder / f"{count}.jsonl"
    in_fresh_process(write_documents, documents, count)
    job = ["--choice", "a", "--choice", "b", "--input", documents, "--output", results]
    yield "Task on a folder of PDFs", in_fresh_process(peak_megabytes, "run", *job)


def report(measured, counts, unit):
    with tempfile.TemporaryDirectory() as folder:
        peaks = [dict(measured(Path(folder), count)) for count in counts]
    print("| Peak memory, MB |", *(f"{count:,} {unit} |" for count in counts))
    print("|---" * (len(counts) + 1) + "|")
    for name in peaks[0]:
        print(f"| {name} |", *(f"{peak[name]:.0f} |" for peak in peaks))
    print(flush=True)


def main():
    report(measure, [int(count) for count in sys.argv[1:]] or [2_000, 20_000], "rows")
    report(measure_documents, DOCUMENTS, "documents")


if __name__ == "__main__":
    main()

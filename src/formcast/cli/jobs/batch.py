"""`formcast run --input`: a line of output for each row of a file, however often it is stopped."""

import hashlib
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from formcast.cli.console import Status, tell
from formcast.cli.jobs.identity import identify
from formcast.cli.jobs.job import Job
from formcast.cli.jobs.progress import progress
from formcast.cli.jobs.result_log import ResultLog, open_log
from formcast.cli.runners import PromptRunner, Runner, TaskRunner
from formcast.cli.values import jsonable
from formcast.errors import FormcastError
from formcast.files.errors import RowError
from formcast.files.messages import counted
from formcast.files.row import InputRow
from formcast.files.rows import Input
from formcast.ir import Reader

if TYPE_CHECKING:
    from formcast.api import Completion

Outcome = dict[str, Any]
"""A line's keys after "input": the output and what is known of it, or "error"."""

_WINDOW = 256
"""Rows held at once: enough to keep the model's batch full while short rows pass long ones."""


def run_job(job: Job, path: Path | None) -> Status:
    total = job.rows.count
    with open_log(path, total) as log:
        job_id, job = identify(job, log)
        log.resume(job_id)
        tally, started = log.tally, time.monotonic()
        before = tally.done
        if 0 < before < total:
            tell(f"resuming: {before:,} of {counted(total, 'row')} are in {log.name}")
        try:
            if before < total:
                _work(job, log, shares_terminal=path is None and sys.stdout.isatty())
        except KeyboardInterrupt:
            advice = "; the same command resumes" if path else ""
            tell(f"interrupted: {tally.summary(total)}{advice}")
            return Status.INTERRUPTED
        log.ensure_intact()
    seconds = time.monotonic() - started
    tell(f"{tally.summary(total)} ({tally.done - before:,} in this run, {seconds:.1f} s)")
    if sameness := tally.sameness():
        fix = "--examples" if job.task else "--text in place of --template"
        tell(f"{sameness}. If that is not right, try {fix}, or a larger --model")
    return Status.ROWS_FAILED if tally.failed else Status.DONE


def _work(job: Job, log: ResultLog, *, shares_terminal: bool) -> None:
    given = job.settings, job.output_type.grammar
    runner = PromptRunner(*given) if job.task is None else TaskRunner(*given, job.task)
    size = max(_WINDOW, 4 * (job.settings.batch_size or 0))
    # A bar would be torn by results that go to the same terminal.
    bar = sys.stderr.isatty() and not shares_terminal
    with progress(log.tally, job.rows.count, bar=bar) as advance:
        for window in _windows(job.rows, log, size):
            for number, outcome in _in_order(window, _outcomes(window, job, runner)):
                log.write(number, window[number].cells, outcome)
                advance()


def _windows(rows: Input, log: ResultLog, size: int) -> Iterator[dict[int, InputRow]]:
    """The rows that have no line yet, by their numbers, `size` at a time."""
    numbered = zip(range(rows.count), rows, strict=False)
    waiting = ((number, row) for number, row in numbered if number not in log)
    while True:
        try:
            window = dict(islice(waiting, size))
        finally:
            # Rows read after a change, or a failure to read them, are not this job's.
            rows.file.ensure_unchanged()
        if not window:
            return
        yield window


def _in_order(
    window: dict[int, InputRow], outcomes: Iterator[tuple[int, Outcome]]
) -> Iterator[tuple[int, Outcome]]:
    """Each outcome as soon as those of all rows before it are out."""
    early: dict[int, Outcome] = {}
    for number in window:
        while number not in early:
            early.update([next(outcomes)])
        yield number, early.pop(number)


def _outcomes(
    window: dict[int, InputRow], job: Job, runner: Runner
) -> Iterator[tuple[int, Outcome]]:
    texts = {}
    for number, row in window.items():
        try:
            if fault := row.fault(job.template.columns):
                raise RowError(fault)
            texts[number] = job.template.fill(row.cells)
        except RowError as error:
            yield number, {"error": str(error)}
    numbers, seed = list(texts), job.settings.seed
    seeds = None if seed is None else _seeds(seed, numbers)
    for place, completion in runner.complete(list(texts.values()), seeds):
        yield numbers[place], _outcome(completion, job.output_type.grammar.reader)


def _seeds(seed: int, numbers: Sequence[int]) -> list[int]:
    """A seed for each row, from its number alone, so that stopping a job changes no result."""
    digests = (hashlib.sha256(f"{seed}:{number}".encode()).digest() for number in numbers)
    return [int.from_bytes(digest[:7]) for digest in digests]


def _outcome(completion: "Completion", reader: Reader) -> Outcome:
    try:
        outcome = {
            "output": jsonable(completion, reader),
            "finish_reason": completion.finish_reason,
        }
    except FormcastError as error:
        return {"error": str(error)}
    if completion.fields is None:
        return outcome
    fields = {
        pointer: {"value": field.value, "confidence": field.confidence, "span": field.span}
        | ({"alternatives": field.alternatives} if field.alternatives else {})
        for pointer, field in completion.fields.items()
    }
    return outcome | {"confidence": completion.confidence, "fields": fields}

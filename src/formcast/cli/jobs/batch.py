"""`formcast run --input`: a line of output for each row of a file, however often it is stopped."""

import hashlib
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from formcast.cli.console import Status, counted, json_line, tell
from formcast.cli.inputs.row import InputRow
from formcast.cli.inputs.rows import Input
from formcast.cli.inputs.template import RowError
from formcast.cli.jobs.progress import progress
from formcast.cli.jobs.result_log import ResultLog, Tally, open_log
from formcast.cli.output_types import OutputType
from formcast.cli.settings import Runner, Settings
from formcast.cli.values import jsonable
from formcast.errors import FormcastError
from formcast.ir import Reader

if TYPE_CHECKING:
    from formcast.api import Completion

Outcome = dict[str, Any]
"""A line's last fields: "output" and "finish_reason", or "error"."""

_WINDOW = 256
"""Rows held at once: enough to keep the model's batch full while short rows pass long ones."""


def run_job(rows: Input, output_type: OutputType, settings: Settings, path: Path | None) -> Status:
    job = _job_hash(rows, output_type, settings)
    with open_log(path, job, rows.count) as log:
        tally, started = log.tally, time.monotonic()
        before = tally.done
        if 0 < before < rows.count:
            tell(f"resuming: {before:,} of {counted(rows.count, 'row')} are in {log.name}")
        try:
            if before < rows.count:
                _work(rows, Runner(settings, output_type.grammar), settings, log, path)
        except KeyboardInterrupt:
            advice = "; the same command resumes" if path else ""
            tell(f"interrupted: {_summary(tally, rows.count)}{advice}")
            return Status.INTERRUPTED
    seconds = time.monotonic() - started
    tell(f"{_summary(tally, rows.count)} ({tally.done - before:,} in this run, {seconds:.1f} s)")
    return Status.ROWS_FAILED if tally.failed else Status.DONE


def _job_hash(rows: Input, output_type: OutputType, settings: Settings) -> str:
    parts = [rows.digest, rows.template.text, output_type.identity, settings.identity()]
    return hashlib.sha256(json_line(parts)).hexdigest()[:12]


def _summary(tally: Tally, total: int) -> str:
    return (
        f"{tally.done:,} of {counted(total, 'row')} done, {tally.closed:,} closed early, "
        f"{tally.failed:,} failed"
    )


def _work(
    rows: Input, runner: Runner, settings: Settings, log: ResultLog, path: Path | None
) -> None:
    # A bar would be torn by results that go to the same terminal.
    bar = sys.stderr.isatty() and not (path is None and sys.stdout.isatty())
    with progress(log.tally, rows.count, bar=bar) as advance:
        for window in _windows(rows, log, max(_WINDOW, 4 * (settings.batch_size or 0))):
            for number, outcome in _in_order(window, _outcomes(window, rows, runner, settings)):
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
    window: dict[int, InputRow], rows: Input, runner: Runner, settings: Settings
) -> Iterator[tuple[int, Outcome]]:
    prompts = {}
    for number, row in window.items():
        try:
            if row.error:
                raise RowError(row.error)
            prompts[number] = runner.prompt(rows.template.fill(row.cells))
        except RowError as error:
            yield number, {"error": str(error)}
    numbers = list(prompts)
    seeds = None if settings.seed is None else _seeds(settings.seed, numbers)
    for chunk in runner.stream(list(prompts.values()), seeds):
        if chunk.completion is not None:
            yield numbers[chunk.index], _outcome(chunk.completion, runner.reader)


def _seeds(seed: int, numbers: Sequence[int]) -> list[int]:
    """A seed for each row, from its number alone, so that stopping a job changes no result."""
    digests = (hashlib.sha256(f"{seed}:{number}".encode()).digest() for number in numbers)
    return [int.from_bytes(digest[:7]) for digest in digests]


def _outcome(completion: "Completion", reader: Reader) -> Outcome:
    try:
        return {"output": jsonable(completion, reader), "finish_reason": completion.finish_reason}
    except FormcastError as error:
        return {"error": str(error)}

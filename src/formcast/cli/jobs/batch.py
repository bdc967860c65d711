"""`formcast run --input`: a line of output for each row of a file, however often it is stopped."""

import hashlib
import sys
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from formcast.cli.console import Status, message_of, stdout, tell
from formcast.cli.jobs.identity import identify
from formcast.cli.jobs.job import Job
from formcast.cli.jobs.pending import Pending, pending_rows
from formcast.cli.jobs.progress import progress
from formcast.cli.jobs.weights import weights_digest
from formcast.cli.runners import Request, Runner, runner_for
from formcast.cli.settings import DEFAULT_MODEL, model_for
from formcast.cli.values import answer_schema, whole_value
from formcast.errors import FormcastError, ServerError
from formcast.files.documents.folder import Folder
from formcast.files.errors import FileError, RowError
from formcast.files.remarks import counted
from formcast.files.results.lines import FORMAT, evidence_json
from formcast.files.results.log import ResultLog, open_log
from formcast.files.tables.row import spelling_in

if TYPE_CHECKING:
    from formcast.api import Completion
    from formcast.models import AnyModel

Outcome = dict[str, Any]
"""A line's keys after "input": the output and what is known of it, or "error"."""


def run_job(job: Job, path: Path | None, *, trust_output: bool = False) -> Status:
    path = None if str(path) == "-" else path
    on_stdout = nullcontext(ResultLog("standard output", stdout.get().buffer))
    advice = "; the same command resumes" if path else ""
    with open_log(path, job.rows.paths()) if path else on_stdout as log:
        job_id, job = identify(job, log, trust_output)
        total = job.rows.count
        # A folder may have had more files than it has now.
        log.resume(job_id, None if isinstance(job.rows, Folder) else total)
        pending = pending_rows(job.rows, log)
        tally, started = log.tally, time.monotonic()
        before = tally.done
        if 0 < before < total:
            tell(f"resuming: {before:,} of {counted(total, 'row')} are in {log.name}")
        try:
            if before < total:
                _run_rows(job, pending, log, shares_terminal=path is None and stdout.get().isatty())
        except KeyboardInterrupt:
            tell(f"interrupted: {tally.summary(total)}{advice}")
            return Status.INTERRUPTED
        except ServerError as error:
            tell(f"ServerError: {error}\nstopped: {tally.summary(total)}{advice}")
            return Status.ERROR
        log.ensure_intact()
    seconds = time.monotonic() - started
    tell(f"{tally.summary(total)} ({tally.done - before:,} in this run, {seconds:.1f} s)")
    if remark := tally.same_answer_remark():
        fix = "more examples" if job.task else "--text in place of --template"
        tell(f"{remark}. If that is not right, try {fix}, or a larger --model")
    return Status.ROWS_FAILED if tally.failed else Status.DONE


def _run_rows(job: Job, rows: Iterator[Pending], log: ResultLog, *, shares_terminal: bool) -> None:
    model = model_for(job.output_type.grammar, job.settings)
    weights = _checked_weights(model, job, log)
    runner = runner_for(model, job.output_type.grammar, job.settings, job.task)
    # A bar would be torn by results that go to the same terminal.
    bar = sys.stderr.isatty() and not shares_terminal
    with (
        progress(log.tally, job.rows.count, bar=bar) as advance,
        closing(_outcomes(job, rows, runner)) as outcomes,
    ):
        for (number, row, _, digest), outcome in outcomes:
            if digest is not None:
                outcome["digest"] = digest
            if number == 0 and not job.is_migrated:
                outcome["meta"] = _meta(job, row.cells, weights)
            log.write(number, row.cells, outcome)
            advance()


def _checked_weights(model: "AnyModel", job: Job, log: ResultLog) -> str | None:
    """What identifies the model's weights. Raises if the stored lines came from others."""
    if model.origin is not None and model.origin.base_url is not None:
        # Without --model, only the server says which model this is.
        weights: str | None = model.origin.name
        change = f"the server now has the model {weights}"
    else:
        weights = weights_digest(name := job.settings.model or DEFAULT_MODEL)
        change = f"the files of the model {name} have changed"
    if weights and log.meta.get("weights") not in (None, weights):
        raise FileError(
            f"{log.name} holds the output of a different job: {change}. It was left as it is: "
            "give another --output"
        )
    return weights


def _outcomes(
    job: Job, rows: Iterator[Pending], runner: Runner
) -> Generator[tuple[Pending, Outcome], None, None]:
    under_way: deque[tuple[Pending, Outcome]] = deque()

    def requests() -> Iterator[Request | None]:
        for pending in rows:
            try:
                request, failure = _request(job, pending, runner), {}
            except FormcastError as error:
                request, failure = None, {"error": str(error)}
            under_way.append((pending._replace(document=None), failure))
            yield request

    with closing(runner.complete(requests())) as completions:
        for completion in completions:
            pending, failure = under_way.popleft()
            yield pending, failure if completion is None else _outcome(completion, job)


def _request(job: Job, pending: Pending, runner: Runner) -> Request:
    from formcast.chat.images import read_image

    if fault := pending.row.fault(job.template.columns):
        raise RowError(fault)
    images = pending.document.images_for(runner.can_see) if pending.document else ()
    if pending.document and not (images or pending.document.text.strip()):
        raise RowError(f"{pending.document.name} has no text")
    for image in images:  # A damaged image must fail its own row, and not the whole batch.
        read_image(image, f"a page of {pending.row.cells['file']}")
    cells, seed = pending.row.cells, job.settings.seed
    text = cells["text"] if images and job.task else job.template.fill(cells)
    return Request(text, images, None if seed is None else _seed(seed, pending.number))


def _seed(seed: int, number: int) -> int:
    """A row's seed depends only on its number, so that stopping a job changes no result."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{number}".encode()).digest()[:7])


def _outcome(completion: "Completion", job: Job) -> Outcome:
    try:
        output = whole_value(completion, job.output_type.grammar.reader, job.settings)
    except FormcastError as error:
        return {"error": message_of(error)}
    return {"output": output, "finish_reason": completion.finish_reason} | evidence_json(completion)


def _meta(job: Job, cells: dict[str, Any], weights: str | None) -> dict[str, Any]:
    """What the line of row 0 says about the whole job."""
    named = job.template.text
    column = None if job.task is None else spelling_in(cells, named) or named
    schema = answer_schema(job.output_type.grammar)
    return {"format": FORMAT, "schema": schema, "text": column, "weights": weights}

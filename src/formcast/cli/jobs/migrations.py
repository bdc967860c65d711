"""Recognizes the jobs that earlier releases began, so that the same command resumes them.

Their lines have no "meta". A job keeps the id that it was begun under.

    64e9aad   The default model was another. The id of a `--type` that is a `Grammar` was one hash
              of the command and the grammar's nodes, which no other build can compute.
    a0f0106   A task's id had the type's descriptions as a sorted list, with no places, and a
              template's id had none. Both releases read a workbook's hidden rows and columns.
"""

from collections.abc import Iterator
from dataclasses import replace

from formcast.cli.console import tell
from formcast.cli.jobs.job import Job
from formcast.cli.jobs.line_check import lines_fit
from formcast.cli.type_identity import descriptions
from formcast.files.errors import FileError
from formcast.files.office.package import ZIP_MAGIC
from formcast.files.results.log import ResultLog
from formcast.files.tables.table import Table

FIRST_DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def earlier_commands(job: Job) -> Iterator[tuple[str, Job]]:
    """Each hash that an earlier release gave this command, with the job as that release ran it."""
    reader = job.output_type.grammar.reader
    described = sorted(text for _, text in descriptions([reader.schema(), reader.tools()]))
    job = replace(job, is_migrated=True)
    for rows in _table_readings(job):
        for begun in replace(job, rows=rows), _on_first_default_model(replace(job, rows=rows)):
            yield begun.command_hash(described if job.task else []), begun


def unchecked_job(stored: str, job: Job, log: ResultLog, is_trusted: bool) -> Job | None:
    """The job, if 64e9aad may have begun `log` with it. That takes the user's --trust-output."""
    is_one_hash = "-" not in stored and job.output_type.grammar_hash and job.task is None
    if not (is_one_hash and isinstance(job.rows, Table) and lines_fit(job, log)):
        return None
    doubt = "its template, model and options cannot be checked"
    if not is_trusted:
        raise FileError(
            f"{log.name} was begun by an earlier release. Its rows and outputs fit this job, but "
            f"{doubt}. If they are as they were, give --trust-output; or give another --output"
        )
    tell(f"{log.name} is taken for this job's, though {doubt}")
    return _on_first_default_model(replace(job, is_migrated=True))


def _table_readings(job: Job) -> Iterator[Table]:
    if isinstance(rows := job.rows, Table):
        yield rows
        if rows.file.magic == ZIP_MAGIC:
            yield Table(rows.file, rows.columns, rows.options._replace(with_hidden=True))


def _on_first_default_model(job: Job) -> Job:
    model = job.settings.model or FIRST_DEFAULT_MODEL
    return replace(job, settings=replace(job.settings, model=model))

"""A job's id, which each line of its output carries, and whose lines a command may go on from.

The id is a hash of what the user gave: the rows, the prompt, the type, the model and the options.
That is the same in every release, but for one case. A `--type` that is a `Grammar` does not say how
it was built, so only its nodes tell whether it was edited, and any release may lower the same
source to other nodes. Such a job's id therefore has three parts:

    5d0c9a41b7e2-9f1c03-07aa31c4
    the command  |      the grammar's nodes
                 the build of Formcast that made them

Under one build, the whole id must match. Under another the nodes say nothing, so the command must
match and the stored outputs must fit the type. Release 0.1 put the nodes and the command into one
hash, which no other build can compute: there, the stored rows and outputs are all the evidence.
"""

import hashlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import formcast
from formcast.cli.console import tell
from formcast.cli.jobs.evidence import lines_fit
from formcast.cli.jobs.job import Job
from formcast.cli.jobs.result_log import ResultLog
from formcast.cli.settings import EARLIER_DEFAULT_MODEL
from formcast.files.json_lines import json_line


def identify(job: Job, log: ResultLog) -> tuple[str, Job]:
    """The id to write under, and the job as it was begun. `log` refuses any but its own."""
    stored = log.stored_id()
    earlier = replace(
        job, settings=replace(job.settings, model=job.settings.model or EARLIER_DEFAULT_MODEL)
    )
    for candidate in job, earlier:
        if stored == job_id(candidate):
            return stored, candidate
    if stored and job.output_type.nodes:
        command, *lowering = stored.split("-")
        if not lowering and job.task is None and lines_fit(job, log):
            tell(
                f"{log.name} was begun by an earlier release. Its rows and outputs fit this job, "
                "but its template, model and options cannot be checked: if you have changed "
                "them, give another --output"
            )
            return stored, earlier
        for candidate in job, earlier:
            is_rebuilt = lowering and lowering[0] != _build() and command == _command(candidate)
            if is_rebuilt and lines_fit(job, log):
                return stored, candidate
    return job_id(job), job


def job_id(job: Job) -> str:
    if job.output_type.nodes is None:
        return _command(job)
    return f"{_command(job)}-{_build()}-{job.output_type.nodes[:8]}"


def _command(job: Job) -> str:
    prompt = job.template.text
    asked = prompt if job.task is None else [prompt, job.task.identity(job.output_type.grammar)]
    parts = [job.rows.digest, asked, job.output_type.identity, job.settings.identity()]
    return hashlib.sha256(json_line(parts)).hexdigest()[:12]


@cache
def _build() -> str:
    """A hash of the sources, since the version stays the same from one commit to the next."""
    sources = sorted(Path(formcast.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:6]

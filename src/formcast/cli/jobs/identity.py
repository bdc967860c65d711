"""A job's id. Each line of the output carries it, and a job resumes only from its own lines.

The id is a hash of what the user gave: the rows, the prompt, the type, the model and the options.
That is the same in every release, but for one case. A `--type` that is a `Grammar` does not say how
it was built, so only its nodes tell whether it was edited, and any release may lower the same
source to other nodes. Such a job's id therefore has three parts:

    5d0c9a41b7e2-9f1c03-07aa31c4
    the command  |      the grammar's nodes
                 the build of Formcast that made them

Under one build, the whole id must match. Under another the nodes may differ, and then the stored
outputs must fit the type. `migrations` has the ids that earlier releases gave.
"""

import hashlib
from functools import cache
from pathlib import Path

import formcast
from formcast.cli.jobs import migrations
from formcast.cli.jobs.job import Job
from formcast.cli.jobs.line_check import lines_fit
from formcast.files.results.log import ResultLog


def identify(job: Job, log: ResultLog, trust_output: bool) -> tuple[str, Job]:
    """The id to write under, and the job as it was begun. `log.resume` refuses other ids' lines."""
    if (stored := log.stored_id()) is None:
        return job_id(job), job
    if _is_id_of(stored, job.command_hash(), job, log):
        return stored, job
    if not log.has_meta():
        for command, begun in migrations.earlier_commands(job):
            if _is_id_of(stored, command, begun, log):
                return stored, begun
        if unchecked := migrations.unchecked_job(stored, job, log, trust_output):
            return stored, unchecked
    return job_id(job), job


def job_id(job: Job) -> str:
    if job.output_type.grammar_hash is None:
        return job.command_hash()
    return f"{job.command_hash()}-{_build()}-{job.output_type.grammar_hash[:8]}"


def _is_id_of(stored: str, command: str, job: Job, log: ResultLog) -> bool:
    if job.output_type.grammar_hash is None:
        return stored == command
    match stored.split("-"):
        case [its_command, build, nodes] if its_command == command:
            is_same = nodes == job.output_type.grammar_hash[:8]
            return is_same or (build != _build() and lines_fit(job, log))
    return False


@cache
def _build() -> str:
    """A hash of the sources, since the version stays the same from one commit to the next."""
    sources = sorted(Path(formcast.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:6]

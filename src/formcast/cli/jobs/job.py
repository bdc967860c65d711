"""All that a batch job is given."""

from dataclasses import dataclass

from formcast.cli.jobs.template import Template, TextColumn
from formcast.cli.output_types import OutputType
from formcast.cli.settings import Settings
from formcast.cli.task import TaskOptions
from formcast.files.rows import Input


@dataclass(frozen=True, slots=True)
class Job:
    rows: Input
    template: Template | TextColumn
    output_type: OutputType
    settings: Settings
    task: TaskOptions | None
    """`None` if the template gives the whole prompt."""

"""All that a batch job is given."""

from dataclasses import dataclass

from formcast.cli.inputs.rows import Input
from formcast.cli.inputs.template import Template
from formcast.cli.output_types import OutputType
from formcast.cli.settings import Settings


@dataclass(frozen=True, slots=True)
class Job:
    rows: Input
    template: Template
    output_type: OutputType
    settings: Settings
    task: None = None

"""All that a batch job is given."""

import hashlib
from dataclasses import dataclass
from typing import Any

from formcast.cli.jobs.template import PromptTemplate, TextColumn
from formcast.cli.output_types import OutputType
from formcast.cli.settings import RunSettings
from formcast.cli.tasks.source import TaskSource
from formcast.cli.type_identity import descriptions
from formcast.files.documents.folder import Folder
from formcast.files.json_lines import json_line
from formcast.files.tables.table import Table


@dataclass(frozen=True, slots=True)
class Job:
    rows: Table | Folder
    template: PromptTemplate | TextColumn
    output_type: OutputType
    settings: RunSettings
    task: TaskSource | None
    """`None` if the template gives the whole prompt."""
    is_migrated: bool = False
    """Whether it keeps an id that an earlier release gave it. Its lines then have no "meta"."""

    def command_hash(self, described: list[Any] | None = None) -> str:
        """A hash of all that bears on the answers. Only a migration gives `described`.

        A folder's files are left out, so that it may gain more. Each line has its file's digest.
        """
        if described is None:
            # A task shows the model the type's descriptions, and a chat template shows the tools'.
            reader = self.output_type.grammar.reader
            shown = {"schema": reader.schema() if self.task else None, "tools": reader.tools()}
            described = sorted(descriptions(shown))
        asked: Any = self.template.text
        if self.task is not None:
            asked = [asked, self.task.identity() | {"descriptions": described}]
        elif described:
            asked = [asked, described]
        rows = self.rows.digest if isinstance(self.rows, Table) else "documents"
        parts = [rows, asked, self.output_type.identity, self.settings.identity()]
        return hashlib.sha256(json_line(parts)).hexdigest()[:12]

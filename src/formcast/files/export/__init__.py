"""Writes a job's output as CSV, a workbook, Parquet or a page to review.

To add a format, write a function of the `Results` and a path, and list it in `_WRITERS`. One that
writes a table takes its columns and its rows from `columns.Tables`.
"""

import os
from functools import partial
from pathlib import Path

from formcast.errors import OptionError
from formcast.files.drafts import draft_of, writing
from formcast.files.errors import FileError
from formcast.files.export.page import write_page
from formcast.files.export.workbook import write_workbook
from formcast.files.export.writers import write_csv, write_parquet
from formcast.files.input_file import open_input
from formcast.files.results.reader import Results

_WRITERS = {
    ".csv": write_csv,
    ".xlsx": write_workbook,
    ".parquet": write_parquet,
    ".html": write_page,
}
SUFFIXES = tuple(_WRITERS)


def export_results(source: Path, target: Path, *, overwrite: bool = False) -> int:
    """Writes `target` in the format that its suffix names, and returns the number of rows."""
    write = _WRITERS.get(target.suffix.lower())
    if write is None:
        raise OptionError(
            f"cannot export to {target}: end its name in one of {', '.join(SUFFIXES)}"
        )
    with open_input(source) as file:
        # What is read from a pipe or from gzip is a temporary copy, which only its owner may read.
        data = file.data.fileno()
        check = partial(_check_target, [data, source], overwrite=overwrite)
        with draft_of(target, [data], check) as draft, writing(target):
            write(results := Results(file), draft)
    return len(results)


def _check_target(sources: list[Path | int], target: Path, *, overwrite: bool) -> None:
    if target.exists():
        if any(os.path.samefile(target, it) for it in filter(os.path.exists, sources)):
            raise FileError(f"{target} is the job's output itself: export to another name")
        if not target.is_file():
            raise FileError(f"{target} is a folder, a pipe or a device: export to another name")
    if os.path.lexists(target) and not overwrite:
        raise FileError(f"{target} exists: export to another name, or replace it with --overwrite")

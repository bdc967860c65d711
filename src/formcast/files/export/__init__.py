"""Writes a job's output as CSV, a workbook, Parquet or a page to review."""

from pathlib import Path

from formcast.errors import OptionError
from formcast.files.export.page import write_page
from formcast.files.export.target import draft_of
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
    with open_input(source) as file, draft_of(target, file, overwrite=overwrite) as draft:
        results = Results(file)
        write(results, draft)
    return len(results)

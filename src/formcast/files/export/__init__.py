"""Writes a job's output as CSV, a workbook, Parquet or a page to review."""

import os
from pathlib import Path

from formcast.errors import OptionError
from formcast.files.errors import FileError
from formcast.files.export.page import write_page
from formcast.files.export.results import Results
from formcast.files.export.writers import write_csv, write_parquet, write_workbook
from formcast.files.input_file import open_input

_WRITERS = {
    ".csv": write_csv,
    ".xlsx": write_workbook,
    ".parquet": write_parquet,
    ".html": write_page,
}
SUFFIXES = tuple(_WRITERS)


def export_results(source: Path, target: Path) -> int:
    """Writes `target` in the format that its suffix names, and returns the number of rows."""
    write = _WRITERS.get(target.suffix.lower())
    if write is None:
        raise OptionError(
            f"cannot export to {target}: end its name in one of {', '.join(SUFFIXES)}"
        )
    if source.exists() and target.exists() and source.samefile(target):
        raise OptionError(f"{target} is the job's output itself: export to another name")
    # The target is replaced only once the new one is whole.
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    with open_input(source) as file:
        results = Results(file)
        try:
            write(results, draft)
            draft.replace(target)
        except OSError as error:
            raise FileError(f"cannot write {target}: {error.strerror or error}") from None
        finally:
            draft.unlink(missing_ok=True)
    return len(results)

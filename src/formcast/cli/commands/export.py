"""`formcast export`: a job's output as CSV, a workbook, Parquet or a page to review."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from formcast.cli.console import tell
from formcast.files.export import export_results
from formcast.files.remarks import counted


def export(
    results: Annotated[Path, Argument(help="A job's output, finished or not.")],
    target: Annotated[Path, Argument(help="A .csv, .xlsx, .parquet or .html file to write.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the target.")] = False,
) -> None:
    """Turn a job's output into a table, or a page to review."""
    rows = export_results(results, target, overwrite=overwrite)
    tell(f"wrote {counted(rows, 'row')} to {target}")

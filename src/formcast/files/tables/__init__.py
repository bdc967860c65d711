"""Reads a file of rows: delimited text, JSON, a workbook, Parquet, or plain lines.

Each format has a module that yields an `InputRow` for each row. To add a format, write such a
module and add a case to `_reader` in `table.py`. A format with a header line can leave the finding
of that line to `header.py`, as `delimited.py` and `workbook.py` do.
"""

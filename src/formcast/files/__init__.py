"""Reads and writes the files that users have. It knows nothing of models or of the command.

    documents/   PDF, Word, HTML, e-mail and text as a `Document`, and a folder of those
    tables/      CSV, JSON, workbooks and Parquet as the rows of a `Table`
    examples/    a table, a job's output or the review page's file as a task's examples
    results/     a job's output: written a line at a time, and read back
    export/      a job's output as CSV, a workbook, Parquet or a page to review
    office/      what Word files and workbooks are made of

A new format is a module in `documents/`, `tables/` or `export/`. The `__init__.py` of each says
where to register it. The modules beside this one are what those folders share.
"""

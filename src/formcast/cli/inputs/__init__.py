"""Reads the rows of a file: text tables, JSON, plain lines, workbooks and Parquet."""

"""Reads the files that users have: text tables, JSON, plain lines, workbooks and Parquet."""

"""Reads a task's examples from a labelled table, a job's output, or the review page's file.

reader.py      finds each row's text, answer and spans
columns.py     puts an answer together from a column for each field
spellings.py   turns an answer such as `TRUE` or `price; speed` into a value of the type
"""

"""A batch job's output, which has a line of JSON for each row. `docs/command.md` gives the format.

lines.py    what a line holds
log.py      appends lines, and knows which rows have one, so that a job can resume
tally.py    counts them, for a job's progress and its summary
reader.py   reads them back in the order of their rows, for an export
"""

"""A batch job's output, with a line of JSON for each row. `docs/command.md` gives the format."""

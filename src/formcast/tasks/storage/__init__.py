"""A task as a file: data alone, with no pickle and no code."""

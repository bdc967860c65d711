"""A task's examples, from the files that users label. Start at `reader.py`."""

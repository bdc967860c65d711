"""Batch jobs: a line of output for each row of the input, however often they are stopped."""

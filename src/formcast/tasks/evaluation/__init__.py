"""What `Task.evaluate` does: cross-validation, and the report."""

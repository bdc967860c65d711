"""The small statistical models that a task fits. What each learns is plain data."""

"""The output type as a task sees it: its slots, and a description of it in words."""

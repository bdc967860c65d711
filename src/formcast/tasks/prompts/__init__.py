"""The layout of a task's prompts, and the built-in demonstrations that they show."""

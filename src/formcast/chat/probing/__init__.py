"""Finds out how a model writes reasoning and tool calls, by rendering its chat template."""

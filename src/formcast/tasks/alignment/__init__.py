"""Finds where a text states the values of an answer, for examples and for generated answers."""

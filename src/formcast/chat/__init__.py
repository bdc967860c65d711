"""Messages, chat templates, and each model's format for tools and reasoning.

`conversation` turns messages into a prompt, and `binding` adapts a grammar to that prompt. Both use
a `ChatFormat`, which `probing` infers from the model's own chat template.
"""

"""Messages, chat templates, and each model's format for tools and reasoning.

`conversation` turns messages into a prompt, and `binding` fits an output type to it. Both go by a
`ChatFormat`, which is read off the model's own template by rendering `prober`.
"""

"""What requests may ask of the server. `formcast.limits` bounds a schema or a grammar."""

from typing import Final

MAX_RUNNING: Final = 128
"""Requests that are served at once. Later ones wait in turn, with their bodies unread."""

MAX_BODY_BYTES: Final = 16 << 20
"""A request's body, images included."""

MAX_GRAMMAR_BYTES: Final = 2 << 20
"""A request's type and tools, compiled and pickled. Loading more would pause the other streams.

That is about 15,000 properties. The largest of 5,704 real schemas take a third of it.
"""

MAX_OUTPUTS: Final = 32
"""`n`, times the number of prompts."""

MAX_TEXTS: Final = 256
"""Texts of one request to a task."""

MAX_TASK_CHARACTERS: Final = 5_000_000
"""Those texts together. A task reads a text in parts, so the model's context is no bound."""

MAX_IMAGES: Final = 8

MAX_PIXELS: Final = 25_000_000
"""The width times the height of one image."""

MAX_MESSAGES: Final = 2048
"""Messages, and also the parts or calls of one message."""

MAX_TOOLS: Final = 512

MAX_UNKNOWN_FIELDS: Final = 256
"""Fields of one object that are ignored. Each is compared with those that it may misspell."""

MAX_STORED_BYTES: Final = 64 << 20
"""The output items that are kept for `item_reference`, of all clients together."""

MAX_QUESTIONS: Final = 400
"""Questions of one decision."""

MAX_CHOICES: Final = 255
"""Choices or levels of one question."""

MAX_STOPS: Final = 16
"""Stop strings."""

MAX_STRING: Final = 1024
"""Characters of a stop string, or of a question's choice or its description."""

MAX_BIASES: Final = 1024
"""Tokens in `logit_bias`."""

MAX_TOP_LOGPROBS: Final = 20

CLIENT_SECONDS: Final = 60
"""How long a client may take to send its body, or may leave a reply unread."""

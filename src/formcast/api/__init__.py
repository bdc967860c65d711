"""The interface that all models share: prompts, options, `Generator` and its results.

A generator hands its calls to the model's `Producer`. `formcast.local` has the one for a model in
this process, and `formcast.remote` the one for a model behind a server.
"""

from formcast.api.completion import Chunk, Completion, TokenRecord
from formcast.api.generator import Generator
from formcast.engine.request import Usage

__all__ = ["Chunk", "Completion", "Generator", "TokenRecord", "Usage"]

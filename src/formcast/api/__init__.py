"""What users hold: models, generators, sessions and results. All of it runs on the caller's side.

A generator hands its calls to the model's `Producer`. On a local model, a call becomes requests
(`request_builder.py`), which the engine serves (`call.py`), and their outputs become values
(`output_parser.py`). `formcast.remote` has the producer for a model behind a server.
"""

from formcast.api.completion import Chunk, Completion, TokenRecord
from formcast.api.generator import Generator
from formcast.api.session import Session
from formcast.engine.request import Usage

__all__ = ["Chunk", "Completion", "Generator", "Session", "TokenRecord", "Usage"]

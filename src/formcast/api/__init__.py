"""The one decoding loop, and the calls that users make on it. Start reading at `loop.py`."""

from formcast.api.completion import Chunk, Completion, Usage
from formcast.api.generator import Generator
from formcast.api.session import Session

__all__ = ["Chunk", "Completion", "Generator", "Session", "Usage"]

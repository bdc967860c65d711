"""`Model`: what users hold of a model in this process."""

from formcast.api.model import AnyModel
from formcast.api.prompts import Prompt
from formcast.local.loaded_model import LoadedModel
from formcast.local.producer import LocalProducer
from formcast.local.session import Session


class Model(LoadedModel, AnyModel):
    """A language model behind a back end. Calls from any threads and tasks share its passes.

    `cache_tokens` bounds the tokens whose keys and values are held, for running rows, sessions and
    earlier prompts together. Up to `prefix_tokens` of them are kept between calls, so that a later
    prompt that starts the same way does not compute them again.
    """

    def session(self, prompt: Prompt = "") -> Session:
        """A text that grows call by call, and keeps its key-value cache in between."""
        return Session(self, prompt)

    def producer(self, output_type: object) -> LocalProducer:
        return LocalProducer(self, output_type)

"""The ways to serve a request. Each decides which sequences there are, and when it is done."""

from formcast.engine.cache import KVCacheManager
from formcast.engine.request import GenerationRequest, HiddenStatesRequest, Request, ScoreRequest
from formcast.engine.sequence import SequenceGroup
from formcast.engine.strategies.beam import BeamSearch
from formcast.engine.strategies.best_first import BestFirstSearch
from formcast.engine.strategies.hidden_states import HiddenStates
from formcast.engine.strategies.sample import Sampling
from formcast.engine.strategies.score import Scoring

__all__ = ["group_for"]


def group_for(request: Request, caller: object, cache: KVCacheManager) -> SequenceGroup:
    if isinstance(request, ScoreRequest):
        return Scoring(request, caller, cache)
    if isinstance(request, HiddenStatesRequest):
        return HiddenStates(request, caller, cache)
    assert isinstance(request, GenerationRequest)
    if request.beams > 1:
        return BeamSearch(request, caller, cache)
    return (BestFirstSearch if request.choices else Sampling)(request, caller, cache)

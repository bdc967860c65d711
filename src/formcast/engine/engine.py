"""The one loop. Batches, samples, beams, streams and sessions all run through `Engine.step`."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import torch

from formcast.api.options import Options
from formcast.engine.masking import Masks, allowed_ids, masks_for
from formcast.engine.prompt_lookup import USUAL_TOKEN_COST, AcceptanceStats, least_chance
from formcast.engine.scheduler import Scheduler
from formcast.engine.sequence import Position, Row
from formcast.engine.strategies.sample import Answer, Event, SequenceGroup, failing
from formcast.sampling.sampler import Sampler

if TYPE_CHECKING:
    from formcast.api.model import Model


class Engine:
    def __init__(self, model: Model, options: Options, searches: Iterator[SequenceGroup]) -> None:
        self.backend, self.slots, self.vocabulary = model.backend, model._slots, model.vocabulary
        self.options = options
        max_rows = getattr(self.backend, "max_rows", None)
        rows = min(options.batch_size, max_rows or options.batch_size)
        # Drafts pay only where more logits cost no more passes, and wrong ones are quick to undo.
        can_draft = self.backend.cheap_rewind and max_rows != 1 and options.beams == 1
        self.drafting = can_draft and "drafts" in options.shortcuts
        token_cost = getattr(self.backend, "token_cost", None)
        self.token_cost = USUAL_TOKEN_COST if token_cost is None else token_cost
        self.scheduler = Scheduler(searches, self.slots, max(rows // options.beams, 1))
        self.sampler = Sampler(options, self.vocabulary)
        self.odds = AcceptanceStats()

    def run(self) -> Generator[Event, None, None]:
        """Closing this early frees the cache of every row that is not finished."""
        try:
            while searches := self.scheduler.next_batch():
                yield from self.step(searches)
        finally:
            self.scheduler.close()

    def step(self, searches: Sequence[SequenceGroup]) -> list[Event]:
        plans = self._plan([row for search in searches for row in search.rows])
        answers = self._answer(plans) if plans else {}
        for search in searches:
            if search.rows:
                search.advance(answers, self.odds)
        self.scheduler.drop_finished()
        return [event for search in searches for event in search.events()]

    def _plan(self, rows: Sequence[Row]) -> dict[Row, list[Position]]:
        least = least_chance(len(rows), self.token_cost) if self.drafting else None
        plans = {}
        for row in rows:
            with failing(row):
                plans[row] = row.plan(self.odds, least)
        return plans

    @torch.inference_mode()
    def _answer(self, plans: dict[Row, list[Position]]) -> dict[Row, Answer]:
        positions = [position for plan in plans.values() for position in plan]
        requests = [row.request(plan) for row, plan in plans.items()]
        masks = masks_for(positions, self.vocabulary)
        ids = self._head_rows(masks)
        logits = self.slots.extend(requests, ids, share="prefix" in self.options.shortcuts)
        picks = iter(self.sampler.sample(logits, ids, masks, positions))
        for row, request in zip(plans, requests, strict=True):
            row.charge(request, cut=ids is not None)
        return {row: Answer(plan, list(islice(picks, len(plan)))) for row, plan in plans.items()}

    def _head_rows(self, masks: Masks | None) -> torch.Tensor | None:
        """The only logits worth computing, unless the others are needed to normalize scores."""
        if "head" not in self.options.shortcuts or self.options.scored:
            return None
        ids = allowed_ids(masks, self.vocabulary)
        return None if ids is None else torch.from_numpy(ids).to(self.backend.device)

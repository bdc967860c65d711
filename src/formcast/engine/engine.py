"""`Engine`: serves any number of requests on one model, a forward pass at a time.

Each `step` schedules the sequences, plans their positions, runs the model once, samples, and hands
each sequence its tokens. Requests come and go between any two steps. An engine is for one thread
at a time: `runner.py` shares it among many.
"""

import threading
from collections import Counter, abc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import numpy as np

from formcast.backends.protocol import Backend, Capabilities
from formcast.engine.cache import Append, KVCacheManager
from formcast.engine.masking import MaskedPosition, allowed_ids, masked, verdicts
from formcast.engine.prompt_lookup import AcceptanceStats, least_chance
from formcast.engine.request import Request, Update
from formcast.engine.scheduler import Row, Scheduler
from formcast.engine.sequence import Position, SequenceGroup, Speculation
from formcast.engine.strategies import group_for
from formcast.engine.strategies.hidden_states import HiddenStatesSequence
from formcast.engine.tensors import is_out_of_memory
from formcast.errors import FormcastError, ModelError
from formcast.sampling import Answer, sample

MAX_LOGITS = 256
"""The most positions that get logits in one pass. Each takes a float for every token."""


@dataclass(frozen=True, slots=True)
class EngineStats:
    running: int
    """Rows in the last pass, of requests that are not finished."""
    waiting: int
    """Rows that did not fit in that pass, or whose stream is not being read."""
    cached_tokens: int
    cache_tokens: int
    """The bound on `cached_tokens`."""
    forward_passes: int
    computed_tokens: int
    """Tokens that the model has read: those of prompts, outputs and drafts."""


class Engine:
    def __init__(self, backend: Backend, cache_tokens: int, prefix_tokens: int) -> None:
        self.cache = KVCacheManager(backend, cache_tokens, prefix_tokens)
        self._backend = backend
        self._scheduler = Scheduler(backend, self.cache)
        self._acceptance = AcceptanceStats()
        self._groups: dict[Request, SequenceGroup] = {}
        self._unstarted: set[Request] = set()
        self._updates: list[tuple[object, Update]] = []
        self._suspects: set[object] = set()
        """The callers of a pass that failed. Each then runs alone, to find whose fault it was."""
        self._running: Counter[Request] = Counter()
        """How many rows each request had in the last pass."""
        self.weights_version = 0
        self._passes = self._computed = 0

    def add(self, request: Request, caller: object = None) -> None:
        """The requests of one `caller` share a batch size, and fail together if the model does."""
        if not self._groups:
            self._scheduler.reset_limits()
        self._groups[request] = group_for(request, caller, self.cache)
        self._unstarted.add(request)

    def abort(self, request: Request) -> None:
        """Ends a request with no more updates, and frees its cache. It may have ended already."""
        if (group := self._groups.get(request)) is not None:
            self._remove(request)
            group.abort()

    def step(self, callers: abc.Container[object] | None = None) -> list[tuple[object, Update]]:
        """Runs at most one pass, for all callers or for these. Gives updates by caller."""
        groups = [g for g in self._groups.values() if callers is None or g.caller in callers]
        if unstarted := [group for group in groups if group.request in self._unstarted]:
            self.check_weights()
            self._settle(unstarted)
        groups = [group for group in groups if group.request in self._groups]

        self._suspects &= {group.caller for group in self._groups.values()}
        if suspect := next((group for group in groups if group.caller in self._suspects), None):
            groups = [group for group in groups if group.caller == suspect.caller]
        if admitted := self._scheduler.admit(groups):
            self._serve(admitted)
        updates, self._updates = self._updates, []
        return updates

    def check_weights(self) -> None:
        """Empties the cache if the model has changed, as by training or by another adapter."""
        version = Capabilities.of(self._backend).weights_version
        if version is not None and (current := version()) != self.weights_version:
            self.cache.release_all()
            self.weights_version = current

    def stats(self) -> EngineStats:
        """Safe from any thread, also during a step."""
        rows = sum(len(group.sequences) for group in list(self._groups.values()))
        running = min(self._running.total(), rows)
        cache = self.cache
        counts = cache.tokens, cache.capacity, self._passes, self._computed
        return EngineStats(running, rows - running, *counts)

    def _remove(self, request: Request) -> None:
        del self._groups[request], self._running[request]
        self._unstarted.discard(request)

    def _serve(self, admitted: list[Row]) -> None:
        try:
            rows = self._scheduler.prepare(admitted)
            self._running = Counter(row.group.request for row in rows)
            reading = [row for row in rows if row.gives_hidden_states]
            others = [row for row in rows if not row.gives_hidden_states]
            spare_tokens = self.cache.capacity - sum(len(row.sequence.text) for row in admitted)
            plans = self._plan(others, spare_tokens) if others else {}
            results = self._run(others, plans)
            self._read_hidden_states(reading)
            self._scheduler.share(rows, admitted)
        except BaseException as error:
            if is_out_of_memory(error):
                self._retry_smaller(admitted, error)
            else:
                self._after_failed_pass(admitted, error)
            return
        if results or reading:
            self._suspects -= {row.group.caller for row in admitted}
        for row, (plan, answers) in results.items():
            with self._isolated(row):
                row.sequence.advance(plans[row], verdicts(plan, answers))
        changed = [row for row in others if row in results or row.sequence.error]
        self._settle(dict.fromkeys(row.group for row in changed + reading))

    def _plan(self, rows: list[Row], spare_tokens: int) -> dict[Row, list[Position]]:
        """The positions of each row that needs logits. Drafts may take `spare_tokens` of cache."""
        cost = Capabilities.of(self._backend).token_cost
        # Drafts pay only where more logits cost no more passes, and wrong ones are quick to undo.
        drafting = self._backend.cheap_rewind and self._scheduler.max_rows > 1 and cost < 1
        chance = least_chance(len(rows), cost) if drafting else None
        positions = min(MAX_LOGITS, max(spare_tokens, 0) + len(rows)) // len(rows)
        plans = {}
        for row in rows:
            if row.reaches_end:
                with self._isolated(row):
                    plans[row] = row.sequence.plan(Speculation(positions, chance, self._acceptance))
        return plans

    def _run(
        self, rows: list[Row], plans: dict[Row, list[Position]]
    ) -> dict[Row, tuple[list[MaskedPosition], list[Answer]]]:
        """The forward pass, and the sampler's answers for the rows with `plans`."""
        # On a CPU the masks come first, so that only the allowed tokens' logits are computed. On
        # another device they come second, and are made while the device runs the pass.
        masks = self._mask(plans) if self._on_cpu else None
        ids, width = None, len(self._backend.tokenizer.vocabulary)
        if masks and all("head" in row.group.request.shortcuts for row in masks):
            ids = allowed_ids(
                [q for plan in masks.values() for p in plan for q in p.queries], width
            )

        rows = [row for row in rows if self._is_alive(row)]
        if not rows:
            return {}
        appends = [_append(row, plans.get(row, [])) for row in rows]
        logits = self.cache.extend(appends, ids)
        self._count_pass(rows, appends, cut=ids is not None)

        masks = self._mask(plans) if masks is None else masks
        queries, first = [], 0
        for row, append in zip(rows, appends, strict=True):
            for place, position in enumerate(masks.get(row, ()), first):
                queries += [(place, query) for query in position.queries]
            first += append.logits
        answers = iter(sample(logits, queries, ids, width) if queries else ())
        return {
            row: (plan, list(islice(answers, sum(len(position.queries) for position in plan))))
            for row, plan in masks.items()
            if row in rows
        }

    def _read_hidden_states(self, rows: list[Row]) -> None:
        """A pass of its own for the rows of each set of depths, since it may end early."""
        by_depths: dict[tuple[float, ...], dict[Row, HiddenStatesSequence]] = {}
        for row in rows:
            assert isinstance(row.sequence, HiddenStatesSequence)
            by_depths.setdefault(row.sequence.depths, {})[row] = row.sequence
        for depths, sequences in by_depths.items():
            appends = [_append(row, [])._replace(logits=row.new_tokens) for row in sequences]
            states = self.cache.hidden_states(appends, depths)
            self._count_pass(list(sequences), appends, cut=False)
            parts = np.split(
                states, np.cumsum([append.logits for append in appends[:-1]], dtype=int)
            )
            for (row, sequence), part in zip(sequences.items(), parts, strict=True):
                sequence.record(row.end, part)

    def _count_pass(self, rows: list[Row], appends: list[Append], *, cut: bool) -> None:
        self._passes += 1
        self._computed += sum(len(append.tokens) for append in appends)
        for row in rows:
            row.sequence.verified = row.end
        for counts in {id(row.sequence.counts): row.sequence.counts for row in rows}.values():
            counts.forward_passes += 1
            counts.cut_passes += cut

    def _mask(self, plans: dict[Row, list[Position]]) -> dict[Row, list[MaskedPosition]]:
        masks = {}
        for row, plan in plans.items():
            with self._isolated(row):
                masks[row] = [masked(position) for position in plan]
        return masks

    def _settle(self, groups: abc.Iterable[SequenceGroup]) -> None:
        for group in groups:
            if group.request not in self._groups:
                continue
            self._unstarted.discard(group.request)
            try:
                update = group.settle()
            except BaseException as error:
                self._fail(group, error)
                continue
            if update is not None:
                self._updates.append((group.caller, update))
                if update.finished:
                    self._remove(group.request)

    @contextmanager
    def _isolated(self, row: Row) -> Iterator[None]:
        """A `FormcastError` within fails only this row. Any other error fails its request."""
        try:
            yield
        except FormcastError as error:
            row.sequence.error = error
        except BaseException as error:
            self._fail(row.group, error)

    def _retry_smaller(self, admitted: list[Row], error: BaseException) -> None:
        """After a pass that ran out of memory. Only a row that fails all by itself is given up."""
        self.cache.release_all()
        if not self._scheduler.shrink(admitted):
            [row] = admitted
            row.sequence.error = ModelError(
                f"the model ran out of memory on a text of {len(row.sequence.text):,} tokens: "
                f"{error}\nShorten the text, or use a smaller model or dtype"
            )
            self._settle([row.group])

    def _after_failed_pass(self, admitted: list[Row], error: BaseException) -> None:
        """Drops its slots, which may be corrupt. A lone caller fails, and several are retried."""
        for row in admitted:
            self.cache.release(row.sequence.handle)
        callers = {row.group.caller for row in admitted}
        if len(callers) > 1 and not _is_interrupt(error):
            self._suspects |= callers
            return
        for row in admitted:
            self._fail(row.group, error)

    def _fail(self, group: SequenceGroup, error: BaseException) -> None:
        if _is_interrupt(error):
            raise error
        if group.request in self._groups:
            self.abort(group.request)
            self._updates.append((group.caller, Update(group.request, exception=error)))

    def _is_alive(self, row: Row) -> bool:
        return row.sequence.error is None and row.group.request in self._groups

    @property
    def _on_cpu(self) -> bool:
        return str(self._backend.device).startswith("cpu")


def _append(row: Row, plan: list[Position]) -> Append:
    handle, tokens = row.sequence.handle, row.sequence.text.tokens
    drafts = [position.draft for position in plan if position.draft is not None]
    return Append(handle, tokens[handle.length : row.end] + drafts, len(plan))


def _is_interrupt(error: BaseException) -> bool:
    """Ctrl-C is for whoever drives the engine. Only the main thread gets signals."""
    return (
        not isinstance(error, Exception) and threading.current_thread() is threading.main_thread()
    )

"""An opt-in logits processor for vLLM 0.33 and later.

Name it when the engine starts: `--logits-processors formcast.integrations.vllm:LogitsProcessor`.
It has no entry point, since vLLM would then load it into every engine on the machine.
"""

import json
import logging
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from formcast import grammars
from formcast.backends.native import import_extra
from formcast.chat.binding import Place, bind
from formcast.chat.conversation import FormatCache
from formcast.errors import BudgetError, FormcastError, OptionError
from formcast.integrations._follower import Follower
from formcast.ir import Grammar
from formcast.masks import Matcher, Vocabulary
from formcast.masks.apply import apply_masks
from formcast.models import tokenizer_from
from formcast.syntax.grammar_files import MAX_IGNORED

__all__ = ["LogitsProcessor"]

_interface = import_extra("vllm.v1.worker.gpu.sample.logits_processor", "vllm")
_logger = logging.getLogger(__name__)

_PREFIX = "formcast_"
_ON_LIMIT = "formcast_on_limit"
# Over HTTP an argument must be a scalar or a flat list, so each compiler takes a string.
_COMPILERS: dict[str, Callable[[str], Grammar]] = {
    "formcast_json_schema": grammars.json_schema,
    "formcast_regex": grammars.regex,
    "formcast_choice": lambda text: grammars.choice(json.loads(text)),
    "formcast_lark": partial(grammars.lark, max_ignored=MAX_IGNORED),
    "formcast_gbnf": grammars.gbnf,
}
_ALSO_TAKES: dict[str, Any] = {"formcast_json_schema": dict | bool, "formcast_choice": list | tuple}
# Each of these can forbid all that the grammar allows, or force tokens that it does not.
_CONFLICTS = ("min_tokens", "allowed_token_ids", "bad_words", "structured_outputs", "ignore_eos")
_PROMPT_ENDING = 16
"""How many of a prompt's last tokens can show that a block of reasoning is open."""


class LogitsProcessor(_interface.LogitsProcessor):  # type: ignore[misc, name-defined]
    """Constrains the requests that have a `formcast_*` key in their `extra_args`."""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        tokenizer = _tokenizer(vllm_config.model_config)
        self._vocabulary = _vocabulary(tokenizer, vllm_config.model_config)
        self._format = FormatCache(tokenizer_from(tokenizer)).get()
        self._states = req_states
        self._followers: dict[int, Follower] = {}  # By request slot.
        # The grammar and budget of each request whose prompt has yet to be read.
        self._unstarted: dict[int, tuple[Grammar, int | None]] = {}

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        try:
            grammar = _grammar(sampling_params)
            if grammar is not None:
                grammar.probe()
        except FormcastError as error:
            # Only a ValueError becomes an answer to the one request.
            raise ValueError(str(error)) from error

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._followers.pop(req_idx, None)
        self._unstarted.pop(req_idx, None)
        try:
            grammar = _grammar(sampling_params)
            if grammar is None:
                return False
            closes = _ON_LIMIT in sampling_params.extra_args
            self._unstarted[req_idx] = grammar, sampling_params.max_tokens if closes else None
        except FormcastError as error:
            self._fail(req_idx, error)
        return True

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        for slot in self._unstarted.keys() & ctx.idx_mapping_np.tolist():
            self._start(slot, *self._unstarted.pop(slot))
        slots = [slot for slot in ctx.idx_mapping_np.tolist() if slot in self._followers]
        if not slots:
            return logits
        # Two transfers a step, whatever the size of the batch: the layout, then the new tokens.
        row_slots = ctx.expanded_idx_mapping.long()
        layout = [row_slots, ctx.input_ids.long(), self._states.total_len.gpu[row_slots].long()]
        owners, inputs, lengths = torch.stack(layout).tolist()
        total_lengths = dict(zip(owners, lengths, strict=True))
        new_tokens = self._read_new({s: total_lengths[s] for s in slots if s in total_lengths})

        width = max((logits.shape[1] + 31) // 32, self._vocabulary.mask_words)
        words = np.full((len(owners), width), -1, np.int32)
        start = 0
        for slot, rows in groupby(owners):
            end = start + len(list(rows))
            if slot in self._followers:
                # A request's first row follows its last real token, and the others its drafts.
                self._fill(slot, new_tokens[slot], inputs[start + 1 : end], words[start:end])
            start = end
        apply_masks(logits, words)
        return logits

    def _start(self, slot: int, grammar: Grammar, max_tokens: int | None) -> None:
        """Builds the follower. This runs on the first step, when the prompt has become readable."""
        try:
            matcher = self._matcher(self._after_reasoning(slot, grammar), max_tokens)
            self._followers[slot] = Follower(matcher, self._vocabulary)
        except FormcastError as error:
            self._fail(slot, error)

    def _after_reasoning(self, slot: int, grammar: Grammar) -> Grammar:
        """If the prompt ends with a marker like `<think>`, lets the model reason first."""
        if (reasoning := self._format.reasoning) is None:
            return grammar
        end = int(self._states.prompt_len.np[slot])
        last = self._states.all_token_ids.gpu[slot, max(end - _PROMPT_ENDING, 0) : end].tolist()
        pieces = self._vocabulary.tokens
        ending = b"".join(pieces[t] for t in last if t < len(pieces)).decode(errors="ignore")
        if not ending.rstrip().endswith(reasoning.start.strip()):
            return grammar
        return bind(grammar, self._format, Place.REASONING, ending).grammar or grammar

    def _matcher(self, grammar: Grammar, max_tokens: int | None) -> Matcher:
        try:
            return Matcher(grammar, self._vocabulary, max_tokens)
        except BudgetError:
            # No valid output fits. vLLM cuts this one off, and its finish reason says so.
            return Matcher(grammar, self._vocabulary)

    def _read_new(self, total_lengths: dict[int, int]) -> dict[int, list[int]]:
        """The tokens that each follower has not seen: after a preemption, the whole output."""
        parts = {}
        for slot, end in total_lengths.items():
            start = int(self._states.prompt_len.np[slot]) + len(self._followers[slot].tokens)
            parts[slot] = self._states.all_token_ids.gpu[slot, start:end]
        tokens = iter(torch.cat(list(parts.values())).tolist() if parts else ())
        return {slot: [next(tokens) for _ in range(len(part))] for slot, part in parts.items()}

    def _fill(
        self, slot: int, new: Sequence[int], drafts: Sequence[int], words: NDArray[np.int32]
    ) -> None:
        follower = self._followers[slot]
        count = len(follower.tokens)
        try:
            follower.advance(new)
            follower.fill_draft_masks(drafts, words)
        except FormcastError as error:
            self._fail(slot, error, [*follower.tokens[:count], *new])
            self._followers[slot].fill_draft_masks(drafts, words)

    def _fail(self, slot: int, error: FormcastError, tokens: Sequence[int] = ()) -> None:
        # Raising here would stop the engine, and with it everyone else's requests.
        _logger.error("ending a request whose grammar cannot be followed: %s", error)
        self._followers[slot] = Follower.giving_up(list(tokens), self._vocabulary)


def _tokenizer(model_config: Any) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(
        model_config.tokenizer,
        revision=model_config.tokenizer_revision,
        trust_remote_code=model_config.trust_remote_code,
    )


def _vocabulary(tokenizer: Any, model_config: Any) -> Vocabulary:
    # Exactly the tokens at which vLLM ends a request.
    named = model_config.try_get_generation_config().get("eos_token_id")
    ends = [tokenizer.eos_token_id, *(named if isinstance(named, list) else [named])]
    return Vocabulary.from_tokenizer(tokenizer, eos_ids=[end for end in ends if end is not None])


def _grammar(sampling_params: Any) -> Grammar | None:
    arguments = sampling_params.extra_args or {}
    keys = sorted(key for key in arguments if key.startswith(_PREFIX) and key != _ON_LIMIT)
    if arguments.get(_ON_LIMIT, "close") != "close":
        raise OptionError(f'{_ON_LIMIT}={arguments[_ON_LIMIT]!r}: give "close", or leave it out')
    if not keys:
        return None
    if len(keys) > 1 or keys[0] not in _COMPILERS:
        raise OptionError(f"{' and '.join(keys)}: give one of {', '.join(_COMPILERS)}")
    key, value = keys[0], arguments[keys[0]]
    conflicts = [option for option in _CONFLICTS if getattr(sampling_params, option, None)]
    if getattr(sampling_params, "thinking_token_budget", None) is not None:
        conflicts.append("thinking_token_budget")
    if conflicts:
        raise OptionError(f"{conflicts[0]} could overrule {key}: leave one out")
    if not isinstance(value, str | _ALSO_TAKES.get(key, str)):
        raise OptionError(f"{key} is a {type(value).__name__}: give it as text")
    try:
        return _compile(key, value if isinstance(value, str) else json.dumps(value))
    except FormcastError:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        raise OptionError(f"{key} is not the JSON that it should be: {error}") from error


@lru_cache(maxsize=64)
def _compile(key: str, text: str) -> Grammar:
    return _COMPILERS[key](text)

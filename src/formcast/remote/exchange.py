"""`Exchange`: the requests for one output, until a reply is valid or the retries are spent."""

import logging
import re
from dataclasses import replace
from typing import Any, NamedTuple

from formcast.api.completion import Completion, TokenRecord
from formcast.api.corrections import correction
from formcast.api.options import Options
from formcast.api.seeds import derived_seed
from formcast.chat.messages import REASONING, call_entry, short_id
from formcast.engine.request import FinishReason, Usage
from formcast.errors import BudgetError, ContextLengthError, FormcastError, OutputError
from formcast.remote.connection import Json
from formcast.remote.constraints import Constraint
from formcast.remote.contracts import Contract, ValidReply
from formcast.remote.messages import fewest_tokens, with_instruction
from formcast.remote.protocols import ServerReply
from formcast.remote.tool_contract import written

RETRIES = 2
"""How often a model is asked again, unless the call has its own `retries`."""

_FINISHED = frozenset(
    {"stop", "tool_calls", "function_call", "stop_sequence", "tool_use"}
    | {"eos", "eos_token", "end_turn", "complete", "completed", "content_filter"}
)
"""Servers have many finish reasons for a cut reply, so any but these is taken for one."""

_THOUGHTS = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
_SLACK_TOKENS = 200
"""A prompt counts as shortened if the server read this many tokens, and a tenth, too few."""

_log = logging.getLogger("formcast")


class CallSettings(NamedTuple):
    """What the outputs of one call and one type have in common."""

    contract: Contract
    constraints: list[Constraint]
    options: Options
    fields: Json
    """The options, as the server takes them."""
    is_free_text: bool


class Exchange:
    def __init__(
        self,
        settings: CallSettings,
        messages: list[Json],
        description: str,
        source: str | None,
        seed: int,
    ) -> None:
        self.settings = settings
        self.constraints = settings.constraints
        self._messages, self._description = messages, description
        self._source, self._seed = source, seed
        self._correction: list[Any] = []
        self._warning = ""
        self._failures: list[Completion] = []
        self._usage = Usage()

    def request(self, constraint: Constraint) -> Json:
        lines = filter(None, (self._description, constraint.instruction, self._warning))
        messages = with_instruction(self._messages, "\n".join(lines)) + self._correction
        request = {"messages": messages, **self.settings.fields, **constraint.fields}
        if self._failures and not self._correction:
            # A greedy model would only give its last reply again.
            request["temperature"] = request["temperature"] or 1.0
        options = self.settings.options
        if request["temperature"] and (options.seed is not None or options.rng is not None):
            request["seed"] = derived_seed(self._seed, len(self._failures)) % 2**31
        return request

    def conclude(self, constraint: Constraint, reply: ServerReply) -> Completion | None:
        """The output's completion, or `None` if the model is to be asked again."""
        self._usage += reply.usage
        reply = without_thoughts(reply)
        text, finish = self._ending(reply)
        try:
            self._check_whole(constraint, reply)
            valid = self.settings.contract.read(
                replace(reply, content=text), constraint, self._source
            )
        except ContextLengthError as error:
            return self.refused(error)
        except (BudgetError, OutputError) as error:
            failure = self._completion(ValidReply(error.text, None), reply, finish, error)
            return self._after_failure(failure, constraint, reply)
        return self._completion(valid, reply, finish)

    def refused(self, error: FormcastError) -> Completion:
        """The failed completion. If a correction made the prompt too long, it is the last one."""
        if self._failures and isinstance(error, ContextLengthError):
            return self._failures[-1]
        return Completion("", "error", usage=self._usage, error=error)

    def records(self, reply: ServerReply) -> list[TokenRecord]:
        """The log-probabilities that the caller asked for, as far as the server gave any."""
        options = self.settings.options
        tokens = reply.tokens if options.recorded else ()
        return [replace(token, top=token.top[: options.top_logprobs]) for token in tokens]

    def _ending(self, reply: ServerReply) -> tuple[str, FinishReason]:
        """The text and its finish reason. It ends at any stop string that the server ignored."""
        stops = [at for it in self.settings.options.stop_at if (at := reply.content.find(it)) >= 0]
        if stops:
            return reply.content[: min(stops)], "stop"
        return reply.content, "complete" if reply.finish_reason in _FINISHED else "length"

    def _check_whole(self, constraint: Constraint, reply: ServerReply) -> None:
        """Raises unless the model has read the whole prompt, and has written a whole reply."""
        read, least = reply.usage.prompt_tokens, fewest_tokens(self.request(constraint)["messages"])
        if 0 < read < min(least - _SLACK_TOKENS, least * 0.9):
            raise ContextLengthError(
                f"the server shortened the prompt: it read {read:,} tokens of at least {least:,}\n"
                "Shorten it, or give the model a longer context there"
            )
        text = reply.content or written(list(reply.calls.values()))
        if reply.refusal or reply.finish_reason == "content_filter":
            why = reply.refusal[:500] or "the server's content filter stopped the reply"
            raise OutputError(f"the model refuses to answer: {why}", text)
        if reply.finish_reason not in _FINISHED:
            is_asked = self._is_at_budget(reply)
            may_end = self.settings.is_free_text and self.settings.options.on_limit != "raise"
            if not (is_asked and may_end and text):
                where = "at max_tokens" if is_asked else "at the server's own limit"
                fix = "Raise max_tokens" if is_asked else "Set max_tokens, or shorten the prompt"
                why = f"with the finish reason {reply.finish_reason!r:.40}"
                raise BudgetError(f"the reply was cut {where}, {why}\n{fix}", text)
        if not text.strip():
            raise OutputError("the reply is empty", text)

    def _is_at_budget(self, reply: ServerReply) -> bool:
        most = self.settings.options.max_tokens
        return most is not None and not 0 < reply.usage.output_tokens < most

    def _after_failure(
        self, failure: Completion, constraint: Constraint, reply: ServerReply
    ) -> Completion | None:
        error, retries = failure.error, self.settings.options.retries
        self._failures.append(failure)
        _log.info("reply %d is rejected with %s", len(self._failures), type(error).__name__)
        is_hopeless = isinstance(error, BudgetError) and self._is_at_budget(reply)
        if is_hopeless or len(self._failures) > (RETRIES if retries is None else retries):
            return failure
        said = written(list(reply.calls.values())) or reply.content
        is_refusal = bool(reply.refusal) or reply.finish_reason == "content_filter"
        self._correction = []
        if isinstance(error, OutputError) and said.strip() and not is_refusal:
            if failure.text in (earlier.text for earlier in self._failures[:-1]):
                # A small model copies the reply that it is shown, so it is now told only the fault.
                self._warning = f"An earlier answer had this fault. Avoid it: {error}"
            else:
                self._correction = correction(said, error)
        if "tools" in constraint.fields and not reply.calls:
            # The model may not know native tool calls, and with those the answer is unconstrained.
            # So the next try asks for plain JSON.
            self.constraints = [it for it in self.constraints if "tools" not in it.fields]
        return None

    def _completion(
        self,
        valid: ValidReply,
        reply: ServerReply,
        finish: FinishReason,
        error: FormcastError | None = None,
    ) -> Completion:
        message: Json = {"role": "assistant", "content": valid.text}
        if valid.calls:
            message["content"] = "" if not reply.calls else reply.content
            message["tool_calls"] = [
                call_entry(call.id or short_id(index, valid.text), call.name, arguments)
                for index, (call, arguments) in enumerate(valid.calls)
            ]
        if reasoning := reply.reasoning.strip():
            message[REASONING] = reasoning
        tokens = self.records(reply)
        return Completion(
            text=valid.text,
            finish_reason=finish,
            usage=self._usage,
            reasoning=reasoning or None,
            logprob=sum(token.logprob for token in tokens) if tokens else None,
            error=error,
            _value=valid.value,
            tokens=tokens or None,
            message=message,
        )


def without_thoughts(reply: ServerReply) -> ServerReply:
    """A server that does not know the model's markers leaves its reasoning in the content."""
    if reply.reasoning or (thoughts := _THOUGHTS.match(reply.content)) is None:
        return reply
    return replace(reply, reasoning=thoughts[1], content=reply.content[thoughts.end() :])

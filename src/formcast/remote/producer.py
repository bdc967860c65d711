"""`RemoteProducer`: a generator's calls, as requests to a server."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import NamedTuple, NoReturn, TypeAlias

from formcast.api.completion import Completion, Stream
from formcast.api.events import Event, completions_in
from formcast.api.options import Options
from formcast.api.producer import Call
from formcast.api.progress import with_progress
from formcast.api.prompts import Prompt, quotable_text
from formcast.api.seeds import derived_seed, seeds_for
from formcast.engine.cancellation import receive
from formcast.errors import FormcastError, OptionError, ServerError
from formcast.ir import Grammar, Reader
from formcast.outputs import grammar_for
from formcast.outputs.quotes import with_source
from formcast.remote import background
from formcast.remote.chunks import Chunker
from formcast.remote.constraints import Constraint
from formcast.remote.contracts import Contract, FreeText, JsonContract, TextContract
from formcast.remote.exchange import CallSettings, Exchange
from formcast.remote.messages import messages_of
from formcast.remote.protocols import ServerReply
from formcast.remote.server import Server
from formcast.remote.tool_contract import ToolContract
from formcast.remote.type_schemas import schemas_of
from formcast.replies.reasoning import ReasoningReader
from formcast.tools.calls import ToolReader, answer_within

Start: TypeAlias = Exchange | FormcastError
"""An output that is ready to be asked for, or why it cannot be."""

_Pending: TypeAlias = Future[tuple[Constraint, ServerReply]]
_STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


class PartialReply(NamedTuple):
    """A streamed reply as far as it has come."""

    number: int
    constraint: Constraint
    reply: ServerReply


class RemoteProducer:
    def __init__(self, server: Server, output_type: object) -> None:
        self._server = server
        self.grammar = grammar_for(output_type)
        answer = _without_reasoning(self.grammar)
        self.reader = Reader() if answer is None else answer.reader
        """Reads a completion's text, which holds no reasoning."""
        self.contract = _contract_for(answer)

    def check(self, prompt: Prompt, options: Options) -> None:
        messages = messages_of(prompt)
        if self.grammar is not None:
            with_source(self.grammar, quotable_text(messages))

    def completions(self, call: Call) -> list[Completion]:
        starts = self._starts(call, self.settings(call.options))
        with closing(completed(self._server, starts)) as events:
            done = completions_in(with_progress(events, call.outputs, call.options.progress))
        if call.is_alone and done[0].error is not None:
            raise done[0].error
        return done

    def stream(self, call: Call) -> Stream:
        settings = self.settings(call.options)
        starts = self._starts(call, settings._replace(fields=settings.fields | _STREAMED))
        return self._chunks(_updates(self._server, starts, streamed=True), call.is_alone)

    def probabilities(self, call: Call) -> NoReturn:
        raise needs_logits("probabilities", "Use logprobs=True for those of the reply")

    def settings(self, options: Options) -> CallSettings:
        refuse_local_options(options)
        dialect = background.wait_for(self._server.info()).dialect
        constraints, is_free = self.contract.constraints(dialect), type(self.contract) is FreeText
        return CallSettings(
            self.contract, constraints, options, dialect.fields_for(options), is_free
        )

    def start(
        self,
        settings: CallSettings,
        prompt: Prompt,
        description: str,
        source: str | None,
        seed: int,
    ) -> Start:
        """`description` of the type is added to the prompt, and quotes are taken from `source`."""
        try:
            if self.grammar is not None:
                with_source(self.grammar, source)
            return Exchange(settings, messages_of(prompt), description, source, seed)
        except FormcastError as error:
            return error

    def _starts(self, call: Call, settings: CallSettings) -> Iterator[Start]:
        options, description = call.options, self.contract.description
        seeds = seeds_for(options, len(call.prompts))
        starts = (
            self.start(settings, prompt, description, quotable_text(prompt), its_seed)
            for prompt, seed in zip(call.prompts, seeds, strict=True)
            for its_seed in (derived_seed(seed, n) for n in range(options.samples or 1))
        )
        if not call.is_batch:
            self.check(call.prompts[0], options)
        return starts

    def _chunks(
        self, updates: Generator[Event | PartialReply, None, None], is_alone: bool
    ) -> Stream:
        chunkers: dict[int, Chunker] = {}
        with closing(updates):
            for item in updates:
                number = item.number
                chunker = chunkers.pop(number, None) or Chunker(number, self.contract, self.reader)
                if isinstance(item, PartialReply):
                    chunkers[number] = chunker
                    if chunk := chunker.grown(item.constraint, item.reply):
                        yield chunk
                elif (completion := item.completion) is not None:
                    if is_alone and completion.error is not None:
                        raise completion.error
                    yield chunker.ended(completion)


def completed(server: Server, starts: Iterable[Start]) -> Generator[Event, None, None]:
    """An event for each output, as it ends. A `ServerError` ends them all."""
    with closing(_updates(server, starts, streamed=False)) as updates:
        yield from (item for item in updates if isinstance(item, Event))


def _updates(
    server: Server, starts: Iterable[Start], *, streamed: bool
) -> Generator[Event | PartialReply, None, None]:
    """Runs at most `concurrency` of `starts` at a time, so that memory does not grow with them."""
    waiting = enumerate(starts)
    running: dict[_Pending, tuple[int, Exchange]] = {}
    inbox: SimpleQueue[list[_Pending | PartialReply]] = SimpleQueue()

    def report(number: int, exchange: Exchange, constraint: Constraint, reply: ServerReply) -> None:
        recorded = replace(reply, tokens=exchange.records(reply))
        inbox.put([PartialReply(number, constraint, recorded)])

    def ask(number: int, exchange: Exchange) -> None:
        listener = partial(report, number, exchange) if streamed else None
        pending = background.start(server.ask(exchange.request, exchange.constraints, listener))
        running[pending] = number, exchange
        pending.add_done_callback(lambda done: inbox.put([done]))

    try:
        while True:
            new = list(islice(waiting, server.connection.concurrency - len(running)))
            for number, start in new:
                if isinstance(start, Exchange):
                    ask(number, start)
                else:
                    yield Event(number, Completion("", "error", error=start))
            if not (running or new):
                return
            for item in receive(inbox) if running else ():
                if isinstance(item, PartialReply):
                    yield item
                    continue
                number, exchange = running.pop(item)
                if (completion := _outcome(exchange, item)) is None:
                    ask(number, exchange)
                else:
                    yield Event(number, completion)
    finally:
        for pending in running:
            pending.cancel()


def _outcome(exchange: Exchange, pending: _Pending) -> Completion | None:
    try:
        return exchange.conclude(*pending.result())
    except ServerError:
        raise
    except FormcastError as error:
        return exchange.refused(error)


def needs_logits(what: str, advice: str = "Leave it out, or use a local model") -> OptionError:
    return OptionError(f"{what} needs the model's logits, which a server does not give\n{advice}")


def refuse_local_options(options: Options) -> None:
    asked = {
        "beams": options.beams > 1,
        f'on_limit="{options.on_limit}"': options.on_limit in ("close", "pause"),
        "heal": options.heal,
        "stop_when": options.stop_when,
    }
    for name, is_asked in asked.items():
        if is_asked:
            raise needs_logits(name)


def _without_reasoning(grammar: Grammar | None) -> Grammar | None:
    """The answer alone: whether the model reasons first is up to its server."""
    if grammar is None or not isinstance(reader := grammar.reader, ReasoningReader):
        return grammar
    if reader.block.max_tokens is not None:
        raise needs_logits("a reasoning's max_tokens")
    return answer_within(grammar, reader.answer)


def _contract_for(grammar: Grammar | None) -> Contract:
    if grammar is None:
        return FreeText()
    if isinstance(reader := grammar.reader, ToolReader):
        return ToolContract(grammar, reader, _contract_for(answer_within(grammar, reader.answer)))
    schemas = schemas_of(reader)
    return TextContract(grammar) if schemas is None else JsonContract(grammar, schemas)

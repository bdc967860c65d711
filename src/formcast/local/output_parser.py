"""From the engine's output to a `Completion`. Parsing and validators run on the caller's thread."""

from collections.abc import Iterable, Sequence
from typing import Any

from formcast.api.completion import Completion, TokenRecord
from formcast.chat.binding import Binding
from formcast.chat.messages import REASONING, reply_message
from formcast.engine.request import Output
from formcast.engine.token_index import TokenIndex
from formcast.errors import BudgetError, FormcastError, OutputError
from formcast.ir import Span
from formcast.local.request_builder import PreparedRequest, replayed
from formcast.masks import Matcher
from formcast.sampling import Pick


def completion_of(prepared: PreparedRequest, output: Output) -> Completion:
    assert output.finish is not None
    value, error = None, output.error
    message = reply_message(prepared.reader, output.text)
    block = Binding(prepared.request.grammar, prepared.reader).block
    reasoning = message.get(REASONING, None if block is None or block.optional else "")
    if error is None:
        try:
            matcher = output.grammar_state.matcher
            spans = () if matcher is None else matcher.spans()
            value = _value(prepared, output, spans)
        except FormcastError as failure:
            error = failure
    tokens, logprob = None, None
    if prepared.options.recorded:
        tokens = records(output.picks, output.grammar_state.index)
        logprob = float(sum(token.logprob for token in tokens))
    return Completion(
        text=output.text,
        finish_reason=output.finish,
        token_ids=output.tokens,
        usage=output.usage,
        reasoning=reasoning,
        logprob=logprob,
        error=error,
        _value=value,
        tokens=tokens,
        message=message,
    )


def records(picks: Iterable[Pick], index: TokenIndex) -> list[TokenRecord]:
    return [
        TokenRecord(
            pick.token,
            index.pieces[pick.token],
            pick.logprob,
            tuple(TokenRecord(token, index.pieces[token], logprob) for token, logprob in pick.top),
            pick.allowed_logprob,
        )
        for pick in picks
    ]


def _value(prepared: PreparedRequest, output: Output, spans: Sequence[Span]) -> Any:
    text, grammar, state = output.text, prepared.request.grammar, output.grammar_state
    if output.finish == "length" and prepared.request.budget.on_limit == "raise":
        raise _unfinished(output, prepared.options.max_tokens)
    if grammar is None:
        return prepared.reader.value(text, spans)
    if output.finish == "length" and not (state.can_end and text == output.detokenizer.text):
        raise BudgetError("the output is paused, and has no value yet: call resume()", text)
    if output.stopped_short_of(grammar):
        raise OutputError(
            f"the output was stopped at {text[-40:]!r}, before it was valid\n"
            "Leave out stop_at and stop_when: the output type ends by itself",
            text,
        )
    if spans and output.detokenizer.cut:
        matcher = Matcher(grammar, state.index.vocabulary)
        spans = replayed(matcher, state.index.encode_raw(text)).spans()
    return prepared.reader.value(text, spans)


def _unfinished(output: Output, max_tokens: int | None) -> BudgetError:
    if max_tokens is not None and output.usage.output_tokens >= max_tokens:
        where, fix = "", "Raise max_tokens"
    else:
        where, fix = ", where the model's context ends", "Shorten the prompt"
    return BudgetError(
        f"the output is not finished after {output.length:,} tokens{where}\n"
        f'{fix}, or use on_limit="close" to accept a valid output that is cut short',
        output.text,
    )

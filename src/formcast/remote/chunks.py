"""`Chunker`: one output's growing reply, as a stream's `Chunk`s."""

from formcast.api.completion import Chunk, Completion
from formcast.ir import CallDelta, Reader, StreamReader
from formcast.remote.constraints import Constraint
from formcast.remote.contracts import Contract
from formcast.remote.exchange import without_thoughts
from formcast.remote.protocols import ServerReply

_OPENING, _CLOSING = "<think>", "</think>"


class Chunker:
    def __init__(self, number: int, contract: Contract, reader: Reader) -> None:
        self._number, self._contract, self._reader = number, contract, reader
        self._follower: StreamReader | None = None
        self._read = self._reasoned = self._recorded = 0
        self._shown: list[str] = []

    def grown(self, constraint: Constraint, reply: ServerReply) -> Chunk | None:
        if _OPENING.startswith(reply.content.lstrip()) and not reply.reasoning:
            return None
        settled = without_thoughts(reply)
        reasoning = settled.reasoning.strip()
        if settled is not reply and _CLOSING not in reply.content:
            # The last characters may be the start of the closing marker.
            reasoning = reasoning[: -len(_CLOSING)]
        self._follower = self._follower or self._contract.follower(constraint)
        delta = self._follower.feed(settled.content[self._read :])
        thoughts = reasoning[self._reasoned :]
        self._read, self._reasoned = len(settled.content), self._reasoned + len(thoughts)
        if not (delta.text or thoughts):
            return None
        self._shown.append(delta.text)
        tokens, self._recorded = reply.tokens[self._recorded :], len(reply.tokens)
        return Chunk(
            text=delta.text,
            partial=delta.snapshot,
            index=self._number,
            reasoning=thoughts,
            content=delta.content,
            tokens=tuple(tokens),
        )

    def ended(self, completion: Completion) -> Chunk:
        """The last chunk has what was held back until the check, such as all tool calls."""
        shown, is_valid = "".join(self._shown), completion.error is None
        calls = (completion.message or {}).get("tool_calls", ())
        if calls:
            rest = completion.text
        else:
            rest = completion.text[len(shown) :] if completion.text.startswith(shown) else ""
        whole = self._reader.stream().feed(completion.text, last=True) if is_valid else None
        return Chunk(
            text=rest if is_valid else "",
            partial=whole and whole.snapshot,
            index=self._number,
            completion=completion,
            reasoning=(completion.reasoning or "")[self._reasoned :],
            content=rest if is_valid and not calls else "",
            calls=tuple(
                CallDelta(index, call["function"]["name"], call["function"]["arguments"])
                for index, call in enumerate(calls)
            ),
            tokens=tuple((completion.tokens or ())[self._recorded :]),
        )

"""Turns messages into prompt tokens, such that users' text never becomes a control token."""

from __future__ import annotations

import re
import secrets
import string
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, Protocol

from formcast import limits
from formcast.chat.jinja import Render, message_horizon
from formcast.chat.messages import Message, Tools, is_text_part, text_of, with_text
from formcast.chat.text import as_plain_text, known
from formcast.errors import FormcastError, LimitError, ModelError, OptionError
from formcast.masks import Vocabulary

FOLLOWING = "xfollowing"
"""The content of the dummy message that `OpaqueTemplate.render` adds after a final reply."""

_PLACE = "xcontinued"
_PRINTED_PART = re.compile(r"\[\{'(?:type|text)': ")


class ChatTemplate(Protocol):
    """A model's chat template, together with its tokenizer."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def message_horizon(self) -> int | None:
        """How many last messages the template may treat specially, or `None` if that is unknown."""

    def render(self, messages: Sequence[Message], tools: Tools = None, **variables: Any) -> str:
        """The conversation as text, control tokens included. Raises `ModelError` if it refuses."""

    def escaped(self, value: Any, *, markup: bool = False) -> Any:
        """`value` with control tokens escaped for `encode`. `markup` keeps tags like `<think>`."""

    def encode(
        self,
        messages: Sequence[Message],
        tools: Tools,
        variables: Mapping[str, Any],
        continues: bool,
    ) -> list[int]:
        """The prompt's tokens. With `continues`, they stop inside the last message."""


def no_template_error() -> ModelError:
    return ModelError(
        "this model has no chat template, so it cannot take a list of messages\n"
        "Give the prompt as a str, or use an instruction-tuned model"
    )


def escaped_messages(template: ChatTemplate, messages: Sequence[Message]) -> list[Message]:
    return [template.escaped(m, markup=m.get("role") == "assistant") for m in messages]


class ChatEncoder:
    """A `ChatTemplate` over a Jinja template. Only the template's own text gives control tokens.

    Where a message spells a control token, such as "<|end|>", its first character is replaced by a
    random nonce during rendering and tokenizing. Each span with a nonce is then restored and
    tokenized as plain text. All other tokens are exactly what the tokenizer makes of the template.

    `encode` recognizes control tokens and adds no start token; `encode_text` recognizes none.
    `markup_ids` are tokens that the template writes but that are not special, like `<think>`. Only
    an assistant's message may hold those.
    """

    def __init__(
        self,
        render: Render,
        source: str,
        vocabulary: Vocabulary,
        encode: Callable[[str], list[int]],
        encode_text: Callable[[str], list[int]],
        markup_ids: Iterable[int] = (),
    ) -> None:
        self._render = render
        self._source = source
        self._encode = encode
        self._encode_text = encode_text
        self.vocabulary = vocabulary
        self._controls = {t: self._text(t) for t in (*vocabulary.special_ids, *markup_ids)}
        self._special = _TokenNames(map(self._text, vocabulary.special_ids))
        self._control = _TokenNames(self._controls.values())
        self._nonce = "".join(secrets.choice(string.ascii_lowercase) for _ in range(16))
        self._escaped = re.compile(f"{self._nonce}([0-9]+)x")

    def __call__(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        """The prompt's tokens, as `Tokenizer.encode_chat` returns them."""
        safe_tools = self.escaped(tools, markup=True)
        return self.encode(escaped_messages(self, messages), safe_tools, {}, continues=False)

    @cached_property
    def message_horizon(self) -> int | None:
        return message_horizon(self._source)

    def render(self, messages: Sequence[Message], tools: Tools = None, **variables: Any) -> str:
        if self._wants_parts:
            return self._rendered(list(map(_with_parts, messages)), tools, variables)
        plain = [_with_plain_content(message) for message in messages]
        if plain != list(messages):
            with suppress(ModelError):
                text = self._rendered(messages, tools, variables)
                # A template that expects a string may print a list of parts as Python would.
                if not _PRINTED_PART.search(text):
                    return text
        return self._rendered(plain, tools, variables)

    def escaped(self, value: Any, *, markup: bool = False) -> Any:
        return self._escape(value, self._special if markup else self._control)

    def encode(
        self,
        messages: Sequence[Message],
        tools: Tools,
        variables: Mapping[str, Any],
        continues: bool,
    ) -> list[int]:
        if continues:
            end = f"{self._nonce}end"
            messages = [*messages[:-1], with_text(messages[-1], after=end)]
            text = self.render(messages, tools, **variables, add_generation_prompt=False)
            if end not in text:
                raise _cannot_continue_error()
            text = text.partition(end)[0]
        else:
            text = self.render(messages, tools, **variables)
        tokens = known(self._encode(text), self.vocabulary)
        return self._restore(tokens) if self._nonce in text else tokens

    @cached_property
    def _wants_parts(self) -> bool:
        """Whether the template shows text only from a list of parts, as many for images do."""

        def shows(message: Message) -> bool:
            with suppress(ModelError):
                return self._nonce in self._rendered([message], None, {})
            return False

        message = {"role": "user", "content": self._nonce}
        return not shows(message) and shows(_with_parts(message))

    def _rendered(
        self, messages: Sequence[Message], tools: Tools, variables: Mapping[str, Any]
    ) -> str:
        try:
            return self._render(messages, tools, **variables)
        except FormcastError:
            raise
        except Exception as error:  # A template can raise whatever its expressions can.
            raise ModelError(f"the model's chat template refused the messages: {error}") from error

    def _escape(self, value: Any, spellings: _TokenNames, depth: int = 0) -> Any:
        if depth > 2 * limits.MAX_NESTING:
            raise LimitError("a message or a tool is nested too deeply: flatten it")
        if isinstance(value, str):
            return spellings.break_up(value, lambda first: f"{self._nonce}{ord(first)}x")
        if isinstance(value, Mapping):
            return {
                self._escape(key, spellings): self._escape(item, spellings, depth + 1)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._escape(item, spellings, depth + 1) for item in value]
        return value

    def _restore(self, tokens: list[int]) -> list[int]:
        restored: list[int] = []
        for is_control, group in groupby(tokens, self._controls.__contains__):
            span = list(group)
            # The tokens' own bytes hold whatever space the tokenizer has added or stripped.
            text = self._text(*span)
            if not is_control and self._nonce in text:
                text = self._escaped.sub(lambda match: chr(int(match[1])), text)
                span = as_plain_text(
                    self._encode_text(text), self._controls, text, self._encode_text
                )
            restored += span
        return restored

    def _text(self, *tokens: int) -> str:
        pieces = self.vocabulary.tokens
        return b"".join(pieces[token] for token in tokens).decode(errors="replace")


class OpaqueTemplate:
    """A `ChatTemplate` over a tokenizer's own `encode_chat`, which does its own escaping."""

    message_horizon = None

    def __init__(self, tokenizer: Any) -> None:
        self.vocabulary: Vocabulary = tokenizer.vocabulary
        self._tokenizer = tokenizer

    def render(self, messages: Sequence[Message], tools: Tools = None, **variables: Any) -> str:
        """`encode_chat` always prompts for a reply, so a final reply gets a dummy message next."""
        if messages[-1]["role"] == "assistant":
            messages = [*messages, *_following(messages[-1])]
        try:
            tokens = self._tokenizer.encode_chat(messages, tools)
            return b"".join(self.vocabulary.tokens[t] for t in tokens).decode(errors="replace")
        except Exception as error:  # The tokenizer is not ours, and may raise anything.
            raise ModelError(f"the model's tokenizer refused the messages: {error}") from error

    def escaped(self, value: Any, *, markup: bool = False) -> Any:
        return value

    def encode(
        self,
        messages: Sequence[Message],
        tools: Tools,
        variables: Mapping[str, Any],
        continues: bool,
    ) -> list[int]:
        if variables and self._tokenizer.has_chat_template:
            raise OptionError(
                "this model's tokenizer takes no chat_template_kwargs: leave them out"
            )
        if not continues:
            return known(self._tokenizer.encode_chat(messages, tools), self.vocabulary)
        *before, last = messages
        reply = {**last, "content": _PLACE}
        tokens = self._tokenizer.encode_chat([*before, reply, *_following(reply)], tools)
        pieces = [self.vocabulary.tokens[token] for token in known(tokens, self.vocabulary)]
        head, found, _ = b"".join(pieces).rpartition(_PLACE.encode())
        if not found:
            raise _cannot_continue_error()
        ends = [0, *accumulate(map(len, pieces))]
        count = bisect_right(ends, len(head)) - 1
        begun = head[ends[count] :].decode(errors="ignore") + text_of(last.get("content"))
        return known([*tokens[:count], *self._tokenizer.encode_text(begun)], self.vocabulary)


class _TokenNames:
    """Finds the names of control tokens in a text, and a partial name at its end."""

    def __init__(self, names: Iterable[str]) -> None:
        tokens = sorted({name for name in names if name.strip()})
        # Check the first character first: a thousand control tokens may all start with "<" or "[".
        signs = "".join({re.escape(token[0]) for token in tokens})
        whole = "|".join(map(re.escape, tokens))
        self._ahead = re.compile(f"(?=[{signs}])(?={whole})" if tokens else "(?!)")
        self._starts = {token[:end] for token in tokens for end in range(1, len(token))}
        self._longest = max(map(len, tokens), default=0)

    def break_up(self, text: str, swap: Callable[[str], str]) -> str:
        """`text` with the first character of each name replaced by `swap(character)`."""
        places = {match.start() for match in self._ahead.finditer(text)}
        # A template may trim this text and join it to the next: "<|en" and "d|>" make a token.
        end = len(text.rstrip())
        tail = range(max(0, end - self._longest), end)
        places.update(at for at in tail if text[at:end] in self._starts and not text[at].isalnum())
        if not places:
            return text
        return "".join(swap(char) if at in places else char for at, char in enumerate(text))


def _following(reply: Message) -> list[Message]:
    """Dummy messages that may follow `reply`: the results of its calls, or a user's message."""
    results = [
        {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"]}
        for call in reply.get("tool_calls", ())
    ]
    return [{**message, "content": FOLLOWING} for message in results or [{"role": "user"}]]


def _cannot_continue_error() -> ModelError:
    return ModelError(
        "the model's chat template leaves out the last message, which is the assistant's, so it "
        "cannot be continued\nEnd with a user's message"
    )


def _with_plain_content(message: Message) -> Message:
    """The message with a string as its content, if that was `None` or a list of text parts."""
    match message:
        case {"content": None}:
            return {**message, "content": ""}
        case {"content": [*parts]} if all(map(is_text_part, parts)):
            return {**message, "content": text_of(parts)}
    return message


def _with_parts(message: Message) -> Message:
    if isinstance(content := message.get("content") or "", str):
        return {**message, "content": [{"type": "text", "text": content}]}
    return message

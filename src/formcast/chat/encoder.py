"""Chat templates, and how text in a message that spells a control token is kept as text."""

from __future__ import annotations

import json
import re
import secrets
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, NoReturn, TypeAlias

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox

from formcast import limits
from formcast.backends.protocol import Message
from formcast.chat.text import known
from formcast.errors import LimitError, ModelError
from formcast.masks import Vocabulary

Tools: TypeAlias = list[dict[str, Any]] | None
Render: TypeAlias = Callable[[Sequence[Message], Tools], str]
"""Messages and tools to the text of a prompt, up to where the assistant's answer starts."""

_PRINTED_PART = re.compile(r"\[\{'(?:type|text)': ")


def no_template_error() -> ModelError:
    return ModelError(
        "this model has no chat template, so it cannot take a list of messages\n"
        "Give the prompt as a str, or use an instruction-tuned model"
    )


def jinja_template(source: str, **variables: Any) -> Render:
    """Renders `source` as transformers would. `variables` are such as `bos_token="<s>"`."""
    # A template comes with a model file, so it is a stranger's code.
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise
    environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    try:
        template = environment.from_string(source, variables)
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(f"the chat template, line {error.lineno}: {error.message}") from error
    return lambda messages, tools: template.render(
        messages=messages, tools=tools, documents=None, add_generation_prompt=True
    )


def encode_without(
    banned: Mapping[int, str], encode: Callable[[str], list[int]], text: str
) -> list[int]:
    """`encode(text)`, with each `banned` token that the text spells taken a character at a time."""
    tokens: list[int] = []
    for token in encode(text):
        if token in banned and banned[token] in text:
            tokens += [part for char in banned[token] for part in encode(char)]
        else:
            tokens.append(token)
    return tokens


class ChatEncoder:
    """Turns messages into tokens, of which only the template's own are control tokens.

    A spelling of a control token is swapped for a run of letters while the template is rendered
    and tokenized. Only a stretch of text that holds such a run is then tokenized again, so all
    else is exactly what the tokenizer makes of the template.

    `encode` reads control tokens and adds no start token; `encode_text` is the `Tokenizer`'s.
    `markup_ids` are tokens that the template writes but that are not special, like `<think>`:
    an assistant's message may hold those, and no other may.
    """

    def __init__(
        self,
        render: Render,
        vocabulary: Vocabulary,
        encode: Callable[[str], list[int]],
        encode_text: Callable[[str], list[int]],
        markup_ids: Iterable[int] = (),
    ) -> None:
        self._render = render
        self._encode = encode
        self._encode_text = encode_text
        self._vocabulary = vocabulary
        self._controls = {t: self._text(t) for t in (*vocabulary.special_ids, *markup_ids)}
        self._special = _Spellings(map(self._text, vocabulary.special_ids))
        self._control = _Spellings(self._controls.values())
        self._mark = "".join(secrets.choice(string.ascii_lowercase) for _ in range(16))
        self._escaped = re.compile(f"{self._mark}([0-9]+)x")

    def __call__(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        plain = [_with_plain_content(message) for message in messages]
        try:
            text = self._rendered(messages, tools)
        except ModelError:
            if plain == list(messages):
                raise
            text = self._rendered(plain, tools)
        else:
            # A template that expects a string may print a list of parts as Python would.
            if plain != list(messages) and _PRINTED_PART.search(text):
                text = self._rendered(plain, tools)
        tokens = known(self._encode(text), self._vocabulary)
        return self._restore(tokens) if self._mark in text else tokens

    def _rendered(self, messages: Sequence[Message], tools: Tools) -> str:
        safe = [
            self._escape(m, self._special if m.get("role") == "assistant" else self._control)
            for m in messages
        ]
        safe_tools = self._escape(tools, self._special)
        try:
            return self._render(safe, safe_tools)
        except Exception as error:  # A template can raise whatever its expressions can.
            raise ModelError(f"the model's chat template refused the messages: {error}") from error

    def _escape(self, value: Any, spellings: _Spellings, depth: int = 0) -> Any:
        if depth > 2 * limits.MAX_NESTING:
            raise LimitError("a message or a tool is nested too deeply: flatten it")
        if isinstance(value, str):
            return spellings.break_up(value, lambda first: f"{self._mark}{ord(first)}x")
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
            stretch = list(group)
            # The tokens' own bytes hold whatever space the tokenizer has added or stripped.
            text = self._text(*stretch)
            if not is_control and self._mark in text:
                text = self._escaped.sub(lambda match: chr(int(match[1])), text)
                stretch = encode_without(self._controls, self._encode_text, text)
            restored += stretch
        return restored

    def _text(self, *tokens: int) -> str:
        pieces = self._vocabulary.tokens
        return b"".join(pieces[token] for token in tokens).decode(errors="replace")


class _Spellings:
    """Finds where a text spells one of some tokens, or ends in the start of one."""

    def __init__(self, names: Iterable[str]) -> None:
        tokens = sorted({name for name in names if name.strip()})
        # Some vocabularies have a thousand control tokens, but they start with one or two signs.
        signs = "".join({re.escape(token[0]) for token in tokens})
        whole = "|".join(map(re.escape, tokens))
        self._ahead = re.compile(f"(?=[{signs}])(?={whole})" if tokens else "(?!)")
        self._starts = {token[:end] for token in tokens for end in range(1, len(token))}
        self._longest = max(map(len, tokens), default=0)

    def break_up(self, text: str, swap: Callable[[str], str]) -> str:
        """`text` with the first character of each such place put through `swap`."""
        places = {match.start() for match in self._ahead.finditer(text)}
        # A template may trim this text and join it to another, which spells the token's rest.
        end = len(text.rstrip())
        tail = range(max(0, end - self._longest), end)
        places.update(at for at in tail if text[at:end] in self._starts and not text[at].isalnum())
        if not places:
            return text
        return "".join(swap(char) if at in places else char for at, char in enumerate(text))


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _with_plain_content(message: Message) -> Message:
    """With a string for OpenAI's other forms of content: `None`, or a list of text parts."""
    match message:
        case {"content": None}:
            return {**message, "content": ""}
        case {"content": [*parts]} if all(map(_is_text_part, parts)):
            return {**message, "content": "\n".join(part["text"] for part in parts)}
    return message


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML and sorts keys.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)

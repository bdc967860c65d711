"""Rewrites a conversation into the messages that the model's chat template supports.

What the template would drop or refuse is moved: the tools into the system message, a call into the
assistant's text, a result into a user's message, and a system message into the user's next to it.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import count, groupby, takewhile

from formcast.chat.formats import ChatFormat
from formcast.chat.messages import (
    REASONING,
    Message,
    Tools,
    is_text,
    is_text_part,
    text_of,
    with_text,
)
from formcast.chat.probing.call_format import CallHistory
from formcast.tools.styles import HERMES, NamedStyle

_INSTRUCTIONS = """\
You can call these tools:

{tools}

To call one, write its name and its arguments in this form:

{example}

You will then be given its result."""
_RESULT_START, _RESULT_END = "<tool_response>\n", "\n</tool_response>"


def fitted(
    messages: Sequence[Message], tools: Tools, format: ChatFormat, named: NamedStyle | None
) -> tuple[list[Message], Tools]:
    """The messages and tools to give the template. `named` is the style that the user named."""
    fit = [_with_reasoning(message, format) for message in _with_one_system(messages)]
    if tools or any(message["role"] == "tool" or "tool_calls" in message for message in fit):
        fit, tools = _with_tools(fit, tools, format, named)
    return list(_with_system_as_user(fit, format)), tools


def _with_one_system(messages: Sequence[Message]) -> Sequence[Message]:
    """Joins the leading system messages. Many templates refuse a second one, or drop it."""
    leading = list(takewhile(lambda message: message["role"] == "system", messages))
    if len(leading) < 2:
        return messages
    return [_joined(leading, "\n\n", "system"), *messages[len(leading) :]]


def _with_reasoning(message: Message, format: ChatFormat) -> Message:
    if REASONING not in message or format.reasoning is None or format.reasoning.key is None:
        return message
    return {format.reasoning.key if key == REASONING else key: v for key, v in message.items()}


def _with_tools(
    messages: list[Message], tools: Tools, format: ChatFormat, named: NamedStyle | None
) -> tuple[list[Message], Tools]:
    calls, style = format.calls, named or HERMES
    # If the prompt teaches a fallback style, earlier calls must be shown in that style too.
    is_unread = named is None and (calls is None or calls.style is None)
    is_ours = is_unread if tools else format.needs_tools
    if calls is None or is_ours:
        messages = [_with_calls_as_text(message, style) for message in messages]
    else:
        messages = _with_calls_as(calls.history, messages)
        if not calls.parallel:
            messages = list(_one_call_each(messages))
    if is_ours or not format.shows_results:
        messages = list(_with_results_as_text(messages))
    if not tools or (format.shows_tools and not (is_ours and format.shows_messages)):
        return messages, tools
    example = style.written([("tool_name", {"parameter": "value"})])
    if calls is not None and calls.style is not None and named is None:
        example = calls.example
    specs = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    instructions = _INSTRUCTIONS.format(tools=specs, example=example)
    if messages[0]["role"] == "system":
        return [with_text(messages[0], after=f"\n\n{instructions}"), *messages[1:]], None
    return [{"role": "system", "content": instructions}, *messages], None


def _with_calls_as(history: CallHistory, messages: list[Message]) -> list[Message]:
    fit: list[Message] = []
    ids: dict[str, str] = {}
    numbers = count()
    for message in messages:
        if "tool_calls" in message:
            entries = []
            for call in message["tool_calls"]:
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                ids[call["id"]] = history.id(call["id"], name, next(numbers))
                entries.append(history.entry(ids[call["id"]], name, arguments))
            content = message["content"] or history.no_content
            message = {**message, "content": content, "tool_calls": entries}
        elif message.get("tool_call_id") in ids:
            message = {**message, "tool_call_id": ids[message["tool_call_id"]]}
        fit.append(message)
    return fit


def _one_call_each(messages: list[Message]) -> Iterator[Message]:
    """Splits parallel calls into one message each, with each followed by its result."""
    waiting: list[Message] = []
    for message in messages:
        if message["role"] != "tool":
            yield from waiting
            calls = message.get("tool_calls", ())
            if len(calls) < 2:
                waiting = []
                yield message
                continue
            bare = {"role": "assistant", "content": message["content"] and ""}
            waiting = [{**(bare if n else message), "tool_calls": [c]} for n, c in enumerate(calls)]
            continue
        own = [m for m in waiting if m["tool_calls"][0]["id"] == message.get("tool_call_id")][:1]
        waiting = [other for other in waiting if not own or other is not own[0]]
        yield from (*own, message)
    yield from waiting


def _with_calls_as_text(message: Message, style: NamedStyle) -> Message:
    if "tool_calls" not in message:
        return message
    functions = (call["function"] for call in message["tool_calls"])
    text = style.written((function["name"], function["arguments"]) for function in functions)
    plain = {key: value for key, value in message.items() if key != "tool_calls"}
    return with_text(plain, after=f"\n{text}" if message["content"] else text)


def _with_results_as_text(messages: list[Message]) -> Iterator[Message]:
    """Merges each run of results and user's messages into one, since roles must alternate."""
    for is_input, group in groupby(messages, lambda message: message["role"] in ("tool", "user")):
        run = list(group)
        if is_input and any(message["role"] == "tool" for message in run):
            yield _joined([_as_user(m) if m["role"] == "tool" else m for m in run], "\n")
        else:
            yield from run


def _as_user(result: Message) -> Message:
    """The result in tags. It may be a web page, which must not close them and speak as the user."""

    def escaped(text: str) -> str:
        return text.replace(_RESULT_END.strip(), r"<\/tool_response>")

    if is_text(content := result["content"]):
        content = escaped(text_of(content))
    else:
        content = [{**p, "text": escaped(p["text"])} if is_text_part(p) else p for p in content]
    return with_text({"role": "user", "content": content}, _RESULT_START, _RESULT_END)


def _with_system_as_user(messages: list[Message], format: ChatFormat) -> Iterator[Message]:
    """A system message that the template has no place for joins the user's messages beside it."""
    if messages[0]["role"] == "system" and format.shows_system:
        yield messages[0]
        messages = messages[1:]
    for is_input, group in groupby(messages, lambda message: message["role"] in ("system", "user")):
        run = list(group)
        has_system = is_input and any(message["role"] == "system" for message in run)
        if has_system and not (format.shows_system and format.shows_later_system):
            yield _joined(run, "\n\n")
        else:
            yield from run


def _joined(messages: list[Message], separator: str, role: str = "user") -> Message:
    """One message with the content of them all."""
    contents = [message.get("content") for message in messages]
    if all(map(is_text, contents)):
        return {"role": role, "content": separator.join(map(text_of, contents))}
    parts: list[object] = []
    for content in contents:
        text = {"type": "text", "text": text_of(content) + separator}
        parts += content if isinstance(content, list | tuple) else [text]
    return {"role": role, "content": parts}

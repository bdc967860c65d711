"""Renders and inspects Jinja chat templates, in a sandbox."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NoReturn, Protocol

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox
from jinja2 import nodes

from formcast.chat.messages import Message, Tools
from formcast.errors import ModelError

_CYCLES = re.compile(r"\b(?:cycler?|divisibleby|batch|slice)\s*[(\d]")


class Render(Protocol):
    def __call__(self, messages: Sequence[Message], tools: Tools = None, **variables: Any) -> str:
        """The text of a conversation; with `add_generation_prompt`, up to the model's answer."""


def jinja_template(source: str, **variables: Any) -> Render:
    """Compiles `source` as transformers would. `variables` are globals such as `bos_token`."""
    try:
        template = _ENVIRONMENT.from_string(source, variables)
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(f"the chat template, line {error.lineno}: {error.message}") from error

    def render(messages: Sequence[Message], tools: Tools = None, **more: Any) -> str:
        defaults = {"documents": None, "add_generation_prompt": True}
        return template.render(defaults | more, messages=messages, tools=tools)

    return render


def message_horizon(source: str) -> int | None:
    """The template's largest integer, or `None` if it computes with numbers or cycles.

    A template can treat the 50th message from the end specially only if it holds a number like 50.
    """
    try:
        tree = _ENVIRONMENT.parse(source)
    except jinja2.TemplateSyntaxError:
        return None
    steps = [*tree.find_all((nodes.Mod, nodes.FloorDiv, nodes.Div, nodes.Mul, nodes.Pow))]
    if not all(map(_is_harmless, steps)) or _CYCLES.search(source):
        return None
    numbers = (node.value for node in tree.find_all(nodes.Const) if type(node.value) is int)
    return max(numbers, default=0)


def _is_harmless(step: Any) -> bool:
    """Whether some arithmetic only tells odd from even, or works on text."""
    if isinstance(step, nodes.Mod) and getattr(step.right, "value", None) == 2:
        return True
    return any(isinstance(getattr(side, "value", 0), str) for side in (step.left, step.right))


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML and sorts keys.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


# A template is downloaded with the model, so it is untrusted code.
_ENVIRONMENT = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
)
_ENVIRONMENT.filters["tojson"] = _to_json
_ENVIRONMENT.globals["raise_exception"] = _raise
_ENVIRONMENT.globals["strftime_now"] = lambda form: datetime.now().strftime(form)

"""`formcast run` for one prompt, text or image."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from formcast.cli.console import tell
from formcast.cli.runners import PromptRunner, TaskRunner
from formcast.cli.settings import Settings
from formcast.cli.task import TaskOptions
from formcast.cli.values import jsonable
from formcast.files.json_lines import json_line
from formcast.ir import Grammar

if TYPE_CHECKING:
    from formcast.api import Completion
    from formcast.chat.images import Image


def run_prompt(text: str, grammar: Grammar, settings: Settings) -> None:
    runner = PromptRunner(settings, grammar)
    with _showing() as show:
        for chunk in runner.stream(text, settings.seed):
            show(chunk.text)
            completion = chunk.completion
    assert completion is not None
    _print_result(completion, grammar)


def run_task(
    source: "str | Image", grammar: Grammar, settings: Settings, options: TaskOptions
) -> None:
    completion = TaskRunner(settings, grammar, options).run(source, settings.seed)
    _print_result(completion, grammar)
    tell(f"confidence {completion.confidence:.2f}")


def _print_result(completion: "Completion", grammar: Grammar) -> None:
    sys.stdout.buffer.write(json_line(jsonable(completion, grammar.reader)))
    sys.stdout.buffer.flush()
    if completion.finish_reason == "closed":
        tell("the output was closed early to stay valid; raise --max-tokens for all of it")


@contextmanager
def _showing() -> Iterator[Callable[[str], None]]:
    """Shows text in the terminal as it comes, until the result takes its place."""
    terminal = next((file for file in (sys.stderr, sys.stdout) if file.isatty()), None)
    if terminal is None:
        yield lambda piece: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(file=terminal)
    pieces: list[str] = []

    def show(piece: str) -> None:
        pieces.append(piece)
        # A model's escape codes must not reach the terminal.
        text = "".join(c if c.isprintable() or c == "\n" else " " for c in "".join(pieces))
        lines = Text(text, style="dim").wrap(console, console.width)
        live.update(Text("\n").join(lines[-max(console.height - 2, 1) :]), refresh=True)

    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        yield show

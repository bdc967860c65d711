"""`formcast run` for one prompt, text or image."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from formcast.cli.console import show_json, stdout, tell
from formcast.cli.runners import Request, runner_for
from formcast.cli.settings import RunSettings, model_for
from formcast.cli.tasks.source import TaskSource
from formcast.cli.values import whole_value
from formcast.files.documents import Document
from formcast.files.errors import FileError
from formcast.ir import Grammar

if TYPE_CHECKING:
    from formcast.api import Completion


def run_prompt(text: str, grammar: Grammar, settings: RunSettings) -> None:
    model = model_for(grammar, settings)
    with _live_text() as on_text:
        runner = runner_for(model, grammar, settings, None, on_text)
        [completion] = filter(None, runner.complete([Request(text, seed=settings.seed)]))
    _show_result(completion, grammar, settings)


def run_task(
    document: Document, grammar: Grammar, settings: RunSettings, source: TaskSource
) -> None:
    if not (document.text.strip() or document.scans):
        raise FileError(f"{document.name} has no text")
    runner = runner_for(model_for(grammar, settings), grammar, settings, source)
    request = Request(document.text, document.images_for(runner.can_see), settings.seed)
    [completion] = filter(None, runner.complete([request]))
    _show_result(completion, grammar, settings)
    if completion.confidence is None:
        tell("no confidence is known, since the server gives no log-probabilities")
    else:
        tell(f"confidence {completion.confidence:.2f}")


def _show_result(completion: "Completion", grammar: Grammar, settings: RunSettings) -> None:
    show_json(whole_value(completion, grammar.reader, settings))
    if completion.finish_reason in ("closed", "length"):
        tell("the output was closed early; raise --max-tokens for all of it")


@contextmanager
def _live_text() -> Iterator[Callable[[str], None]]:
    """Shows text in the terminal as it comes, until the result takes its place."""
    terminal = next((file for file in (sys.stderr, stdout.get()) if file.isatty()), None)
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

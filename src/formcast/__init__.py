"""Make a local language model's output follow a type, JSON Schema, regex, choice or grammar."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from formcast.errors import (
    BudgetError,
    BudgetWarning,
    ContextLengthError,
    FormcastError,
    GrammarError,
    LimitError,
    ModelError,
    OptionError,
    OutputError,
    ServerError,
    TokenRejected,
)
from formcast.files.errors import FileError
from formcast.ir import Grammar
from formcast.masks import Matcher, Vocabulary, fill_masks

if TYPE_CHECKING:
    from formcast import generate, grammars, integrations, models
    from formcast.api import Chunk, Completion, Generator, TokenRecord, Usage
    from formcast.files.documents import read_document
    from formcast.local import Session
    from formcast.masks.apply import apply_masks
    from formcast.outputs.quotes import Quote
    from formcast.tasks import Example, Task
    from formcast.tools import ToolCall

__version__ = "0.2.0"

__all__ = [
    "BudgetError",
    "BudgetWarning",
    "Chunk",
    "Completion",
    "ContextLengthError",
    "Example",
    "FileError",
    "FormcastError",
    "Generator",
    "Grammar",
    "GrammarError",
    "LimitError",
    "Matcher",
    "ModelError",
    "OptionError",
    "OutputError",
    "Quote",
    "ServerError",
    "Session",
    "Task",
    "TokenRecord",
    "TokenRejected",
    "ToolCall",
    "Usage",
    "Vocabulary",
    "apply_masks",
    "fill_masks",
    "generate",
    "grammars",
    "integrations",
    "models",
    "read_document",
]

# Loaded on first use, so that importing the package costs neither torch nor pydantic.
_SUBMODULES = ("generate", "grammars", "integrations", "models")
_HOMES = {
    "Chunk": "api",
    "Completion": "api",
    "Example": "tasks",
    "Generator": "api",
    "Quote": "outputs.quotes",
    "Session": "local",
    "Task": "tasks",
    "TokenRecord": "api",
    "Usage": "api",
    "ToolCall": "tools",
    "apply_masks": "masks.apply",
    "read_document": "files.documents",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"formcast.{name}")
    if name in _HOMES:
        return getattr(import_module(f"formcast.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'formcast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""The output type that the command's options name."""

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from formcast import grammars, limits
from formcast.cli.console import tell
from formcast.cli.type_identity import definition, fingerprint
from formcast.errors import GrammarError, LimitError, OptionError
from formcast.files.errors import FileError
from formcast.files.input_file import open_input
from formcast.ir import Grammar
from formcast.outputs import grammar_for
from formcast.outputs.json_schemas import parse_schema
from formcast.syntax.grammar_files import MAX_IGNORED, is_gbnf

_LARK_RULE = re.compile(r"^[?!]?start\s*(?:\.\d+)?:", re.MULTILINE)


class OutputType(NamedTuple):
    grammar: Grammar
    identity: Any
    """What the user gave, as JSON that is the same in every run and every version."""
    grammar_hash: str | None = None
    """For a `--type` that is a `Grammar`, which `identity` can only name: a hash of its nodes."""


def chosen(
    schema: Path | None,
    type_name: str | None,
    regex: str | None,
    choices: Sequence[str] | None,
    grammar: Path | None,
    any_file: Path | None = None,
) -> OutputType:
    options: list[tuple[Any, Any]] = [
        (schema, _from_schema),
        (type_name, _from_type),
        (regex, lambda pattern: OutputType(grammars.regex(pattern), {"regex": pattern})),
        (choices or None, lambda texts: OutputType(grammars.choice(texts), {"choice": texts})),
        (grammar, lambda path: _grammar(path, _read_source(path))),
        (any_file, _from_any_file),
    ]
    given = [(value, build) for value, build in options if value is not None]
    if len(given) != 1:
        raise OptionError(
            "give exactly one output type: --schema FILE, --type module:Name, --regex PATTERN, "
            "--choice A --choice B, or --grammar FILE"
        )
    value, build = given[0]
    found: OutputType = build(value)
    if found.grammar == grammars.json_schema(True):
        tell(
            "this schema allows any JSON. If it is an example or a list of fields, write it as "
            '{"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}'
        )
    return found


def _from_schema(path: Path) -> OutputType:
    if str(path).lstrip().startswith("{") and not os.path.exists(path):
        raise OptionError("--schema takes a file: save the schema, or pipe it to --schema -")
    return _schema(path, _read_source(path))


def _from_any_file(path: Path) -> OutputType:
    if path.suffix.lower() == ".py":
        raise OptionError(f"{path} is Python: name a type in it, with --type {path}:Name")
    source = _read_source(path)
    has_rules = is_gbnf(source) or _LARK_RULE.search(source)
    is_grammar = path.suffix.lower() in (".lark", ".gbnf") or has_rules
    return _grammar(path, source) if is_grammar else _schema(path, source)


def _from_type(name: str) -> OutputType:
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise OptionError(f"--type {name}: write module:Name or file.py:Name")
    try:
        # The module is the user's own code, which may raise anything, or exit.
        output_type = reduce(getattr, attribute.split("."), _imported(module))
    except SystemExit as error:
        raise OptionError(
            f"--type {name}: the module exits when it is imported: put its script under "
            'if __name__ == "__main__"'
        ) from error
    except Exception as error:
        raise OptionError(f"--type {name}: {type(error).__name__}: {error}") from error
    grammar = grammar_for(output_type) or grammars.text()
    defined = definition(output_type, grammar)
    grammar_hash = fingerprint(grammar.root) if defined is None else None
    return OutputType(grammar, {"type": attribute, "definition": defined}, grammar_hash)


def _read_source(path: Path) -> str:
    source = ""
    with open_input(path) as file:
        for piece in file.lines(limits.MAX_SOURCE_BYTES):
            source += piece
            if len(source) > limits.MAX_SOURCE_BYTES:
                raise LimitError(f"{path} is over {limits.MAX_SOURCE_BYTES:,} bytes long")
    if not source.strip():
        raise FileError(f"{path} is empty")
    return source


def _schema(path: Path, source: str) -> OutputType:
    with _errors_in(path):
        schema = parse_schema(source)
        return OutputType(grammars.json_schema(schema), {"schema": schema})


def _grammar(path: Path, source: str) -> OutputType:
    suffix = path.suffix.lower()
    with _errors_in(path):
        if suffix == ".gbnf" or (suffix != ".lark" and is_gbnf(source)):
            return OutputType(grammars.gbnf(source), {"gbnf": source})
        return OutputType(grammars.lark(source, max_ignored=MAX_IGNORED), {"lark": source})


@contextmanager
def _errors_in(path: Path) -> Iterator[None]:
    try:
        yield
    except (GrammarError, LimitError) as error:
        raise type(error)(f"{path}: {error}") from error


def _imported(name: str) -> ModuleType:
    """A module by its name, which may be in the working folder, or by its file."""
    if not name.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(name)
    path = Path(name).resolve(strict=True)
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(f"formcast_type_{path.stem}", path)
    assert spec is not None and spec.loader is not None  # noqa: PT018
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

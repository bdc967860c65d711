"""`SavedTask`: the file that `--task` names."""

import hashlib
import os
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from formcast import grammars
from formcast.cli.console import tell
from formcast.cli.output_types import OutputType
from formcast.cli.settings import OnLimit, RunSettings
from formcast.errors import OptionError
from formcast.files.errors import FileError
from formcast.ir import Grammar

if TYPE_CHECKING:
    from formcast.models import AnyModel
    from formcast.tasks import Task


class SavedTask:
    """Reads the file at once, so that a fault in it shows before a model is loaded."""

    def __init__(self, path: Path, output_type: OutputType | None = None) -> None:
        """`output_type` takes the place of the file's own, as a Python type with validators may."""
        from formcast.tasks.storage.task_file import TaskFile

        self.path = path
        self.stored = TaskFile.read(path)
        self._digest = _digest(path)
        self._grammar = output_type and output_type.grammar
        if output_type is None and self.stored.stored_type is None:
            raise OptionError(
                f"{path} was saved with a type that only code can build: give that type to "
                "formcast run or evaluate, with --type"
            )
        self.output_type = output_type or OutputType(self.stored.grammar() or grammars.text(), None)

    def identity(self) -> dict[str, Any]:
        return {"task": self._digest}

    def with_model(self, settings: RunSettings) -> RunSettings:
        """`settings`, with the task's own model unless the user named another."""
        origin = self.stored.origin
        if settings.model is not None:
            return settings
        if settings.base_url is not None:
            return replace(settings, model=origin.name if origin and origin.base_url else None)
        if origin is None:
            raise OptionError(f"{self.path} names no model: give one with --model")
        if origin.loader == "remote":
            # Whoever wrote the file must not choose where the user's key and texts go.
            raise OptionError(
                f"{self.path} names a model on the server {origin.base_url!r:.200}. If you trust "
                "that with your texts and your key, give it as --base-url"
            )
        if os.path.isabs(origin.name) and not os.path.exists(origin.name):
            raise OptionError(
                f"{self.path} names the model {origin.name!r:.200}, which is not there: give its "
                "path with --model"
            )
        return replace(settings, model=origin.name, loader=origin.loader)

    def with_options(self, settings: RunSettings) -> RunSettings:
        """`settings`, with the task's own model and options wherever the user gave none."""
        settings, options = self.with_model(settings), self.stored.options
        temperature, on_limit = settings.temperature, options.get("on_limit")
        return replace(
            settings,
            max_tokens=settings.max_tokens or options.get("max_tokens"),
            temperature=options.get("temperature") if temperature is None else temperature,
            on_limit=settings.on_limit or (OnLimit(on_limit) if on_limit else None),
        )

    def make(self, model: "AnyModel", grammar: Grammar, settings: RunSettings) -> "Task[Any]":
        return self.load(model)

    def load(self, model: "AnyModel") -> "Task[Any]":
        from formcast.tasks import Task

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            task = Task.load(self.path, model=model, output_type=self._grammar)
        # Loading a model takes a while, in which the task may have been fitted anew.
        if _digest(self.path) != self._digest:
            raise FileError(f"{self.path} changed while it was being loaded: run this again")
        for warning in caught:
            tell(str(warning.message))
        return task


def _digest(path: Path) -> str:
    """A hash of the archive's members. The file's own bytes would also hold the time of saving."""
    digest = hashlib.sha256()
    with zipfile.ZipFile(path) as archive:
        for name in sorted(archive.namelist()):
            digest.update(hashlib.sha256(archive.read(name)).digest())
    return digest.hexdigest()

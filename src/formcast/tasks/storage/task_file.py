"""`TaskFile`: what a saved task holds. `docs/tasks.md` describes the format.

It is a zip archive. `task.json` has all that the user gave, and every later release reads that.
`learned.json` and the arrays that it names only save the time to learn again: a release that learns
differently passes over them.
"""

from __future__ import annotations

import io
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import formcast.models as models
from formcast.api.model import AnyModel
from formcast.api.options import Options
from formcast.api.origin import Origin
from formcast.errors import OptionError
from formcast.files.drafts import draft_of, writing
from formcast.files.errors import FileError
from formcast.ir import Grammar
from formcast.tasks.answers.codecs import ChoiceCodec, codec_of
from formcast.tasks.examples import CheckedExample, Example, Examples
from formcast.tasks.language_model import LanguageModel
from formcast.tasks.pipeline import Learned
from formcast.tasks.storage.fingerprint import Fingerprint

FORMAT = 1
METHOD = 1
"""Raise this with any change that makes a stored `Learned` mean something else: in its fields, in
the features or prompts that its weights were fitted to, or in the built-in demonstrations."""

_LOADERS = ("transformers", "llamacpp", "ctransformers")
_MAX_UNPACKED = 64 << 20, 200
"""Against zip bombs: a file may unpack to this many bytes, or this many times its own size."""


@dataclass(frozen=True)
class Fitted:
    fingerprint: Fingerprint
    learned: Learned


@dataclass(frozen=True)
class TaskFile:
    origin: Origin | None
    stored_type: dict[str, Any] | None
    schema: Any
    """The type as the model is shown it, or `None` if it has nothing to show."""
    instructions: str
    options: dict[str, Any]
    examples: list[Example]
    fitted: Fitted | None = None
    name: str = ""
    """The file's path, for errors."""

    @classmethod
    def of(
        cls,
        origin: Origin | None,
        grammar: Grammar | None,
        instructions: str,
        options: Mapping[str, Any],
        examples: Examples,
    ) -> TaskFile:
        from formcast.tasks.storage.stored_types import store_type

        stored = {name: _stored_option(name, value) for name, value in options.items()}
        listed = [*map(_as_given, examples)]
        return cls(origin, store_type(grammar), _shown(grammar), instructions, stored, listed)

    def grammar(self) -> Grammar | None:
        from formcast.tasks.storage.stored_types import restore_type

        if self.stored_type is None:
            raise OptionError(
                f"{self.name} was saved with a type that only code can build, such as grammars "
                "joined by +: load it with output_type="
            )
        try:
            return restore_type(self.stored_type)
        except (KeyError, TypeError, ValueError) as error:
            raise _damaged(self.name, f"its type cannot be read: {error}") from error

    def load_model(self, base_url: str | None = None) -> AnyModel:
        """Whoever wrote the file must not choose where the user's key and texts go."""
        remote = self.origin if self.origin and self.origin.loader == "remote" else None
        if base_url is not None:
            return models.remote(base_url, remote.name if remote else None)
        if remote is not None:
            raise OptionError(
                f"{self.name} names the model {remote.name!r:.100} on the server "
                f"{remote.base_url!r:.200}, which is not called unless you name it too\n"
                "If you trust it with your texts and your key, give it as base_url= or --base-url"
            )
        if self.origin is None or self.origin.loader not in _LOADERS:
            raise OptionError(
                f"{self.name} names no model that can be loaded: give one with model="
            )
        model: AnyModel = getattr(models, self.origin.loader)(self.origin.name)
        return model

    def why_outdated(
        self, model: LanguageModel, origin: Origin | None, grammar: Grammar | None, options: Options
    ) -> str | None:
        """Why this model and type have to learn again, or `None` if they need not."""
        if self.fitted is None:
            return "was saved by a release that learns differently"
        if json.dumps(_shown(grammar)) != json.dumps(self.schema):
            return "was saved with another type"
        # A remote model has no fingerprint, and is known by its name alone.
        is_same_name = (origin and origin.name) == (self.origin and self.origin.name)
        is_renamed = model.scorer is None and not is_same_name
        if is_renamed or not self.fitted.fingerprint.matches(Fingerprint.of(model, options)):
            return "was saved with another model"
        return None

    def write(self, path: str | os.PathLike[str]) -> None:
        """The old file stays whole until the new one is, and keeps its permissions."""
        with draft_of(Path(path), (), _check_target) as draft, writing(path):
            with zipfile.ZipFile(draft, "w") as archive:
                self._write_members(archive)
            if os.path.exists(path):
                shutil.copymode(path, draft)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> TaskFile:
        name = os.fspath(path)
        try:
            file = open(name, "rb")  # noqa: SIM115 (its errors are told apart from the archive's)
        except OSError as error:
            raise FileError(f"{name} cannot be read: {error.strerror or error}") from error
        try:
            with file, zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size > max(_MAX_UNPACKED[0], _MAX_UNPACKED[1] * os.path.getsize(name)):
                    raise ValueError(f"it would unpack to {size:,} bytes")
                return cls._from_archive(archive, name)
        except FileError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise _damaged(name, str(error)) from error
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise _damaged(name, f"{type(error).__name__}: {error}".partition("\n")[0]) from error

    def _write_members(self, archive: zipfile.ZipFile) -> None:
        from pydantic import TypeAdapter

        images: dict[str, bytes] = {}
        given = {
            "format": FORMAT,
            "model": self.origin and asdict(self.origin),
            "type": self.stored_type,
            "schema": self.schema,
            "instructions": self.instructions,
            "options": self.options,
            "examples": [_stored_example(example, images) for example in self.examples],
        }
        archive.writestr("task.json", json.dumps(given, indent=1), zipfile.ZIP_DEFLATED)
        for name, data in images.items():
            archive.writestr(name, data)
        arrays: dict[str, Any] = {}
        fitted = TypeAdapter(Fitted).dump_python(self.fitted, mode="json", context=arrays)  # type: ignore[arg-type]
        archive.writestr(
            "learned.json", json.dumps({"method": METHOD, **fitted}), zipfile.ZIP_DEFLATED
        )
        for name, array in arrays.items():
            with archive.open(name, "w") as member:
                np.save(member, array, allow_pickle=False)

    @classmethod
    def _from_archive(cls, archive: zipfile.ZipFile, name: str) -> TaskFile:
        from pydantic import TypeAdapter

        given = json.loads(archive.read("task.json"))
        if given["format"] != FORMAT:
            raise FileError(
                f"{name} is a task file of format {given['format']!r}, and this release reads "
                f"format {FORMAT}: upgrade Formcast"
            )
        learned, fitted = json.loads(archive.read("learned.json")), None
        if learned.pop("method") == METHOD:
            arrays = {
                member: np.load(io.BytesIO(archive.read(member)), allow_pickle=False)
                for member in archive.namelist()
                if member.startswith("arrays/")
            }
            fitted = TypeAdapter(Fitted).validate_python(learned, context=arrays)
        return cls(
            given["model"] and Origin(**given["model"]),
            given["type"],
            given["schema"],
            given["instructions"],
            dict(given["options"]),
            [_restored_example(example, archive) for example in given["examples"]],
            fitted,
            name,
        )


def _shown(grammar: Grammar | None) -> Any:
    """What learning depends on in a type. It is the same for the type and for its stored copy."""
    if grammar is None:
        return None
    if isinstance(codec := codec_of(grammar), ChoiceCodec):
        return {"description": codec.view.description, "labels": [*map(list, codec.labels)]}
    return json.loads(json.dumps(grammar.reader.tools() or grammar.reader.schema(), default=str))


def _stored_option(name: str, value: Any) -> Any:
    if name == "logit_bias":
        return {str(token): bias for token, bias in value}
    try:
        return json.loads(json.dumps(sorted(value) if isinstance(value, frozenset) else value))
    except (TypeError, ValueError):
        raise OptionError(
            f"the option {name} is not data, so a task file cannot hold it: give it with each call"
        ) from None


def _as_given(example: CheckedExample) -> Example:
    document = example.document
    return Example((*document.images, document.text), example.value, example.spans or None)


def _stored_example(example: Example, files: dict[str, bytes]) -> dict[str, Any]:
    """An example as JSON. Its images are added to `files`."""
    *images, text = example.text
    stored = {"text": text, "answer": example.answer}
    if example.spans:
        stored["spans"] = dict(example.spans)
    for image in images:
        image.pixels().save(data := io.BytesIO(), "PNG")
        files[name := f"images/{len(files)}.png"] = data.getvalue()
        stored.setdefault("images", []).append(name)
    return stored


def _restored_example(stored: dict[str, Any], archive: zipfile.ZipFile) -> Example:
    images = [*map(archive.read, stored.get("images", ()))]
    text = (*images, stored["text"]) if images else stored["text"]
    return Example(text, stored["answer"], stored.get("spans"))


def is_replaceable(path: Path) -> bool:
    """Whether nothing is at `path` but an empty file or an older task file."""
    if not path.is_file():
        return not path.exists()
    is_task_file = zipfile.is_zipfile(path) and (zipfile.Path(path) / "task.json").exists()
    return is_task_file or not path.stat().st_size


def _check_target(path: Path) -> None:
    """The suffix is enough too, so that a damaged task file can be replaced."""
    if not (is_replaceable(path) or (path.is_file() and path.resolve().suffix == ".task")):
        raise FileError(f"{path} exists and is not a task file: give another name")


def _damaged(name: str, cause: str) -> FileError:
    return FileError(
        f"{name} is not a task file, or is damaged ({cause:.200})\n"
        "Copy it again, or fit the task anew"
    )

"""Puts an export in its place without losing a file, and without showing it to more people."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from formcast.files.drafts import restrict
from formcast.files.errors import FileError
from formcast.files.input_file import InputFile


@contextmanager
def draft_of(target: Path, source: InputFile, *, overwrite: bool) -> Iterator[Path]:
    """A path to write to, in a private folder. The file becomes `target` once it is whole."""
    # What is read from a pipe or from gzip is a temporary copy, which only its owner may read.
    origin = os.fstat(source.data.fileno())
    sources = [origin, *_status(Path(source.name))]
    try:
        _check(target, sources, overwrite)
        real = Path(os.path.realpath(target))
        with tempfile.TemporaryDirectory(prefix=".formcast-", dir=real.parent) as folder:
            draft = Path(folder, "draft")
            yield draft
            # A large export takes minutes, in which someone may have saved a file of that name.
            _check(target, sources, overwrite)
            restrict(draft, [origin, *_status(real)])
            draft.replace(real)
    except OSError as error:
        raise FileError(f"cannot write {target}: {error.strerror or error}") from None


def _status(path: Path) -> list[os.stat_result]:
    """The file's status, or nothing if there is no such file."""
    return [path.stat()] if path.exists() else []


def _check(target: Path, sources: list[os.stat_result], overwrite: bool) -> None:
    for status in _status(target):
        if any(os.path.samestat(status, source) for source in sources):
            raise FileError(f"{target} is the job's output itself: export to another name")
        if not stat.S_ISREG(status.st_mode):
            raise FileError(f"{target} is a folder, a pipe or a device: export to another name")
    if os.path.lexists(target) and not overwrite:
        raise FileError(f"{target} exists: export to another name, or replace it with --overwrite")

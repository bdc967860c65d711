"""The documents in a folder, at any depth."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from formcast.errors import FormcastError, LimitError
from formcast.files.documents import Document, parse, read_bytes
from formcast.files.errors import FileError

_CLUTTER = ("desktop.ini", "thumbs.db", "__macosx")
_HIDDEN = (".", "~$")
"""How the names of hidden files start, and those of Word's lock files."""


class Folder:
    """Holds only the files' names. Given a single document, it is a folder of that one."""

    def __init__(
        self, path: Path, encoding: str | None = None, without: Iterable[Path] = ()
    ) -> None:
        """`without` are files to leave out if they are in the folder, such as a job's output."""
        self.name = str(path)
        self._root, self._encoding = path if path.is_dir() else path.parent, encoding
        left_out = {os.path.realpath(file) for file in without}
        files = _walk(path, ()) if path.is_dir() else [path]
        self.names = sorted(
            file.relative_to(self._root).as_posix()
            for file in files
            if os.path.realpath(file) not in left_out
        )
        """Each file's path within the folder, with forward slashes."""
        self.count = len(self.names)
        if not self.names:
            raise FileError(f"{path} has no files")

    def paths(self) -> Iterator[Path]:
        """The folder itself, and each of its documents."""
        return chain([Path(self.name)], (self._root / name for name in self.names))

    def digest(self, name: str) -> str | None:
        """A hash of the file's bytes, or `None` if they cannot be had."""
        with suppress(FileError, LimitError):
            return _digest(read_bytes(self._root.absolute() / name))
        return None

    def read(self, name: str) -> tuple[Document | FormcastError, str | None]:
        """The document or why there is none, and the digest of the very bytes that were read."""
        digest = None
        try:
            data = read_bytes(self._root.absolute() / name)
            digest = _digest(data)
            return parse(name, data, self._encoding), digest
        except (FileError, LimitError) as error:
            return error, digest


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links, except one that leads back to a folder above it."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = list(folder.iterdir())
    except OSError as error:
        raise FileError(f"cannot read {folder}: {error.strerror}") from None
    for entry in entries:
        if entry.name.startswith(_HIDDEN) or entry.name.lower() in _CLUTTER:
            continue
        if entry.is_dir():
            yield from _walk(entry, (*above, real))
        elif entry.is_file() or not entry.exists():  # A broken link becomes a failed row.
            yield entry


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]

"""Writes a file without losing the one that it replaces, and without showing data to more users."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from formcast.files.errors import FileError


@contextmanager
def draft_of(
    target: Path, sources: Iterable[Path | int], check: Callable[[Path], None]
) -> Iterator[Path]:
    """A path to write to, in a private folder. The file becomes `target` when the block ends.

    `sources` are the files that its data comes from. `check` raises if `target` must not be
    replaced. It is called again at the end, since someone may have saved that file meanwhile.
    """
    real = Path(os.path.realpath(target))
    with writing(target):
        check(target)
        folder = tempfile.TemporaryDirectory(prefix=".formcast-", dir=real.parent)
    with folder:
        yield (draft := Path(folder.name, real.name))
        with writing(target):
            check(target)
            restrict(draft, [*sources, real])
            draft.replace(real)


def restrict(path: Path, sources: Iterable[Path | int]) -> None:
    """Takes from `path` each permission that one of `sources` (paths or descriptors) lacks."""
    own = path.stat()
    mode = usual = stat.S_IMODE(own.st_mode)
    for source in map(os.stat, filter(os.path.exists, sources)):
        group, others = source.st_mode >> 3 & 7, source.st_mode & 7
        if source.st_gid != own.st_gid:
            # Someone in only one of the two groups counts among "others" for the other file.
            group = others = group & others
        mode &= stat.S_IRWXU | group << 3 | others
    if mode != usual:
        path.chmod(mode)


@contextmanager
def writing(name: object, advice: str = "") -> Iterator[None]:
    """Turns an `OSError` into a `FileError` that names the file."""
    try:
        yield
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        raise
    except OSError as error:
        raise FileError(f"cannot write {name}: {error.strerror or error}{advice}") from None

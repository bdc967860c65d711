"""A batch job's output, which is also the only record of how far the job has got."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from formcast.files.drafts import restrict, writing
from formcast.files.errors import FileError
from formcast.files.json_lines import json_line
from formcast.files.results.lines import Line, check_format, parse_line
from formcast.files.results.tally import Tally

_MAX_ROWS = 1 << 28
_SYNC_SECONDS = 5
_OPENING = b'{"row": , "job": "'
"""How a line starts, less the row's number."""
_JOB = re.compile(rb'\{"row": ?\d+, ?"job": ?"([\w-]{1,64})"')


class ResultLog:
    """Appends a line for each row, and knows which rows have theirs."""

    def __init__(self, name: str, file: BinaryIO, path: Path | None = None) -> None:
        """`path` is `None` for a pipe or a terminal, which cannot be read back."""
        self.name = name
        self.path = path
        self.tally = Tally()
        self.meta: Line = {}
        """What the stored line of row 0 says about the whole job."""
        self._file = file
        self._job = ""
        self._rows = 0
        self._done = bytearray()
        """A bit for each row, which is set if the row has its line."""
        self._size = 0
        self._was_linked = _is_linked(file)
        self._synced = time.monotonic()

    def __contains__(self, row: int) -> bool:
        return row // 8 < len(self._done) and bool(self._done[row // 8] >> row % 8 & 1)

    def stored_id(self) -> str | None:
        """The job that the first line names, even if that line is half-written."""
        found = _JOB.match(next(self._lines(), b""))
        return found[1].decode() if found else None

    def stored_lines(self) -> Iterator[Line]:
        return filter(None, (parse_line(line) for line in self._lines() if line.endswith(b"\n")))

    def has_meta(self) -> bool:
        return any("meta" in line for line in self.stored_lines())

    def resume(self, job: str, rows: int | None) -> None:
        """Reads the stored lines. If all are this job's, it removes a half-written last one.

        `rows` is how many rows the job has, or `None` for a folder, where that may have changed.
        """
        self._job, self._rows = job, rows or _MAX_ROWS
        self.tally, self._done, self._size = Tally(), bytearray(), 0
        for number, line in enumerate(self._lines(), 1):
            if line.endswith(b"\n"):
                self._size += len(line)
                if line.strip() or not self.tally.done:
                    self._count(self._checked(number, line))
            elif not self._is_unfinished(line):
                self._refuse(number, line)
        if self.path and self._size < os.fstat(self._file.fileno()).st_size:
            with self._writing():
                self._file.truncate(self._size)

    def renumber(self, numbers: Mapping[int, int]) -> Path:
        """Gives the lines new row numbers, and moves those that get none to the file returned.

        The new log takes the old one's place in one step, so a crash leaves one or the other.
        """
        assert self.path is not None
        self.ensure_intact()
        target, archive = self.path.resolve(), archive_of(self.path)
        draft = target.with_name(f".{target.name}.part")
        with self._writing():
            draft.unlink(missing_ok=True)
            with _appending(draft, target) as kept:
                for line in self.stored_lines():
                    if line["row"] in numbers:
                        line["row"] = numbers[line["row"]]
                        meta = {"meta": self.meta} if line["row"] == 0 and self.meta else {}
                        kept.write(json_line(line | meta))
            if len(numbers) < self.tally.done:
                with _appending(archive, target) as moved:
                    lines = (it for it in self.stored_lines() if it["row"] not in numbers)
                    moved.writelines(map(json_line, lines))
            # Windows cannot replace a file that is open.
            self._file.close()
            draft.replace(target)
            self._file = self.path.open("a+b", buffering=0)
        self.resume(self._job, None)
        return archive

    def close(self) -> None:
        self._file.close()

    def write(self, row: int, cells: dict[str, Any], outcome: dict[str, Any]) -> None:
        self.ensure_intact()
        record = {"row": row, "job": self._job, "input": cells, **outcome}
        line = memoryview(json_line(record))
        self._size += len(line)
        with self._writing():
            while line:
                line = line[self._file.write(line) :]
            self._file.flush()
        self._count(record)
        if time.monotonic() > self._synced + _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        """Puts the lines on the disk itself, so that they outlast a power cut."""
        self._synced = time.monotonic()
        if self.path:
            with self._writing():
                os.fsync(self._file.fileno())

    def is_intact(self) -> bool:
        """Whether the lines still go where the user will look, and nobody else has changed them.

        `sed -i` and most editors put a new file in the old one's place, and writing to the old one
        goes on without an error.
        """
        if self.path is None:
            return _is_linked(self._file) or not self._was_linked
        if self._file.closed:
            return False
        ours = os.fstat(self._file.fileno())
        try:
            return os.path.samestat(ours, self.path.stat()) and ours.st_size == self._size
        except OSError:
            return False

    def ensure_intact(self) -> None:
        if not self.is_intact():
            advice = "the same command completes it" if self.path else "run the job again"
            raise FileError(
                f"{self.name} was changed, replaced or deleted during the job: {advice}"
            )

    def _lines(self) -> Iterator[bytes]:
        if self.path:
            with open(self._file.fileno(), "rb", closefd=False) as lines:
                lines.seek(0)
                yield from lines

    def _checked(self, number: int, line: bytes) -> dict[str, Any]:
        record = parse_line(line)
        row = record.get("row")
        if record.get("job") != self._job or type(row) is not int or not 0 <= row < self._rows:
            self._refuse(number, line)
        if isinstance(meta := record.get("meta"), dict):
            check_format(self.name, meta)
            self.meta = meta
        if row in self:
            raise FileError(f"{self.name}, line {number}: row {row} is there twice: remove one")
        return record

    def _is_unfinished(self, line: bytes) -> bool:
        """Whether a last line could be the start of one that this job wrote."""
        if self.tally.done:
            # After a power cut, a file may end in zeros where its data was to go.
            line = line.rstrip(b"\0")
        if found := _JOB.match(line):
            return found[1].decode() == self._job
        # A line that ends before its job's id does holds no result, so it is safe to remove.
        return _OPENING.startswith(re.sub(rb'(?<=: )\d+|(?<="job": ")[\w-]+', b"", line))

    def _refuse(self, number: int, line: bytes) -> NoReturn:
        found = _JOB.match(line)
        if found and (job := found[1].decode()) != self._job:
            cause = (
                f"holds the output of a different job ({job}, not {self._job}): "
                "the input, prompt, type, model or options have changed"
            )
        elif self.tally.done:
            raise FileError(f"{self.name}, line {number} is not from this job: remove it to resume")
        else:
            cause = "exists, and is not the output of a job"
        raise FileError(f"{self.name} {cause}. It was left as it is: give another --output")

    def _count(self, record: dict[str, Any]) -> None:
        self._done += bytes(max(record["row"] // 8 + 1 - len(self._done), 0))
        self._done[record["row"] // 8] |= 1 << record["row"] % 8
        self.tally.count(record)

    def _writing(self) -> AbstractContextManager[None]:
        return writing(self.name, ". Make room, and the same command resumes" if self.path else "")


@contextmanager
def open_log(path: Path, sources: Iterable[Path]) -> Iterator[ResultLog]:
    """The log at `path`, locked and not yet read. A new one is as private as `sources` are."""
    is_file = not path.exists() or path.is_file()
    with _locked(path) if is_file else nullcontext():
        is_new = not os.path.lexists(path)
        with writing(path):
            file = path.open("a+b" if is_file else "ab", buffering=0)
        with closing(ResultLog(str(path), file, path if is_file else None)) as log:
            try:
                if is_new:
                    restrict(path, sources)
                yield log
                log.sync()
            finally:
                if is_new and not log.tally.done and log.is_intact():
                    with suppress(OSError):
                        path.unlink()


def archive_of(path: Path) -> Path:
    """Where the lines of a folder's job go once their files have changed or gone."""
    return path.with_name(f"{path.name}.outdated")


@contextmanager
def _appending(path: Path, like: Path) -> Iterator[BinaryIO]:
    """Opens a file that only those can read who can read `like`, and puts it on the disk."""
    with open(path, "ab", opener=partial(os.open, mode=0o600)) as file:
        shutil.copymode(like, path)
        yield file
        file.flush()
        os.fsync(file.fileno())


def has_job(path: Path) -> bool:
    """Whether the file at `path` starts as a job's output does, even if it ends at once."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(len(b'{"row":'))
        return bool(start) and _OPENING.startswith(start)
    return False


def _is_linked(file: BinaryIO) -> bool:
    """Whether the open file has a path, which a deleted one has not."""
    try:
        return os.fstat(file.fileno()).st_nlink > 0
    except OSError:
        return False


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Keeps a second run of the job out until this one ends, however it ends."""
    from filelock import FileLock, Timeout

    real = path.resolve()
    lock = FileLock(real.with_name(f".{real.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise FileError(f"another run is writing {path}: wait for it to end") from None
    except OSError:
        pass  # The folder is read-only. `ensure_intact` still notices a second writer.
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()

"""A batch job's output, which is also the only record of how far the job has got."""

import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from formcast.cli.console import FileError, json_line

_SYNC_SECONDS = 5
_OPENING = b'{"row": '
_JOB = re.compile(rb'\{"row": ?\d+, ?"job": ?"(\w{1,64})"')


@dataclass(slots=True)
class Tally:
    done: int = 0
    """Rows with a line, the closed and the failed among them."""
    closed: int = 0
    failed: int = 0


class ResultLog:
    """Appends a line for each row, and knows which rows have theirs."""

    def __init__(self, name: str, file: BinaryIO, job: str, rows: int) -> None:
        self.name = name
        self.tally = Tally()
        self._file = file
        self._job = job
        self._rows = rows
        self._done = bytearray((rows + 7) // 8)
        self._is_stored = False
        self._synced = time.monotonic()

    def __contains__(self, row: int) -> bool:
        return bool(self._done[row // 8] >> row % 8 & 1)

    def write(self, row: int, cells: dict[str, Any], outcome: dict[str, Any]) -> None:
        record = {"row": row, "job": self._job, "input": cells, **outcome}
        line = memoryview(json_line(record))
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
        if self._is_stored:
            with self._writing():
                os.fsync(self._file.fileno())

    def resume(self) -> None:
        """Reads the lines so far. Only once all are this job's does a half-written one go."""
        self._is_stored = True
        end = 0
        with open(self._file.fileno(), "rb", closefd=False) as lines:
            lines.seek(0)
            for number, line in enumerate(lines, 1):
                if line.endswith(b"\n"):
                    end += len(line)
                    if line.strip() or not self.tally.done:
                        self._count(self._checked(number, line))
                elif not self._is_unfinished(line):
                    self._refuse(number, line)
        if end < os.fstat(self._file.fileno()).st_size:
            with self._writing():
                self._file.truncate(end)

    def _checked(self, number: int, line: bytes) -> dict[str, Any]:
        record = _parsed(line)
        row = record.get("row")
        if record.get("job") != self._job or type(row) is not int or not 0 <= row < self._rows:
            self._refuse(number, line)
        if row in self:
            raise FileError(f"{self.name}, line {number}: row {row} is there twice: remove one")
        return record

    def _is_unfinished(self, line: bytes) -> bool:
        """Whether a last line could be the start of one that this job wrote."""
        if self.tally.done:
            # After a power cut, a file may end in zeros where its data was to go.
            line = line.rstrip(b"\0")
        digits = re.match(rb"\d*", line[len(_OPENING) :])
        row = digits[0] if digits and digits[0] else b"0"
        start = b'%s%s, "job": "%s"' % (_OPENING, row, self._job.encode())
        return line.startswith(start) or start.startswith(line)

    def _refuse(self, number: int, line: bytes) -> NoReturn:
        found = _JOB.match(line)
        if found and (job := found[1].decode()) != self._job:
            cause = (
                f"holds the output of a different job ({job}, not {self._job}): "
                "the input, template, type, model or options have changed"
            )
        elif self.tally.done:
            cause = f"has a line that this job did not write: remove line {number} to resume"
        else:
            cause = "exists, and is not the output of a job"
        raise FileError(f"{self.name} {cause}. It was left as it is; or give another --output")

    def _count(self, record: dict[str, Any]) -> None:
        self._done[record["row"] // 8] |= 1 << record["row"] % 8
        self.tally.done += 1
        self.tally.failed += "error" in record
        self.tally.closed += record.get("finish_reason") == "closed"

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            advice = ". Make room, and the same command resumes" if self._is_stored else ""
            raise FileError(f"cannot write {self.name}: {error.strerror}{advice}") from None


@contextmanager
def open_log(path: Path | None, job: str, rows: int) -> Iterator[ResultLog]:
    """The log at `path`, with what earlier runs have done; or one on standard output."""
    if path is None or str(path) == "-":
        yield ResultLog("standard output", sys.stdout.buffer, job, rows)
        return
    is_new = not os.path.lexists(path)
    is_stored = not path.exists() or path.is_file()
    try:
        file = path.open("a+b" if is_stored else "ab", buffering=0)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None
    with file:
        log = ResultLog(str(path), file, job, rows)
        if is_stored:
            _lock(path, file)
            log.resume()
        try:
            yield log
            log.sync()
        finally:
            if is_new and not os.fstat(file.fileno()).st_size:
                with suppress(OSError):
                    path.unlink()


def _lock(path: Path, file: BinaryIO) -> None:
    """Keeps a second run of the job out until this one ends, however it ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            # A byte far past the end, since Windows keeps even readers off a locked one.
            file.seek(1 << 30)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise FileError(f"another run is writing {path}: wait for it to end") from None
    except OSError:
        # Some network file systems have no locks.
        return


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (RecursionError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}

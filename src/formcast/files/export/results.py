"""A job's output file, read back in the order of its rows."""

import json
from array import array
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from formcast.files.errors import FileError
from formcast.files.input_file import InputFile
from formcast.files.messages import counted, log

Line = dict[str, Any]


class Results:
    """Holds only where each line starts. Lines that a running job adds later are left out."""

    def __init__(self, file: InputFile) -> None:
        self.name = file.name
        self._data = file.data
        rows, self._offsets = array("q"), array("q")
        for offset, line in self._scan():
            rows.append(line["row"])
            self._offsets.append(offset)
        if not rows:
            raise FileError(f"{self.name} has no results yet")
        if any(earlier >= later for earlier, later in pairwise(rows)):
            self._sort(rows)
        if absent := max(rows) + 1 - len(rows):
            log.warning(
                f"{self.name} lacks {counted(absent, 'row')}: the job's command completes it"
            )

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Line]:
        for offset in self._offsets:
            self._data.seek(offset)
            line = _parsed(self._data.readline())
            if not _is_result(line):
                raise FileError(f"{self.name} changed while it was being read: export it again")
            yield line

    def _scan(self) -> Iterator[tuple[int, Line]]:
        offset, job = 0, None
        for number, text in enumerate(self._data, 1):
            line = _parsed(text)
            if _is_result(line):
                job = job or line["job"]
                if line["job"] != job:
                    raise FileError(f"{self.name}, line {number}: another job's: export each alone")
                yield offset, line
            elif not text.endswith(b"\n") and (job or text.startswith(b'{"row"')):
                log.warning(f"{self.name} ends in a half-written line, which is left out")
                return
            elif text.strip():
                raise FileError(
                    f"{self.name}, line {number} is not a job's result: export takes the file "
                    "that formcast run writes with --output"
                )
            offset += len(text)

    def _sort(self, rows: "array[int]") -> None:
        """Rows that were tried again have their lines at the end."""
        import numpy as np

        numbers, places, counts = np.unique(rows, return_index=True, return_counts=True)
        if len(numbers) < len(rows):
            twice = numbers[counts.argmax()]
            raise FileError(f"{self.name} has row {twice} twice: remove one of its lines")
        self._offsets = array("q", np.asarray(self._offsets)[places].tobytes())


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        return None


def _is_result(line: Any) -> bool:
    return (
        isinstance(line, dict)
        and type(line.get("row")) is int
        and 0 <= line["row"] < 1 << 62
        and isinstance(line.get("job"), str)
        and isinstance(line.get("input"), dict)
        and isinstance(fields := line.get("fields", {}), dict)
        and all(isinstance(field, dict) for field in fields.values())
        and ("output" in line or "error" in line)
    )

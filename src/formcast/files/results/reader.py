"""A job's output file, read back in the order of its rows."""

from array import array
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from formcast.files.errors import FileError
from formcast.files.input_file import InputFile
from formcast.files.remarks import counted, log
from formcast.files.results.lines import Line, check_format, parse_line, spans_of
from formcast.files.tables.row import as_text, spelling_in


class Results:
    """Holds only where each line starts. Lines that a running job adds later are left out."""

    def __init__(self, file: InputFile) -> None:
        self.name = file.name
        self._data = file.data
        self._meta: dict[str, Any] = {}
        rows, self._offsets = array("q"), array("q")
        for offset, line in self._scan():
            rows.append(line["row"])
            self._offsets.append(offset)
            self.job: str = line["job"]
            self._meta = line.get("meta", self._meta)
        check_format(self.name, self._meta)
        if not rows:
            raise FileError(f"{self.name} has no results yet")
        if any(earlier >= later for earlier, later in pairwise(rows)):
            self._sort(rows)
        if absent := max(rows) + 1 - len(rows):
            log.warning(
                f"{self.name} lacks {counted(absent, 'row')}: run the job again to complete it"
            )

    @property
    def schema(self) -> Any:
        """The outputs' JSON Schema. It is `None` for a type with none, and in jobs of 0.1."""
        return self._meta.get("schema")

    @cached_property
    def text_column(self) -> str | None:
        """The column that the task read.

        If the job does not say, it is the one that the quotes are from, or else `text`, or else the
        one with the most words.
        """
        if named := self._meta.get("text"):
            return str(named)
        quotes: Counter[str] = Counter()
        words: Counter[str] = Counter()
        for line in self:
            spans = spans_of(line).items()
            for name, cell in line["input"].items():
                text = as_text(cell)
                quotes[name] += sum(
                    text[start:end] == line["fields"][at].get("value") for at, (start, end) in spans
                )
                # Chinese, Japanese and Thai have no spaces to count words by.
                words[name] += len(text.split()) + len(text) // 20
        return max(words, key=lambda it: (quotes[it], it == "text", words[it]), default=None)

    def text_key(self, line: Line) -> str | None:
        """The text column as this line spells it."""
        return self.text_column and spelling_in(line["input"], self.text_column)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Line]:
        for offset in self._offsets:
            self._data.seek(offset)
            line = parse_line(self._data.readline())
            if not _is_result(line):
                raise FileError(f"{self.name} changed while it was being read: export it again")
            yield line

    def _scan(self) -> Iterator[tuple[int, Line]]:
        offset, job = 0, None
        for number, text in enumerate(self._data, 1):
            line = parse_line(text)
            if _is_result(line):
                job = job or line["job"]
                if line["job"] != job:
                    raise FileError(
                        f"{self.name}, line {number} is from another job: give each a file"
                    )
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


def _is_result(line: Line) -> bool:
    return (
        type(line.get("row")) is int
        and 0 <= line["row"] < 1 << 62
        and isinstance(line.get("job"), str)
        and isinstance(line.get("input"), dict)
        and isinstance(line.get("meta", {}), dict)
        and isinstance(fields := line.get("fields", {}), dict)
        and all(isinstance(field, dict) for field in fields.values())
        and ("output" in line or "error" in line)
    )

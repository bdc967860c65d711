"""Counts a job's lines, for its progress and its summary."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from formcast.files.remarks import counted

_MAX_ANSWERS = 1000
_MIN_ROWS = 10
_NEARLY_ALL = 0.9


@dataclass(slots=True)
class Tally:
    done: int = 0
    """Rows with a line, the closed and the failed among them."""
    closed: int = 0
    failed: int = 0
    _answers: Counter[str] = field(default_factory=Counter)
    """Only the first distinct answers are counted: one that nearly all rows have is among them."""

    def count(self, line: dict[str, Any]) -> None:
        self.done += 1
        self.failed += "error" in line
        self.closed += line.get("finish_reason") == "closed"
        if "output" in line:
            answer = json.dumps(line["output"], ensure_ascii=False, sort_keys=True)
            if answer in self._answers or len(self._answers) < _MAX_ANSWERS:
                self._answers[answer] += 1

    def summary(self, total: int) -> str:
        return (
            f"{self.done:,} of {counted(total, 'row')} done, {self.closed:,} closed early, "
            f"{self.failed:,} failed"
        )

    def same_answer_remark(self) -> str | None:
        """A remark if nearly every row got one answer, as when a model ignores the text."""
        answered = self.done - self.failed
        for answer, count in self._answers.most_common(1):
            if answered >= _MIN_ROWS and count >= _NEARLY_ALL * answered:
                shown = answer if len(answer) <= 80 else f"{answer[:79]}…"
                return f"{count:,} of {answered:,} rows got the same answer, {shown}"
        return None

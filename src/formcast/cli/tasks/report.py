"""Prints how well a task does, for a person or as JSON."""

import math
import sys
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from formcast.errors import OptionError
from formcast.files.json_lines import json_line
from formcast.files.remarks import counted

if TYPE_CHECKING:
    from formcast.tasks import Report

Method = Literal["cross-validated", "held out"]

_HEADINGS: dict[Method, str] = {
    "cross-validated": "Cross-validated on {}: each was answered without being learned from.",
    "held out": "Tested on {} that the task has not learned from.",
}


class ReportPrinter(NamedTuple):
    precision: float
    """The share of the answers that are accepted unread that must be wholly right."""
    as_json: bool

    def check(self) -> None:
        if not 0 < self.precision <= 1:
            raise OptionError(f"--precision {self.precision:g}: give a number above 0, up to 1")

    def show(self, report: "Report", method: Method) -> None:
        if self.as_json:
            sys.stdout.buffer.write(json_line(self._json(report, method)))
            sys.stdout.buffer.flush()
        else:
            heading = _HEADINGS[method].format(counted(report.texts, "example"))
            print(heading, report, self._acceptance(report), sep="\n\n", flush=True)

    def _acceptance(self, report: "Report") -> str:
        goal = f"At a precision of {100 * self.precision:g}%"
        if (threshold := report.threshold(self.precision)) is None:
            return f"{goal}, no text could be accepted unread."
        confidence, share = threshold
        # Rounded up, it would leave out the least sure of the texts that it counts.
        least = math.floor(1000 * confidence) / 1000
        return (
            f"{goal}, {share:.0%} of texts could be accepted unread: those with a confidence of "
            f"{least:g} or more."
        )

    def _json(self, report: "Report", method: Method) -> dict[str, Any]:
        confidence, share = report.threshold(self.precision) or (None, 0.0)
        return {
            **_figures(report),
            "whole": report.whole,
            "fields": {
                pointer: _figures(scores) | {"facts": scores.expected}
                for pointer, scores in report.fields.items()
            },
            "method": method,
            "texts": report.texts,
            "failed": report.failed,
            "threshold": {"precision": self.precision, "confidence": confidence, "accepted": share},
            "confusions": [
                confusion._asdict() | {"count": count}
                for confusion, count in report.confusions.most_common()
            ],
        }


def _figures(scores: Any) -> dict[str, float]:
    return {"f1": scores.f1, "precision": scores.precision, "recall": scores.recall}

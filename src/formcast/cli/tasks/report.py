"""Prints how well a task does, for a person or as JSON."""

import math
from typing import TYPE_CHECKING, Any, Literal

from formcast.cli.console import show, show_json
from formcast.files.remarks import counted

if TYPE_CHECKING:
    from formcast.tasks import Report

Method = Literal["cross-validated", "held out"]

_HEADINGS: dict[Method, str] = {
    "cross-validated": "Cross-validated on {}: each was answered without being learned from.",
    "held out": "Tested on {} that the task has not learned from.",
}


def show_report(report: "Report", method: Method, precision: float, *, as_json: bool) -> None:
    """`precision` is the share of the answers accepted unread that must be wholly right."""
    if as_json:
        show_json(_as_json(report, method, precision))
    else:
        heading = _HEADINGS[method].format(counted(report.texts, "example"))
        show(f"{heading}\n\n{report}\n\n{_acceptance(report, precision)}")


def _acceptance(report: "Report", precision: float) -> str:
    goal = f"At a precision of {100 * precision:g}%"
    if (threshold := report.threshold(precision)) is None:
        return f"{goal}, no text could be accepted unread."
    confidence, share = threshold
    # Rounding down keeps the least sure of the accepted texts at or above the figure shown.
    least = math.floor(1000 * confidence) / 1000
    return (
        f"{goal}, {share:.0%} of texts could be accepted unread: those with a confidence of "
        f"{least:g} or more."
    )


def _as_json(report: "Report", method: Method, precision: float) -> dict[str, Any]:
    confidence, share = report.threshold(precision) or (None, 0.0)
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
        "threshold": {"precision": precision, "confidence": confidence, "accepted": share},
        "confusions": [
            confusion._asdict() | {"count": count}
            for confusion, count in report.confusions.most_common()
        ],
    }


def _figures(scores: Any) -> dict[str, float]:
    return {"f1": scores.f1, "precision": scores.precision, "recall": scores.recall}

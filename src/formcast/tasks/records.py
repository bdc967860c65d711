"""`RecordFiller`: an object, each of whose fields is answered in the way that suits it.

Quotes are found in the text, and labels are scored. If there are other fields too, the model writes
the whole record, and what was found or scored replaces what it wrote.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from formcast.api.model import Model
from formcast.api.options import Options
from formcast.api.prompts import Context
from formcast.tasks.answers import Answer, Solver, container
from formcast.tasks.codecs import JsonCodec
from formcast.tasks.description import in_words, paragraph
from formcast.tasks.documents import Text
from formcast.tasks.examples import Example, Examples
from formcast.tasks.label_sets import MultiClassifier, is_label_set
from formcast.tasks.labels import Classifier
from formcast.tasks.quotes import QuoteFinder, is_plain_quote
from formcast.tasks.schema_view import SchemaView
from formcast.tasks.writer import Writer


def labeller_for(
    model: Model, view: SchemaView, instructions: str, examples: Examples, options: Options
) -> Classifier | MultiClassifier | None:
    """The solver for a label or a set of labels; `None` for any other view."""
    if view.labels:
        return Classifier(model, view.labels, instructions, examples, options)
    if is_label_set(view):
        return MultiClassifier(model, view, instructions, examples, options)
    return None


def is_scored(view: SchemaView) -> bool:
    """Whether a field is decided by scores, and not written."""
    return len(view.labels) > 1 or is_label_set(view) or is_plain_quote(view)


class RecordFiller:
    def __init__(
        self,
        model: Model,
        codec: JsonCodec,
        instructions: str,
        examples: Examples,
        options: Options,
    ) -> None:
        self._shape = view = codec.view
        about = paragraph(instructions, view.description)
        scored = {key: field for key, field in view.properties.items() if is_scored(field)}
        quotes = [key for key, field in scored.items() if is_plain_quote(field)]
        self._recorders: list[Solver] = []
        """Those that answer with an object. A later one's fields replace an earlier one's."""
        if len(scored) < len(view.properties):
            writer = Writer(model, codec.grammar, codec, instructions, examples, options, scored)
            self._recorders.append(writer)
        if quotes:
            self._recorders.append(QuoteFinder(model, view, quotes, about, examples, options))
        self._labellers: dict[str, Solver] = {}
        for key, field in scored.items():
            name = in_words(key)
            asked = paragraph(
                about, f"{name}: {field.description}" if field.description else f"{name}?"
            )
            answered = Examples(
                Example(it.text, it.answer[key]) for it in examples if key in it.answer
            )
            if labeller := labeller_for(model, field, asked, answered, options):
                self._labellers[key] = labeller
        self._solvers = [*self._recorders, *self._labellers.values()]

    @property
    def room(self) -> int:
        return min(solver.room for solver in self._solvers)

    def prompts(self, text: Text) -> list[Context]:
        return [prompt for solver in self._solvers for prompt in solver.prompts(text)]

    def solve(self, texts: Sequence[Text], options: Options) -> list[Answer]:
        answers = zip(*(solver.solve(texts, options) for solver in self._solvers), strict=True)
        return [self._joined(dict(zip(self._solvers, row, strict=True))) for row in answers]

    def _joined(self, answers: dict[Solver, Answer]) -> Answer:
        if failed := next((answer for answer in answers.values() if answer.error), None):
            return failed
        members: dict[str, Answer] = {}
        for record in (answers[solver] for solver in self._recorders):
            members |= {key: record.member(key) for key in record.value}
        members |= {key: answers[labeller] for key, labeller in self._labellers.items()}
        for key, field in self._shape.properties.items():
            if is_plain_quote(field) and members[key].value is None and not field.nullable:
                del members[key]
        members = {key: members[key] for key in self._shape.ordered(dict.fromkeys(members))}
        record = container(members, math.prod(answer.confidence for answer in answers.values()))
        return record.made_from(answers.values())

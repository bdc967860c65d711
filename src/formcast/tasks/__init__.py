"""Tasks: from a type and a text to an answer, with its confidence and its place in the text.

Start at `pipeline.py`, which shows how the parts fit together, and at `slots.py`, which says which
part answers for each place in a type. `training.py` is what `Task.fit` does.
"""

from formcast.tasks.answers.answer import Field
from formcast.tasks.evaluation.report import Report
from formcast.tasks.examples import Example, answer_checker
from formcast.tasks.schema.description import describe
from formcast.tasks.task import Task

__all__ = ["Example", "Field", "Report", "Task", "answer_checker", "describe"]

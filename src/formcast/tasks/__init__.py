"""Tasks: from a type and a text to an answer, with its confidence and its place in the text.

    text -> encoding -+-> labels     -+-> generation -> check against the type -> Completion
                      +-> extraction -+

The model reads a text once. From its hidden states, `labels/` predicts the slots that are labels,
and `extraction/` those that the text states. `generation/` prompts the model for whatever is still
unknown, which without examples is most of it.

Read `schema/slots.py` first, which also says how to add a kind of slot. Then `pipeline.py` sets up
the components for a type, `training.py` fits them, and `predictor.py` runs them.
"""

from formcast.tasks.answers.answer import Field
from formcast.tasks.evaluation.report import Report
from formcast.tasks.examples import Example, answer_checker
from formcast.tasks.schema.description import describe
from formcast.tasks.task import Task

__all__ = ["Example", "Field", "Report", "Task", "answer_checker", "describe"]

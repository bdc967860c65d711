"""Tasks: from a type and a text to an answer, with its confidence and its place in the text."""

from formcast.tasks.answers import Field
from formcast.tasks.description import describe
from formcast.tasks.plan import answer_checker
from formcast.tasks.task import Task

__all__ = ["Field", "Task", "answer_checker", "describe"]

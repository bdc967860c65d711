"""`Draft`: the state of the answer for one part of one text, which each step updates."""

from dataclasses import dataclass, field

from formcast.api.completion import Completion
from formcast.api.prompts import Prompt
from formcast.tasks.alignment.stated_values import StatedValues
from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.texts.parts import Part


@dataclass(slots=True)
class Draft:
    part: Part
    stated: StatedValues
    known: Answer
    """The values that need not be generated. Their spans count from the whole text's start."""
    is_pinned: bool = False
    """Whether the model writes under a `pinned_grammar`, and not under the type's own."""
    prompt: Prompt = ""
    replies: list[Completion] = field(default_factory=list)
    written: Answer | None = None
    """The answer as the model wrote it. `None` if it was not asked, or failed."""
    written_text: str = ""
    answer: Answer = UNKNOWN
    """`written`, as later steps have corrected it. Its spans count from the part's start."""

    @property
    def has_answer(self) -> bool:
        return self.written is not None or self.known.is_complete

    def whole_answer(self) -> Answer:
        """The known and the written values together, with spans in the whole text."""
        return self.known.filled_from(self.answer.map_spans(self.part.in_whole))

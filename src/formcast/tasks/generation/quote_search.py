"""`QuoteSearch`: finds a record's quotes by asking the model, where no tagger has been learned.

A small model that writes a record fills every field, whether the text gives it or not. So we score
spans of the text as each field's answer, beside the answer "none". We ask both ways. After
"city (the town or city):" the log-probability of " Oslo" says that Oslo answers this question. But
a small model gives the most striking words for every question. So we also note how likely they are
for the other fields, and ask which field "Oslo =" leads to.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.syntax.words import word_spans
from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.examples import Examples
from formcast.tasks.language_model import LanguageModel, Question, Scorer
from formcast.tasks.learning.arrays import Array
from formcast.tasks.learning.ranker import Ranker
from formcast.tasks.prompts import demonstrations
from formcast.tasks.prompts.demonstrations import Detail
from formcast.tasks.prompts.prompter import Prompter, Shot
from formcast.tasks.schema.description import in_words, listing, paragraph
from formcast.tasks.schema.slots import Slot
from formcast.tasks.texts.documents import Document
from formcast.tasks.texts.spans import Span, overlaps_any

WEIGHTS = {
    "present": 1.0,
    "logprob": 0.8,
    "logprob_for_any_field": -0.5,
    "suggests_the_field": 1.0,
    "logprob_of_none": -0.25,
    "taken_by_another_field": -2.0,
}
"""Score a span, where "absent" scores 0. `bench/ablations.py` shows what each is worth."""

_INSTRUCTION = "Copy each detail from the text. Write none if the text does not give it.\n"
_SHOWN_EXAMPLES = 2
_BEAM = 3  # How many different quotes the search follows for each field.
_STRIDE = 4  # A pass extends each run by up to this many words.
_GROUP_WORDS = 1000
"""Texts are searched a few at a time, so that the prefix cache keeps each for its next pass."""
_MAX_QUOTE_TOKENS = 256


class _Run(NamedTuple):
    """A run of a text's words, `words[first:end]`."""

    first: int
    end: int


class _PromptedText:
    def __init__(self, document: Document, prompt: Prompt) -> None:
        self.document, self.prompt = document, prompt
        self.words = word_spans(document.text)

    def span(self, run: _Run) -> Span:
        return self.words[run.first][0], self.words[run.end - 1][1]

    def quote(self, run: _Run) -> str:
        return self.document.text[slice(*self.span(run))]

    def line(self, run: _Run) -> str:
        """The run as the model would write it in an answer: on one line."""
        return " " + " ".join(self.quote(run).split())


@dataclass(slots=True)
class _Beam:
    """A beam search for one field's answer among the runs of one text."""

    text: _PromptedText
    question: list[int]
    for_any_field: Array
    """For each word, its log-probability as the start of an answer, averaged over the fields."""
    logprob_of_none: float
    waiting: list[_Run]
    scored: dict[_Run, float] = field(default_factory=dict)

    def best(self) -> list[_Run]:
        """The best runs. A quote that occurs twice is given at its first place."""
        costs = {run: self.for_any_field[run.first] / 2 - self.scored[run] for run in self.scored}
        best: dict[str, _Run] = {}
        for run in sorted(costs, key=lambda run: (costs[run], run)):
            if len(best) < _BEAM:
                best.setdefault(self.text.quote(run), run)
        return [*best.values()]


def is_searchable(slot: Slot) -> bool:
    """Whether nearly any span will do. The masks are better at a quote that must fit a pattern."""
    return slot.view.value_type == "quote" and not slot.view.main.keys() & {"pattern", "format"}


class QuoteSearch:
    def __init__(
        self,
        model: LanguageModel,
        scorer: Scorer,
        slots: Sequence[Slot],
        about: str,
        examples: Examples,
    ) -> None:
        self._scorer, self.slots, self._examples = scorer, slots, examples.without_images()
        self._details = [Detail(in_words(s.key), s.view.description, None) for s in slots]
        self._questions = [scorer.tokenize(_question(detail)) for detail in self._details]
        self._max_tokens = min(_MAX_QUOTE_TOKENS, model.context_length // 8)
        reserve = max(map(len, self._questions)) + self._max_tokens
        forward, reverse = [], []
        for n, (subject, text, details) in enumerate(demonstrations.QUOTED):
            header = paragraph(None if n else _INSTRUCTION, subject)
            forward.append(Shot(Document(text), _answer_lines(details), header))
            if any(detail.quote for detail in details):
                found = _found_lines(text, details)
                reverse.append(Shot(Document(text), found, _fields(subject, details)))
        self._forward = Prompter(model, about, forward, reserve=reserve)
        self._reverse = Prompter(model, _fields(about, self._details), reverse, reserve=reserve)

    @property
    def max_text_tokens(self) -> int:
        return min(self._forward.max_text_tokens, self._reverse.max_text_tokens)

    def suits(self, document: Document, known: Answer) -> bool:
        """Only for a short text: in a page, the search is slower than writing, and no better."""
        is_open = known is UNKNOWN or all(known.select(s.pointer) == [UNKNOWN] for s in self.slots)
        return is_open and document.is_short and document.is_plain_text

    def prompts(self, document: Document) -> list[Prompt]:
        """The forward prompt lists all questions, though the model sees one at a time."""
        questions = paragraph(*map(_question, self._details))
        forward = self._forward.prompt(document, self._shots(document), questions)
        return [forward, self._reverse_prompt(document)]

    def search(
        self, documents: Iterable[Document], options: Options
    ) -> Iterator[dict[str, Answer]]:
        """For each text, the slots' values by their pointers."""
        group: list[_PromptedText] = []
        for document in documents:
            prompt = self._forward.prompt(document, self._shots(document))
            group.append(_PromptedText(document, prompt))
            if sum(len(text.words) for text in group) >= _GROUP_WORDS:
                yield from self._search(group, options)
                group = []
        yield from self._search(group, options)

    def _search(
        self, texts: Sequence[_PromptedText], options: Options
    ) -> Iterator[dict[str, Answer]]:
        beams = self._begin(texts, options)
        while active := [beam for fields in beams for beam in fields if beam.waiting]:
            self._advance(active, options)
        runs = [sorted({run for beam in fields for run in beam.best()}) for fields in beams]
        for fields, reverse in zip(beams, self._reverse_scores(texts, runs, options), strict=True):
            yield self._choose(fields, reverse)

    def _begin(self, texts: Sequence[_PromptedText], options: Options) -> list[list[_Beam]]:
        """Scores each word's first token as the start of each field's answer."""
        none = self._scorer.tokenize(" none")[0]
        firsts = [self._first_tokens(text) for text in texts]
        questions = (
            Question(text.prompt, [[token] for token in (none, *tokens)], question)
            for text, tokens in zip(texts, firsts, strict=True)
            for question in self._questions
        )
        answers = iter(self._scorer.score(questions, options))
        beams = []
        for text, tokens in zip(texts, firsts, strict=True):
            logprobs = np.array([next(answers) for _ in self._questions])[:, :, 0]
            for_any = np.logaddexp.reduce(logprobs[:, 1:], axis=0) - np.log(len(logprobs))
            fields = []
            for question, (of_none, *starts) in zip(self._questions, logprobs, strict=True):
                ranked = np.argsort(for_any / 2 - starts, kind="stable")
                best = [*dict.fromkeys(tokens[word] for word in ranked)][:_BEAM]
                seeds = [_Run(word, word) for word, token in enumerate(tokens) if token in best]
                fields.append(_Beam(text, question, for_any, of_none, _longer(text, seeds)))
            beams.append(fields)
        return beams

    def _advance(self, beams: Sequence[_Beam], options: Options) -> None:
        """Scores the waiting runs, and extends those that could still grow into the best."""
        lines, tokenize = [], self._scorer.tokenize_line
        for beam in beams:
            spelled = ((run, tokenize(beam.text.line(run))) for run in beam.waiting)
            lines.append({run: line for run, line in spelled if 0 < len(line) <= self._max_tokens})
        questions = (
            Question(beam.text.prompt, [*tokens.values()], beam.question)
            for beam, tokens in zip(beams, lines, strict=True)
        )
        answers = self._scorer.score(questions, options)
        for beam, runs, answer in zip(beams, lines, answers, strict=True):
            unfinished = {}  # Without the line break, a run's score bounds that of any longer one.
            for run, logprobs in zip(runs, answer, strict=True):
                beam.scored[run], unfinished[run] = sum(logprobs), sum(logprobs[:-1])
            best_score = max(beam.scored.values(), default=0)
            hopeful = [
                run
                for run in sorted(unfinished, key=unfinished.__getitem__, reverse=True)
                if unfinished[run] > best_score and _Run(run.first, run.end + 1) not in beam.scored
            ]
            best = [*dict.fromkeys(map(beam.text.line, hopeful))][:_BEAM]
            beam.waiting = _longer(beam.text, [r for r in hopeful if beam.text.line(r) in best])

    def _reverse_scores(
        self, texts: Sequence[_PromptedText], runs: Sequence[list[_Run]], options: Options
    ) -> Iterator[dict[_Run, Array]]:
        """For each run, how much likelier it makes each field's name than the other runs do."""
        tokenize = self._scorer.tokenize
        names = [[tokenize(f" {w}")[:1] for w in d.name.split() or "?"] for d in self._details]
        first_tokens = [token for words in names for token in words]
        prompts = [self._reverse_prompt(text.document) for text in texts]
        questions = (
            Question(prompt, first_tokens, tokenize(f"{text.line(run)} ="))
            for text, prompt, text_runs in zip(texts, prompts, runs, strict=True)
            for run in text_runs
        )
        answers = iter(self._scorer.score(questions, options))
        edges = np.cumsum([*map(len, names)])[:-1]
        for text_runs in runs:
            logprobs = np.array([next(answers) for _ in text_runs]).reshape(-1, len(first_tokens))
            by_field = np.column_stack([w.mean(1) for w in np.split(logprobs, edges, axis=1)])
            lift = by_field - by_field.sum(0) / max(len(by_field), 1)
            lift -= np.logaddexp.reduce(lift, axis=1, keepdims=True) - np.log(len(names))
            yield dict(zip(text_runs, lift, strict=True))

    def _choose(self, beams: Sequence[_Beam], reverse: dict[_Run, Array]) -> dict[str, Answer]:
        """The most confident field chooses first. The others are penalized for its words."""
        ranker, taken = Ranker(WEIGHTS), list[Span]()
        shortlists = [
            [run for run in beam.best() if slot.accepts(beam.text.quote(run))]
            for slot, beam in zip(self.slots, beams, strict=True)
        ]

        def features(place: int) -> dict[str, list[float]]:
            """For each run of a field's shortlist, and last for "absent"."""
            beam, runs = beams[place], shortlists[place]
            columns: dict[str, list[float]] = {
                "present": [1] * len(runs),
                "logprob": [beam.scored[run] for run in runs],
                "logprob_for_any_field": [beam.for_any_field[run.first] for run in runs],
                "suggests_the_field": [reverse[run][place] for run in runs],
                "logprob_of_none": [beam.logprob_of_none] * len(runs),
                "taken_by_another_field": [overlaps_any(beam.text.span(r), taken) for r in runs],
            }
            return {name: [*column, 0] for name, column in columns.items()}

        values = {}
        for place in sorted(range(len(beams)), key=lambda n: -ranker.scores(features(n)).max()):
            slot, text, runs = self.slots[place], beams[place].text, shortlists[place]
            *present, absent = ranker.choice_probabilities(features(place)).tolist()
            # A required quote takes the best run even where "absent" is likelier.
            if not runs or (slot.may_be_absent and absent > max(present)):
                values[slot.pointer] = Answer(None, absent) if slot.may_be_absent else UNKNOWN
            else:
                best = runs[present.index(max(present))]
                taken.append(text.span(best))
                values[slot.pointer] = Answer(text.quote(best), max(present), text.span(best))
        return values

    def _first_tokens(self, text: _PromptedText) -> list[int]:
        """Each word's first token as an answer. With some tokenizers it is only the space."""
        lines = [text.line(_Run(word, word + 1)) for word in range(len(text.words))]
        first = {line: self._scorer.tokenize_line(line)[0] for line in set(lines)}
        return [first[line] for line in lines]

    def _reverse_prompt(self, document: Document) -> Prompt:
        return self._reverse.prompt(document, (), "Found:\n-")

    def _shots(self, document: Document) -> list[Shot]:
        shots = []
        for example in self._examples.nearest(document, _SHOWN_EXAMPLES):
            quotes = (example.value.get(slot.key) for slot in self.slots)
            details = [d._replace(quote=q) for d, q in zip(self._details, quotes, strict=True)]
            shots.append(Shot(example.document, _answer_lines(details)))
        return shots


def _longer(text: _PromptedText, runs: Sequence[_Run]) -> list[_Run]:
    """Extends each run: by several words if the runs are few, else by one."""
    stride = max(_STRIDE * _BEAM // max(len(runs), _BEAM), 1)
    return [
        _Run(first, longer)
        for first, end in runs
        for longer in range(end + 1, min(end + stride, len(text.words)) + 1)
    ]


def _question(detail: Detail) -> str:
    return f"{detail.name} ({detail.description}):" if detail.description else f"{detail.name}:"


def _answer_lines(details: Iterable[Detail]) -> str:
    lines = (f"{_question(d)} {' '.join((d.quote or 'none').split())}" for d in details)
    return paragraph(*lines)


def _fields(about: str, details: Iterable[Detail]) -> str:
    return paragraph(about, listing("Fields", [(d.name, d.description) for d in details]))


def _found_lines(text: str, details: Iterable[Detail]) -> str:
    found = sorted((text.index(quote), quote, name) for name, _, quote in details if quote)
    return paragraph("Found:", *(f"- {quote} = {name}" for _, quote, name in found))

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
from formcast.tasks.texts.spans import Span, overlap

WEIGHTS = {
    "present": 1.0,
    "logprob": 0.8,
    "logprob_for_any_field": -0.5,
    "suggests_the_field": 1.0,
    "logprob_of_none": -0.25,
    "taken_by_another_field": -2.0,
}
"""Of a span's features, against "absent" at 0. `bench/ablations.py` shows what each is worth."""

_INSTRUCTION = "Copy each detail from the text. Write none if the text does not give it.\n"
_SHOWN_EXAMPLES = 2
_BEAM = 3
_STRIDE = 4
"""How many more words are scored in one pass, where the words so far occur only once."""
_GROUP_WORDS = 1000
"""Texts are searched a few at a time, so that the prefix cache keeps each for its next pass."""
_MAX_QUOTE_TOKENS = 256


class _Run(NamedTuple):
    """The words from `first` up to `end`, which is not among them."""

    first: int
    end: int


class _Text:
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

    text: _Text
    question: list[int]
    for_any_field: Array
    """For each word, its log-probability as the start of an answer, averaged over the fields."""
    none: float
    waiting: list[_Run]
    scored: dict[_Run, float] = field(default_factory=dict)

    def best(self) -> list[_Run]:
        """Of equal quotes, the first one stands."""
        ranked = sorted(
            self.scored, key=lambda it: (self.for_any_field[it.first] / 2 - self.scored[it], it)
        )
        best: dict[str, _Run] = {}
        for run in ranked:
            if len(best) < _BEAM:
                best.setdefault(self.text.quote(run), run)
        return [*best.values()]


def is_searchable(slot: Slot) -> bool:
    """Whether nearly any span will do. The masks are better at a quote that must fit a pattern."""
    return slot.view.reading == "quote" and not slot.view.main.keys() & {"pattern", "format"}


class QuoteSearch:
    def __init__(
        self,
        model: LanguageModel,
        scorer: Scorer,
        slots: Sequence[Slot],
        about: str,
        examples: Examples,
    ) -> None:
        self._scorer, self._slots, self._examples = scorer, slots, examples.without_images()
        self._details = [Detail(in_words(it.key), it.view.description, None) for it in slots]
        self._questions = [scorer.tokenize(_question(detail)) for detail in self._details]
        self._max_tokens = min(_MAX_QUOTE_TOKENS, model.context_length // 8)
        reserve = max(map(len, self._questions)) + self._max_tokens
        shots = [
            Shot(
                Document(it.text),
                _answer_lines(it.details),
                paragraph(None if n else _INSTRUCTION, it.about),
            )
            for n, it in enumerate(demonstrations.QUOTED)
        ]
        self._forward = Prompter(model, about, shots, reserve=reserve)
        shots = [
            Shot(
                Document(it.text), _found_lines(it.text, it.details), _fields(it.about, it.details)
            )
            for it in demonstrations.QUOTED
            if any(detail.quote for detail in it.details)
        ]
        self._reverse = Prompter(model, _fields(about, self._details), shots, reserve=reserve)

    @property
    def max_text_tokens(self) -> int:
        return min(self._forward.max_text_tokens, self._reverse.max_text_tokens)

    def prompts(self, document: Document) -> list[Prompt]:
        """The first has every question. The model reads each by itself, straight after the text."""
        questions = paragraph(*map(_question, self._details))
        forward = self._forward.prompt(document, self._shots(document), questions)
        return [forward, self._reverse_prompt(document)]

    def search(
        self, documents: Iterable[Document], options: Options
    ) -> Iterator[dict[str, Answer]]:
        """For each text, the slots' values by their pointers."""
        group: list[_Text] = []
        for document in documents:
            group.append(_Text(document, self._forward.prompt(document, self._shots(document))))
            if sum(len(text.words) for text in group) >= _GROUP_WORDS:
                yield from self._search(group, options)
                group = []
        yield from self._search(group, options)

    def _search(self, texts: Sequence[_Text], options: Options) -> Iterator[dict[str, Answer]]:
        beams = self._begin(texts, options)
        while active := [beam for fields in beams for beam in fields if beam.waiting]:
            self._advance(active, options)
        runs = [sorted({run for beam in fields for run in beam.best()}) for fields in beams]
        for fields, roles in zip(beams, self._roles(texts, runs, options), strict=True):
            yield self._choose(fields, roles)

    def _begin(self, texts: Sequence[_Text], options: Options) -> list[list[_Beam]]:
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
        """Scores the waiting runs, and goes on from those that a longer one could beat."""
        lines = [
            {run: self._scorer.tokenize_line(beam.text.line(run)) for run in beam.waiting}
            for beam in beams
        ]
        lines = [
            {run: t for run, t in it.items() if 0 < len(t) <= self._max_tokens} for it in lines
        ]
        questions = (
            Question(beam.text.prompt, [*tokens.values()], beam.question)
            for beam, tokens in zip(beams, lines, strict=True)
        )
        answers = self._scorer.score(questions, options)
        for beam, runs, answer in zip(beams, lines, answers, strict=True):
            unfinished = {}
            for run, logprobs in zip(runs, answer, strict=True):
                beam.scored[run], unfinished[run] = sum(logprobs), sum(logprobs[:-1])
            bar = max(beam.scored.values(), default=0)
            hopeful = [
                run
                for run in sorted(unfinished, key=unfinished.__getitem__, reverse=True)
                if unfinished[run] > bar and _Run(run.first, run.end + 1) not in beam.scored
            ]
            best = [*dict.fromkeys(map(beam.text.line, hopeful))][:_BEAM]
            beam.waiting = _longer(beam.text, [it for it in hopeful if beam.text.line(it) in best])

    def _roles(
        self, texts: Sequence[_Text], runs: Sequence[list[_Run]], options: Options
    ) -> Iterator[dict[_Run, Array]]:
        """For each run, how much likelier it makes each field's name than the other runs do."""
        tokenize = self._scorer.tokenize
        names = [
            [tokenize(f" {word}")[:1] for word in it.name.split() or "?"] for it in self._details
        ]
        first_tokens = [token for words in names for token in words]
        prompts = [self._reverse_prompt(text.document) for text in texts]
        questions = (
            Question(prompt, first_tokens, tokenize(f"{text.line(run)} ="))
            for text, prompt, its_runs in zip(texts, prompts, runs, strict=True)
            for run in its_runs
        )
        answers = iter(self._scorer.score(questions, options))
        edges = np.cumsum([*map(len, names)])[:-1]
        for its_runs in runs:
            logprobs = np.array([next(answers) for _ in its_runs]).reshape(-1, len(first_tokens))
            by_field = np.column_stack([it.mean(1) for it in np.split(logprobs, edges, axis=1)])
            lift = by_field - by_field.sum(0) / max(len(by_field), 1)
            lift -= np.logaddexp.reduce(lift, axis=1, keepdims=True) - np.log(len(names))
            yield dict(zip(its_runs, lift, strict=True))

    def _choose(self, beams: Sequence[_Beam], roles: dict[_Run, Array]) -> dict[str, Answer]:
        """The surest field chooses first, and makes its words dearer for the others."""
        ranker, taken = Ranker(WEIGHTS), list[Span]()
        options = [
            [run for run in beam.best() if slot.accepts(beam.text.quote(run))]
            for slot, beam in zip(self._slots, beams, strict=True)
        ]

        def features(place: int) -> dict[str, Array]:
            beam = beams[place]
            rows = [
                (
                    1,
                    beam.scored[run],
                    beam.for_any_field[run.first],
                    roles[run][place],
                    beam.none,
                    any(overlap(beam.text.span(run), span) for span in taken),
                )
                for run in options[place]
            ]
            return dict(zip(WEIGHTS, np.array([*rows, [0] * len(WEIGHTS)]).T, strict=True))

        values = {}
        for place in sorted(range(len(beams)), key=lambda it: -ranker.scores(features(it)).max()):
            slot, text, runs = self._slots[place], beams[place].text, options[place]
            shares = ranker.choice_probabilities(features(place))
            # A required quote is only less sure for seeming absent.
            best = int(shares.argmax() if slot.may_be_absent or not runs else shares[:-1].argmax())
            if best < len(runs):
                taken.append(span := text.span(runs[best]))
                values[slot.pointer] = Answer(text.quote(runs[best]), float(shares[best]), span)
            else:
                values[slot.pointer] = (
                    Answer(None, float(shares[-1])) if slot.may_be_absent else UNKNOWN
                )
        return values

    def _first_tokens(self, text: _Text) -> list[int]:
        """A tokenizer may give a space a token of its own, and that is then the first."""
        lines = [text.line(_Run(word, word + 1)) for word in range(len(text.words))]
        first = {line: self._scorer.tokenize_line(line)[0] for line in set(lines)}
        return [first[line] for line in lines]

    def _reverse_prompt(self, document: Document) -> Prompt:
        return self._reverse.prompt(document, (), "Found:\n-")

    def _shots(self, document: Document) -> list[Shot]:
        shots = []
        for example in self._examples.nearest(document, _SHOWN_EXAMPLES):
            quotes = (example.value.get(slot.key) for slot in self._slots)
            details = [it._replace(quote=q) for it, q in zip(self._details, quotes, strict=True)]
            shots.append(Shot(example.document, _answer_lines(details)))
        return shots


def _longer(text: _Text, runs: Sequence[_Run]) -> list[_Run]:
    """The runs that go on from these: by several words if they are few, else by one."""
    stride = max(_STRIDE * _BEAM // max(len(runs), _BEAM), 1)
    return [
        _Run(first, longer)
        for first, end in runs
        for longer in range(end + 1, min(end + stride, len(text.words)) + 1)
    ]


def _question(detail: Detail) -> str:
    return f"{detail.name} ({detail.description}):" if detail.description else f"{detail.name}:"


def _answer_lines(details: Iterable[Detail]) -> str:
    lines = (f"{_question(it)} {' '.join((it.quote or 'none').split())}" for it in details)
    return paragraph(*lines)


def _fields(about: str, details: Iterable[Detail]) -> str:
    return paragraph(about, listing("Fields", [(it.name, it.description) for it in details]))


def _found_lines(text: str, details: Iterable[Detail]) -> str:
    found = sorted((text.index(it.quote), it.quote, it.name) for it in details if it.quote)
    return paragraph("Found:", *(f"- {quote} = {name}" for _, quote, name in found))

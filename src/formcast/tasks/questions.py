"""`Questioner`: what the model itself says about where each field is in a text.

It is asked both ways. After "city (the town or city):" the log-probability of " Oslo" says that
Oslo answers this question. But a small model gives the most striking words for every question, so
we also note how likely they are for the other fields, and ask which field "Oslo =" leads to.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from formcast.api.model import Model
from formcast.api.options import Options
from formcast.api.prompts import Context
from formcast.api.scoring import score
from formcast.syntax.words import word_spans
from formcast.tasks import demonstrations
from formcast.tasks.demonstrations import Detail
from formcast.tasks.description import listing, paragraph
from formcast.tasks.documents import Text
from formcast.tasks.features import Matrix
from formcast.tasks.prompts import (
    Prompter,
    Shot,
    encode,
    extended,
    floored,
    line_tokens,
    next_logprobs,
)
from formcast.tasks.tagger import Stretch

_TASK = "Copy each detail from the text. Write none if the text does not give it.\n"
_BEAM = 3
_STRIDE = 4
"""How many more words are scored in one pass, where the words so far occur only once."""
_GROUP_WORDS = 1000
_LONGEST_QUOTE = 256


class Words:
    """A text as its words."""

    def __init__(self, text: Text) -> None:
        self.text = text
        self.spans = word_spans(text.content)

    def __len__(self) -> int:
        return len(self.spans)

    def span(self, stretch: Stretch) -> tuple[int, int]:
        return self.spans[stretch.first][0], self.spans[stretch.end - 1][1]

    def quote(self, stretch: Stretch) -> str:
        return self.text.content[slice(*self.span(stretch))]

    def line(self, stretch: Stretch) -> str:
        """The stretch as the model would write it in an answer: on one line."""
        return " " + " ".join(self.quote(stretch).split())


class Inquiry(NamedTuple):
    words: Words
    examples: Sequence[Shot]
    fields: Mapping[int, Sequence[Stretch]]
    """The fields to ask about, each with the stretches to score besides those that are found."""


Reply: TypeAlias = dict[int, dict[Stretch, list[float]]]
"""For each field that was asked about, and each of its likely stretches, the evidence: its
log-probability as the answer, that of its first token for any field, how much it suggests the
field's name, and the log-probability of the answer "none"."""


@dataclass(slots=True)
class _Search:
    """A beam search for one field's answer among the stretches of one text."""

    inquiry: Inquiry
    context: Context
    rivals: Matrix
    none: float
    waiting: list[Stretch]
    scored: dict[Stretch, float] = field(default_factory=dict)


class Questioner:
    def __init__(self, model: Model, about: str, details: Sequence[Detail]) -> None:
        self._model, self._details = model, details
        self._heads = [encode(model, _head(detail)) for detail in details]
        self._longest = min(_LONGEST_QUOTE, model.context_length // 8)
        reserve = max(map(len, self._heads)) + self._longest
        shots = [
            Shot(Text(it.text), answer_lines(it.details), paragraph(None if n else _TASK, it.about))
            for n, it in enumerate(demonstrations.QUOTED)
        ]
        self.prompter = Prompter(model, about, shots, reserve=reserve)
        shots = [
            Shot(
                Text(it.text), _role_lines(it.text, it.details), _role_header(it.about, it.details)
            )
            for it in demonstrations.QUOTED
            if any(detail.quote for detail in it.details)
        ]
        self._roles = Prompter(model, _role_header(about, details), shots, reserve=reserve)
        self._name_tokens = [
            [encode(model, f" {w}")[0] for w in it.name.split() or "?"] for it in details
        ]

    @property
    def room(self) -> int:
        return min(self.prompter.room, self._roles.room)

    def prompt(self, text: Text, examples: Sequence[Shot]) -> Context:
        """With every question. The model reads each one by itself, straight after the text."""
        return self.prompter.context(text, examples, paragraph(*map(_head, self._details)))

    def ask(self, inquiries: Iterable[Inquiry], options: Options) -> Iterator[Reply]:
        """A few texts at a time, so that each is still in the prefix cache for its next pass."""
        group, words = [], 0
        for inquiry in inquiries:
            group.append(inquiry)
            if (words := words + len(inquiry.words)) >= _GROUP_WORDS:
                yield from self._replies(group, options)
                group, words = [], 0
        if group:
            yield from self._replies(group, options)

    def _replies(self, inquiries: Sequence[Inquiry], options: Options) -> list[Reply]:
        searches = self._begin(inquiries, options)
        every = [search for fields in searches for search in fields.values()]
        while active := [search for search in every if search.waiting]:
            self._advance(active, options)
        found = [{f: self._best(it, f) for f, it in fields.items()} for fields in searches]
        roles = self._read_roles(inquiries, found, options)
        return [
            {
                f: {
                    one: [it.scored[one], it.rivals[one.first], role[one][f], it.none]
                    for one in stretches[f]
                }
                for f, it in fields.items()
            }
            for fields, stretches, role in zip(searches, found, roles, strict=True)
        ]

    def _begin(self, inquiries: Sequence[Inquiry], options: Options) -> list[dict[int, _Search]]:
        """Scores each word's first token as the start of each field's answer."""
        none = encode(self._model, " none")[0]
        contexts = [self.prompter.context(it.words.text, it.examples) for it in inquiries]
        firsts = [self._first_tokens(inquiry.words) for inquiry in inquiries]
        questions = (
            (extended(context, head), [[token] for token in (none, *tokens)])
            for context, tokens in zip(contexts, firsts, strict=True)
            for head in self._heads
        )
        answers = iter(score(self._model, questions, options))
        searches = []
        for inquiry, context, tokens in zip(inquiries, contexts, firsts, strict=True):
            logprobs = floored([next(answers) for _ in self._heads])[:, :, 0]
            nones, starts = logprobs[:, 0], logprobs[:, 1:]
            rivals = np.logaddexp.reduce(starts, axis=0) - np.log(len(starts))
            fields = {}
            for f, given in inquiry.fields.items():
                ranked = np.argsort(rivals / 2 - starts[f], kind="stable")
                beam = list(dict.fromkeys(tokens[word] for word in ranked))[:_BEAM]
                seeds = [Stretch(w, w) for w, token in enumerate(tokens) if token in beam]
                waiting = [*self._longer(inquiry.words, seeds), *given]
                fields[f] = _Search(
                    inquiry, extended(context, self._heads[f]), rivals, nones[f], waiting
                )
            searches.append(fields)
        return searches

    def _advance(self, searches: Sequence[_Search], options: Options) -> None:
        """Scores the waiting stretches, and goes on from those that a longer one could beat."""
        lines = [
            {one: line_tokens(self._model, it.inquiry.words.line(one)) for one in it.waiting}
            for it in searches
        ]
        lines = [{one: t for one, t in it.items() if 0 < len(t) <= self._longest} for it in lines]
        questions = (
            (it.context, tokens.values()) for it, tokens in zip(searches, lines, strict=True)
        )
        answers = score(self._model, questions, options)
        for search, stretches, answer in zip(searches, lines, answers, strict=True):
            words, unfinished = search.inquiry.words, {}
            for stretch, logprobs in zip(stretches, map(floored, answer), strict=True):
                search.scored[stretch], unfinished[stretch] = logprobs.sum(), logprobs[:-1].sum()
            bar = max(search.scored.values(), default=0)
            hopeful = [
                one
                for one in sorted(unfinished, key=unfinished.__getitem__, reverse=True)
                if unfinished[one] > bar and Stretch(one.first, one.end + 1) not in search.scored
            ]
            beam = list(dict.fromkeys(map(words.line, hopeful)))[:_BEAM]
            search.waiting = self._longer(
                words, [one for one in hopeful if words.line(one) in beam]
            )

    def _longer(self, words: Words, stretches: Sequence[Stretch]) -> list[Stretch]:
        """The stretches that go on from these: by several words if they are few, else by one."""
        stride = max(_STRIDE * _BEAM // max(len(stretches), _BEAM), 1)
        return [
            Stretch(first, longer)
            for first, end in stretches
            for longer in range(end + 1, min(end + stride, len(words)) + 1)
        ]

    def _best(self, search: _Search, place: int) -> list[Stretch]:
        """The given stretches, and the likeliest others. Of equal quotes, the first one stands."""
        ranked = sorted(
            search.scored, key=lambda it: (search.rivals[it.first] / 2 - search.scored[it], it)
        )
        given = [one for one in search.inquiry.fields[place] if one in search.scored]
        best: dict[str, Stretch] = {}
        for stretch in (*given, *ranked):
            if len(best) < len(given) + _BEAM:
                best.setdefault(search.inquiry.words.quote(stretch), stretch)
        return list(best.values())

    def _read_roles(
        self,
        inquiries: Sequence[Inquiry],
        found: Sequence[Mapping[int, Sequence[Stretch]]],
        options: Options,
    ) -> list[dict[Stretch, Matrix]]:
        """For each stretch, how much likelier it makes each field's name than the others do."""
        wanted = [sorted({one for stretches in it.values() for one in stretches}) for it in found]
        starts = (self._roles.context(it.words.text, (), "Found:\n-") for it in inquiries)
        contexts = (
            extended(start, encode(self._model, f"{inquiry.words.line(stretch)} ="))
            for inquiry, start, stretches in zip(inquiries, starts, wanted, strict=True)
            for stretch in stretches
        )
        ids = [token for tokens in self._name_tokens for token in tokens]
        logprobs = next_logprobs(self._model, contexts, ids, options)
        edges = np.cumsum([len(tokens) for tokens in self._name_tokens])[:-1]
        names = np.column_stack([part.mean(1) for part in np.split(logprobs, edges, axis=1)])
        roles = []
        for stretches, rows in zip(
            wanted, np.split(names, np.cumsum([*map(len, wanted)])), strict=False
        ):
            lift = rows - rows.sum(0) / max(len(rows), 1)
            shares = (
                lift - np.logaddexp.reduce(lift, axis=1, keepdims=True) + np.log(len(self._heads))
            )
            roles.append(dict(zip(stretches, shares, strict=True)))
        return roles

    def _first_tokens(self, words: Words) -> list[int]:
        """A tokenizer may give a space a token of its own, and that is then the first."""
        lines = [words.line(Stretch(n, n + 1)) for n in range(len(words))]
        first = {line: line_tokens(self._model, line)[0] for line in set(lines)}
        return [first[line] for line in lines]


def answer_lines(details: Iterable[Detail]) -> str:
    return paragraph(*(f"{_head(it)} {' '.join((it.quote or 'none').split())}" for it in details))


def _head(detail: Detail) -> str:
    return f"{detail.name} ({detail.description}):" if detail.description else f"{detail.name}:"


def _role_header(about: str, details: Iterable[Detail]) -> str:
    return paragraph(about, listing("Fields", [(it.name, it.description) for it in details]))


def _role_lines(text: str, details: Iterable[Detail]) -> str:
    found = sorted((text.index(it.quote), it.quote, it.name) for it in details if it.quote)
    return paragraph("Found:", *(f"- {quote} = {name}" for _, quote, name in found))

"""Merges the answers for the parts of a long text into one.

    part 1   {"vendor": "Acme", "items": ["nail", "saw"], "total": null}
    part 2   {"vendor": "saw",  "items": ["saw", "glue"], "total": 12}
    merged   {"vendor": "Acme", "items": ["nail", "saw", "glue"], "total": 12}

Lists are joined. Two items are one if they stand at the same place in the text, so equal amounts
at two places both stay. Objects are merged key by key. Elsewhere, something wins over nothing, and
the likeliest value over the others, which stay as its `alternatives`.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from formcast.engine.request import Usage
from formcast.errors import GrammarError
from formcast.tasks.answers.answer import UNKNOWN, Answer, Result
from formcast.tasks.answers.codecs import Codec
from formcast.tasks.answers.containers import cut_to_max_items
from formcast.tasks.generation.draft import Draft
from formcast.tasks.schema.description import paragraph
from formcast.tasks.schema.view import SchemaView
from formcast.tasks.texts.spans import overlap


def merge_drafts(drafts: Sequence[Draft], codec: Codec) -> Result:
    """The result for one text, from the drafts of its parts."""
    replies = [reply for draft in drafts for reply in draft.replies]
    usage = sum((reply.usage for reply in replies), Usage())
    answers = [draft.whole_answer() for draft in drafts if draft.has_answer]
    for failed in (draft.replies[-1] for draft in drafts if not draft.has_answer):
        # A part may have no words that fit a required quote. Any other error fails the text.
        if not isinstance(failed.error, GrammarError):
            return Result(UNKNOWN, usage, failed.error, failed.finish_reason, failed)
    if not answers:
        failed = drafts[0].replies[-1]
        return Result(UNKNOWN, usage, failed.error, failed.finish_reason, failed)

    if codec.is_free_text and len(answers) > 1:
        text = "\n\n".join(answer.content for answer in answers)
        answer = Answer(text, min(answer.confidence for answer in answers))
    else:
        answer = _merged(answers, codec.view)
    written = drafts[0].written if len(drafts) == 1 and not drafts[0].is_pinned else None
    is_closed = any(reply.finish_reason == "closed" for reply in replies)
    return Result(
        answer,
        usage,
        finish_reason="closed" if is_closed else "complete",
        generation=replies[-1] if written and written.value == answer.value else None,
        reasoning=paragraph(*(reply.reasoning for reply in replies)) or None,
        is_scored=all(reply.tokens is not None for reply in replies if reply.error is None),
    )


def _merged(answers: Sequence[Answer], view: SchemaView) -> Answer:
    """The answers are in the order of their parts, with spans in the whole text."""
    # A part that does not mention a thing gives null, "" or false. False still beats the other two.
    stated = [answer for answer in answers if answer.content not in (None, "")]
    stated = [answer for answer in stated if answer.content is not False] or stated
    if not stated or stated[0].content is False:
        return min(stated or answers, key=lambda answer: answer.confidence)
    if len(stated) == 1:
        return stated[0]
    types = {type(answer.content) for answer in stated}
    if types == {dict} and view.main:
        return _merged_objects(stated, view)
    if types == {list} and "prefixItems" not in view.main:
        return _joined_lists(stated, view)
    return _likeliest([a for a in stated if not any(_is_fragment(a, other) for other in stated)])


def _likeliest(answers: Sequence[Answer]) -> Answer:
    """The most confident answer. Where the others differ, they lower its confidence."""
    best: dict[str, Answer] = {}
    for answer in sorted(answers, key=lambda answer: -answer.joint_confidence):
        best.setdefault(_key(answer), answer)
    winner, *others = best.values()
    share = winner.joint_confidence / (sum(a.joint_confidence for a in best.values()) or 1)
    rivals = [dict(other.leaves()) for other in others]
    changes: dict[str, Answer | None] = {}
    for pointer, leaf in winner.leaves():
        values = (rival[pointer].value for rival in rivals if pointer in rival)
        if alternatives := tuple(value for value in values if value != leaf.value):
            confidence = leaf.confidence * share
            changes[pointer] = replace(leaf, confidence=confidence, alternatives=alternatives)
    return winner.updated(changes)


def _merged_objects(answers: Sequence[Answer], view: SchemaView) -> Answer:
    keys = {key: None for answer in answers for key in answer.content}
    members = {
        key: _merged([a.content[key] for a in answers if key in a.content], member_view)
        for key, _, member_view in view.members(keys)
    }
    return Answer(members, min(answer.confidence for answer in answers))


def _joined_lists(answers: Sequence[Answer], view: SchemaView) -> Answer:
    items: list[Answer] = []
    previous: list[int] = []  # The indices of the last part's items, which this part may repeat.
    for answer in answers:
        unmatched, previous = previous, []
        for item in answer.content:
            place = next((n for n in unmatched if _is_same_item(items[n], item)), len(items))
            if place < len(items):
                unmatched.remove(place)
                items[place] = _merged([items[place], item], view.items)
            else:
                items.append(item)
            previous.append(place)
    if view.main.get("uniqueItems") is True:
        items = [*{_key(item): item for item in reversed(items)}.values()][::-1]
    return cut_to_max_items(Answer(items, min(answer.confidence for answer in answers)), view)


def _is_same_item(answer: Answer, other: Answer) -> bool:
    """Items of neighbouring parts are one if most of their spans overlap, or else if equal."""
    theirs = {pointer: leaf.span for pointer, leaf in other.leaves() if leaf.span}
    shared = [
        overlap(leaf.span, theirs[p]) for p, leaf in answer.leaves() if leaf.span and p in theirs
    ]
    if _key(answer) == _key(other):
        return not shared or 2 * sum(shared) >= len(shared)
    return 2 * sum(shared) > len(shared)


def _is_fragment(answer: Answer, other: Answer) -> bool:
    """Whether `answer` is a piece of `other`, which the end of its part has cut off."""
    if not (answer.span and other.span) or answer.span == other.span:
        return False
    return other.span[0] <= answer.span[0] and answer.span[1] <= other.span[1]


def _key(answer: Answer) -> str:
    return json.dumps(answer.value, sort_keys=True)

"""What each part of a task's method is worth: its F1 and ranking with that part taken out.

Usage: python bench/ablations.py GROUP CORPUS NAME [--model NAME] [--examples N] [--items N]

CORPUS is as for documents.py or answers.py, and NAME is one of its tasks.
"""

import argparse
import warnings
from unittest.mock import patch

from documents import SMOL, read_tasks, shown, task_way
from remembering import remember_the_models_work

import formcast
from formcast.tasks.encoding import encoder
from formcast.tasks.extraction import span_finder, span_selector, tagger, words
from formcast.tasks.generation import completer, names, quote_search, revision
from formcast.tasks.labels import classifier


def each_weight(weights):
    return {f"no {name}": [patch.dict(weights, {name: 0})] for name in weights if weights[name]}


GROUPS = {
    "extraction": {
        "the last layer alone": [patch.object(encoder, "_DEPTHS", (1.0,))],
        "no spelling cues": [patch.object(words, "_LEXICAL_WEIGHT", 0)],
        "no state of the line's end": [patch.object(words, "_LINE_END_WEIGHT", 0)],
        "no margin": [
            patch.object(tagger, "_MARGIN", 0),
            patch.object(span_selector, "_MARGIN", 0),
        ],
        "no classifier of spans": [patch.object(span_finder, "CLASSIFIER_WEIGHT", 0)],
    },
    "choice": each_weight(classifier.CHOICE_WEIGHTS),
    "tags": each_weight(classifier.TAG_WEIGHTS),
    "fields": {"no named labels": [patch.object(classifier, "LabelNames", lambda labels: None)]},
    "quotes": each_weight(quote_search.WEIGHTS)
    | {"generated": [patch.object(completer, "is_searchable", lambda slot: False)]},
    "names": each_weight(names.WEIGHTS)
    | {"generated": [patch.object(completer, "NameSorter", lambda *given: None)]},
    "revision": {
        "no revision": [patch.object(revision, "suspects_in", lambda *given: [])],
        "no penalty": [patch.object(revision, "UNSTATED_PENALTY", 0)],
    },
}


def with_schema(task):
    """A task of answers.py has labels, or fields that are quotes."""
    if "labels" in task:
        return task | {"schema": {"enum": task["labels"]}}
    if task["kind"] != "extract":
        return task
    fields = {key: it | {"x-quote": True} for key, it in task["schema"]["properties"].items()}
    return task | {"schema": task["schema"] | {"properties": fields}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("corpus")
    parser.add_argument("name")
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--examples", type=int, default=0)
    parser.add_argument("--items", type=int, default=100)
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    remember_the_models_work()
    model = formcast.models.transformers(args.model)
    [task] = (with_schema(it) for it in read_tasks(args.corpus) if it["name"] == args.name)
    for name, patches in {"all of it": [], **GROUPS[args.group]}.items():
        for one in patches:
            one.start()
        found = task_way(
            model, task, task["items"][: args.items], task["examples"][: args.examples]
        )
        for one in patches:
            one.stop()
        found = {key: found[key] for key in ("F1", "ranking") if key in found}
        print(f"{name:28}{shown(found)}", flush=True)


if __name__ == "__main__":
    main()

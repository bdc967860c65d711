"""F1 against the number of corrected texts: the least sure first, beside a random order.

Usage: python bench/learning_curve.py CORPUS NAME [--plot FILE]

A task of CORPUS (see documents.py) runs on its pool of examples, and some are then "corrected":
they get their labelled answers. The task is fitted again, and measured on the items.
"""

import argparse
import random
import warnings

import numpy as np
from documents import MAX_TOKENS, SMOL, figures, pairs, read_tasks
from remembering import remember_the_models_work

import formcast

COUNTS = (0, 5, 10, 20, 40)
POOL = 80
"""How many texts there are to choose from."""


def curve(model, task, items, rng):
    """With no `rng`, the least sure texts are corrected first."""
    pool, corrected, scores = task["examples"][:POOL], [], []
    for count, following in zip(COUNTS, (*COUNTS[1:], None), strict=True):
        solver = formcast.Task(
            model, task["schema"], task.get("instruction"), pairs(corrected), max_tokens=MAX_TOKENS
        )
        done = solver.run([item["text"] for item in items])
        scores.append(figures(task["schema"], items, done)["F1"])
        if following is None:
            break
        if rng:
            rng.shuffle(pool)
        else:
            sure = [it.confidence for it in solver.run([item["text"] for item in pool])]
            pool = [pool[place] for place in np.argsort(sure, kind="stable")]
        corrected, pool = corrected + pool[: following - count], pool[following - count :]
    return scores


def plot(least_sure, at_random, path):
    import matplotlib.pyplot as plt

    _, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    axes.plot(COUNTS, least_sure, "o-", label="Least sure first")
    axes.plot(COUNTS, at_random.mean(0), "s--", label=f"Random order, mean of {len(at_random)}")
    axes.fill_between(COUNTS, at_random.min(0), at_random.max(0), color="C1", alpha=0.15, lw=0)
    axes.set(xlabel="Texts corrected", ylabel="F1", xticks=COUNTS)
    axes.legend(frameon=False, loc="lower right")
    axes.spines[["top", "right"]].set_visible(False)
    plt.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("name")
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--items", type=int, default=60)
    parser.add_argument("--orders", type=int, default=2, help="how many random orders")
    parser.add_argument("--plot")
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    remember_the_models_work()
    model = formcast.models.transformers(args.model)
    [task] = (it for it in read_tasks(args.corpus) if it["name"] == args.name)
    items = task["items"][: args.items]
    least_sure = curve(model, task, items, None)
    print("least sure first", np.round(least_sure, 1), flush=True)
    at_random = np.array([curve(model, task, items, random.Random(n)) for n in range(args.orders)])
    print("random orders", np.round(at_random, 1))
    if args.plot:
        plot(least_sure, at_random, args.plot)


if __name__ == "__main__":
    main()

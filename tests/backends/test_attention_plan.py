import numpy as np
import pytest

from formcast.backends.transformers.attention_plan import (
    ACCELERATOR_COSTS,
    CPU_COSTS,
    Block,
    Planner,
)


def plan_of(rows, costs=ACCELERATOR_COSTS, window=None):
    """`rows` are each a number of new tokens, and then ranges of pages."""
    blocks = [
        Block(1000 * n, size, np.concatenate(list(map(np.array, ranges))))
        for n, (size, *ranges) in enumerate(rows)
    ]
    return Planner(costs, window, width=2048, queries=4).plan(blocks)


def own(row, length):
    return range(100_000 * (row + 1), 100_000 * (row + 1) + length)


@pytest.mark.parametrize("rows", [4, 64])
def test_rows_of_like_length_are_one_group(rows):
    plan = plan_of([(1, own(row, 300 + row)) for row in range(rows)])
    assert [len(group) for group in plan.whole] == [rows]


@pytest.mark.parametrize("odd", [(1, own(99, 30_000)), (500, own(99, 500))])
def test_a_long_text_or_a_prompt_does_not_pad_the_others(odd):
    plan = plan_of([odd, *((1, own(row, 300)) for row in range(30))])
    assert sorted(map(len, plan.whole)) == [1, 30]


def test_prefixes_within_prefixes_are_each_read_once():
    system, documents = range(600), [range(600, 800), range(800, 1000)]
    rows = [(1, system, documents[row % 2], own(row, 5)) for row in range(8)]
    plan = plan_of(rows, CPU_COSTS)
    shapes = [(len(prefix.blocks), len(prefix.pages)) for prefix in plan.prefixes]
    assert shapes == [(8, 600), (4, 200), (4, 200)]
    assert {len(block.pages) for group in plan.partial for block in group} == {5}
    assert not plan_of(rows, CPU_COSTS, window=805).prefixes


def test_a_group_stays_within_its_memory():
    plan = plan_of([(1, own(row, 30_000)) for row in range(32)])
    assert sum(map(len, plan.whole)) == 32
    assert max(map(len, plan.whole)) * 30_000 * 2048 <= ACCELERATOR_COSTS.most

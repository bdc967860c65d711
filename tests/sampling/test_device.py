"""The batched sampler for accelerators gives what the one for main memory does."""

import random

import numpy as np
import pytest
import torch

from formcast.sampling import Penalties, Query, RngKey, SamplingParams, device, host

WIDTH = 300


def random_query(dice, scored):
    params = SamplingParams(
        temperature=dice.choice([0, 0.3, 1, 2]),
        top_k=dice.choice([None, 1, 7, 1000]),
        top_p=dice.choice([1, 0.3, 0.9]),
        min_p=dice.choice([0, 0.1]),
        repetition_penalty=dice.choice([1, 1.5]),
        presence_penalty=dice.choice([0, 1]),
        logit_bias=dice.choice([(), ((3, 5.0), (4, -1e30))]),
    )
    adjustment = Penalties(params, range(50)).after([1, 60, 60]) if params.adjusts_logits else None
    mask = np.array([dice.getrandbits(31) for _ in range(10)], np.int32)
    query = Query(params, RngKey(dice.getrandbits(40)), adjustment, dice.choice([None, mask]))
    if not scored:
        return query
    extra = dice.choice([{}, {"best": 4}, {"token": 9, "mask": None, "targets": [5, 2, 299]}])
    return query._replace(top=dice.choice([0, 3]), **extra)


@pytest.mark.parametrize("scored", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_rows_with_unlike_settings_get_the_same_answers(seed, scored):
    dice = random.Random(seed)
    logits = 3 * torch.randn(12, WIDTH, generator=torch.Generator().manual_seed(seed))
    logits[5, 17] = torch.nan
    queries = [(dice.randrange(12), random_query(dice, scored)) for _ in range(20)]
    for (row, query), ours in zip(queries, device.answers(logits, queries), strict=True):
        expected = host.answer(logits[row].numpy(), query)
        assert ours.broken == expected.broken == (row == 5)
        if ours.broken:
            continue
        assert ours.targets == pytest.approx(expected.targets, abs=1e-4)
        for pick, wanted in zip(ours.picks, expected.picks, strict=True):
            assert pick[:3] == pytest.approx(wanted[:3], abs=1e-4)
            assert dict(pick.top) == pytest.approx(dict(wanted.top), abs=1e-4)

"""Attention, alone and within a decoder layer, on random forks, windows and shapes of head."""

import itertools

import numpy as np
import pytest

from formcast import _cpu
from tests.cpu import oracle
from tests.cpu.oracle import FLOAT_FORMATS, error, stored, widened

PAGES = 2000


class Pass:
    """Rows that fork from each other at random, on pages that lie in no order."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.window = int(rng.choice([0, 0, 1, 7, 64, 100]))
        free, pasts = iter(rng.permutation(PAGES)), [[]]
        for _ in range(rng.integers(1, 7)):
            parent = pasts[-1] if rng.random() < 0.7 else pasts[rng.integers(len(pasts))]
            kept = len(parent) if rng.random() < 0.5 else rng.integers(len(parent) + 1)
            pasts.append(parent[:kept] + list(itertools.islice(free, rng.choice([0, 5, 64, 150]))))
        self.sizes = rng.choice([1, 1, 1, 2, 5, 70], len(pasts)).tolist()
        self.tables = []
        for past, size in zip(pasts, self.sizes, strict=True):
            self.tables.append(table := np.array(past + list(itertools.islice(free, size))))
            if self.window and rng.random() < 0.5:
                table[: max(0, len(past) + 1 - self.window)] = -1
        self.places = np.split(np.arange(sum(self.sizes)), np.cumsum(self.sizes)[:-1])
        self.new_pages = np.concatenate(
            [t[-n:] for t, n in zip(self.tables, self.sizes, strict=True)]
        )
        self.rows = _cpu.PagedRows(self.tables, self.sizes, self.window)

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def cache(self, heads, dim, name):
        """Pages that no row holds are NaN, which would show if they were read."""
        pages, held = np.full((heads, PAGES, dim), np.nan), np.unique(np.concatenate(self.tables))
        pages[:, held[held >= 0]] = self.normal(heads, np.count_nonzero(held >= 0), dim)
        return stored(pages, name)

    def attention(self, query, keys, values, *scoring):
        return np.concatenate(
            [
                oracle.attention(query[places], keys, values, table, self.window, *scoring)
                for table, places in zip(self.tables, self.places, strict=True)
            ]
        )


def attend(rows, query, key, value, keys, values, scoring, threads):
    outputs = np.empty((*query.shape[:2], value.shape[2]), np.float32)
    rows.attend(query, key, value, keys, values, outputs, *scoring, threads)
    return outputs


@pytest.mark.parametrize("seed", range(24))
def test_attention_equals_its_oracle_and_each_token_alone(seed):
    this, name = Pass(seed), FLOAT_FORMATS[seed % 3]
    rng, tokens = this.rng, sum(this.sizes)
    key_heads, group = rng.integers(1, 4), rng.choice([1, 3, 4, 7])
    key_dim, value_dim = rng.choice([3, 8, 24, 64, 80, 128], 2)
    query = 2 * this.normal(tokens, key_heads * group, key_dim)
    key, value = this.normal(tokens, key_heads, key_dim), this.normal(tokens, key_heads, value_dim)
    keys, values = this.cache(key_heads, key_dim, name), this.cache(key_heads, value_dim, name)
    sinks = this.normal(key_heads * group) if rng.random() < 0.3 else None
    scoring = key_dim**-0.5, rng.choice([0, 0, 2.0]), sinks

    found = attend(this.rows, query, key, value, keys, values, scoring, threads=seed % 4 + 1)
    np.testing.assert_array_equal(keys[:, this.new_pages], stored(key, name).swapaxes(0, 1))
    np.testing.assert_array_equal(values[:, this.new_pages], stored(value, name).swapaxes(0, 1))
    np.testing.assert_allclose(found, this.attention(query, keys, values, *scoring), atol=2e-5)

    for table, places in zip(this.tables, this.places, strict=True):
        back = rng.integers(len(places))
        one = slice(places[-1 - back], places[-1 - back] + 1)
        rows = _cpu.PagedRows([table[: len(table) - back]], [1], this.window)
        alone = attend(rows, query[one], key[one], value[one], keys, values, scoring, threads=1)
        np.testing.assert_array_equal(alone, found[one])


@pytest.mark.parametrize("seed", range(6))
def test_a_decoder_layer_equals_its_oracle(seed):
    this = Pass(seed)
    width, inner, dim = [(40, 50, 6), (64, 128, 16), (72, 33, 64)][seed % 3]
    tokens, is_granite = sum(this.sizes), seed % 2
    shapes = {
        "query": (4 * dim, width),
        **dict.fromkeys(["key", "value"], (2 * dim, width)),
        "attention_out": (width, 4 * dim),
        **dict.fromkeys(["gate", "up"], (inner, width)),
        "down": (width, inner),
    }
    linears = {
        name: (this.normal(*shape) * shape[1] ** -0.5, this.normal(shape[0]))
        for name, shape in shapes.items()
    }
    sizes = {"attention_norm": width, "mlp_norm": width, "query_norm": dim, "key_norm": dim}
    norms = {name: (1 + 0.2 * this.normal(size), 0.01) for name, size in sizes.items()}
    given = dict(linears)
    if is_granite:
        given["gate"] = tuple(map(np.concatenate, zip(given["gate"], given.pop("up"), strict=True)))
    parts = {name: (_cpu.Matrix(w, _cpu.Format.float32), bias) for name, (w, bias) in given.items()}
    scales = {"head_dim": dim, "attention_scale": 0.3, "residual_scale": 0.7}
    layer = _cpu.DecoderLayer(**{"up": None} | parts | norms | scales)
    angles = np.tile(this.normal(tokens, dim // 2), 2) * (not is_granite)
    hidden, found = this.normal(tokens, width), np.empty((tokens, width), np.float32)
    keys, values = (this.cache(2, dim, "float32") for _ in range(2))
    rotations = None if is_granite else (np.cos(angles), np.sin(angles))
    layer.run(hidden, rotations, this.rows, keys, values, found, 3)

    def linear(name, x):
        return widened(x) @ linears[name][0].T + linears[name][1]

    def norm(name, x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 0.01) * norms[name][0]

    def heads(name):
        return linear(name, norm("attention_norm", hidden)).reshape(tokens, -1, dim)

    def rotated(name):
        x = norm(f"{name}_norm", heads(name))
        turned = np.concatenate([-x[..., dim // 2 :], x[..., : dim // 2]], axis=-1)
        return x * np.cos(angles)[:, None] + turned * np.sin(angles)[:, None]

    assert error(keys[:, this.new_pages], rotated("key").swapaxes(0, 1)) < 1e-5
    assert error(values[:, this.new_pages], heads("value").swapaxes(0, 1)) < 1e-5
    attended = this.attention(rotated("query"), keys, values, 0.3).reshape(tokens, -1)
    middle = hidden + 0.7 * linear("attention_out", attended)
    gate, up = (linear(name, norm("mlp_norm", middle)) for name in ("gate", "up"))
    assert error(found, middle + 0.7 * linear("down", gate / (1 + np.exp(-gate)) * up)) < 1e-5


def test_tables_that_point_outside_the_cache_are_refused():
    one, cache = np.ones((1, 1, 4), np.float32), np.ones((1, 3, 4), np.float32)
    with pytest.raises(ValueError, match="not in the cache"):
        attend(
            _cpu.PagedRows([np.array([3])], [1], 0), one, one, one, cache, cache, (1, 0, None), 1
        )
    with pytest.raises(ValueError, match="given back"):
        _cpu.PagedRows([np.array([-1, 0])], [1], 0)
    with pytest.raises(ValueError, match="does not fit"):
        _cpu.PagedRows([np.array([0])], [2], 0)

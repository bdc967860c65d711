import numpy as np
import pytest

from formcast import _cpu
from tests.cpu.oracle import FLOAT_FORMATS, error, stored, widened

SHAPES = [(1, 1, 1), (5, 17, 3), (7, 64, 64), (13, 100, 129), (61, 83, 200), (150, 40, 2100)]


def multiply(matrix, inputs, strips=None, threads=1):
    count = -(-matrix.outputs // _cpu.STRIP) if strips is None else len(strips)
    outputs = np.empty((len(inputs), count * _cpu.STRIP), np.float32)
    matrix.multiply(inputs, strips, outputs, threads)
    return outputs[:, : matrix.outputs] if strips is None else outputs


def read(matrix):
    rows = np.empty((matrix.outputs, matrix.inputs), np.float32)
    matrix.read(np.arange(matrix.outputs), rows, 2)
    return rows


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@pytest.mark.parametrize("name", FLOAT_FORMATS)
@pytest.mark.parametrize("exact", [True, False])
def test_floats_are_kept_and_summed_in_float32(name, exact, instruction_set):
    for rows, outputs, width in SHAPES:
        weights, inputs = stored(normal(outputs, width), name), normal(rows, width, seed=1)
        matrix = _cpu.Matrix(weights, _cpu.Format[name], exact, threads=2)
        np.testing.assert_array_equal(read(matrix), widened(weights))
        rounds = name == "bfloat16" and not exact and instruction_set == "avx512_bf16"
        expected = widened(stored(inputs, name) if rounds else inputs) @ widened(weights).T
        assert error(multiply(matrix, inputs), expected) < 2e-6


def test_every_float16_number_is_kept():
    numbers = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    np.testing.assert_array_equal(read(_cpu.Matrix(numbers, _cpu.Format.float16)), numbers)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_narrowing_rounds_to_the_nearest(name):
    numbers = normal(64, 256) * np.logspace(-9, 4, 256, dtype=np.float32)
    found = read(_cpu.Matrix(numbers, _cpu.Format[name]))
    np.testing.assert_array_equal(found, widened(stored(numbers, name)))


def test_int8_is_within_a_hundredth():
    for rows, outputs, width in SHAPES:
        weights, inputs = normal(outputs, width), normal(rows, width, seed=1)
        matrix = _cpu.Matrix(weights, _cpu.Format.int8)
        assert error(read(matrix), weights) < 0.007
        assert error(multiply(matrix, inputs), inputs @ weights.T) < 0.01
    assert matrix.nbytes < 1.3 * weights.size


def test_int8_neither_saturates_nor_loses_small_inputs_to_an_outlier():
    # One number in a block is spread over all of it, which makes every byte the largest there is.
    spikes = np.zeros((2, 128), np.float32)
    spikes[:, 0] = 3, -3
    assert error(multiply(_cpu.Matrix(spikes, _cpu.Format.int8), spikes), spikes @ spikes.T) < 1e-6

    weights, inputs = normal(64, 64), normal(20, 64)
    weights[:, 5], inputs[:, 5] = 0, 30
    assert (
        error(multiply(_cpu.Matrix(weights, _cpu.Format.int8), inputs), inputs @ weights.T) < 0.03
    )


@pytest.mark.parametrize("format", _cpu.Format)
def test_a_row_is_the_same_among_any_rows_strips_and_threads(format):
    matrix, inputs = _cpu.Matrix(normal(176, 2100), format), normal(101, 2100)
    together = multiply(matrix, inputs, threads=3)
    for rows in (slice(0, 1), slice(3, 8), slice(88, 101)):
        np.testing.assert_array_equal(multiply(matrix, inputs[rows]), together[rows])
    strips = np.array([10, 2, 3, 7, 0])
    expected = together.reshape(101, -1, _cpu.STRIP)[:9, strips].reshape(9, -1)
    np.testing.assert_array_equal(multiply(matrix, inputs[:9], strips, threads=2), expected)


@pytest.mark.parametrize("format", _cpu.Format)
def test_nan_and_infinity_spoil_their_own_row_and_zeros_give_zeros(format):
    inputs = normal(4, 70)
    inputs[0, 66], inputs[1, 3], inputs[2] = np.nan, np.inf, 0
    outputs = multiply(_cpu.Matrix(normal(20, 70), format), inputs)
    assert not np.isfinite(outputs[:2]).any()
    assert not outputs[2].any()
    assert np.isfinite(outputs[3]).all()


def test_arrays_that_do_not_fit_are_refused():
    matrix = _cpu.Matrix(normal(20, 8), _cpu.Format.float32)
    with pytest.raises(ValueError, match="shape"):
        multiply(matrix, normal(2, 9))
    with pytest.raises(IndexError):
        multiply(matrix, normal(2, 8), np.array([2]))
    with pytest.raises(IndexError):
        matrix.read(np.array([-1]), normal(1, 8), 1)
    with pytest.raises(ValueError, match="dtype"):
        _cpu.Matrix(np.ones((2, 2)), _cpu.Format.float32)

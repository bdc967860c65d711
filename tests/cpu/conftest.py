"""These tests need only NumPy, so that they can run under the sanitizers without torch."""

import sys

import pytest

from formcast import _cpu


@pytest.fixture(params=_cpu.instruction_sets(), autouse=True)
def instruction_set(request):
    _cpu.use_instruction_set(request.param)
    yield request.param
    _cpu.use_instruction_set(_cpu.instruction_sets()[0])
    if backend := sys.modules.get("formcast.backends.transformers.cpu"):
        _cpu.use_instruction_set(backend.instruction_set())

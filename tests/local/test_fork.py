import asyncio
import multiprocessing
import sys

import pytest

from formcast import Generator


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_child_that_is_forked_right_after_a_call_can_call_too(toy):
    def call():
        return asyncio.run(Generator(toy).arun("a", max_tokens=3, temperature=0)).text

    expected = call()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(call() != expected))
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0

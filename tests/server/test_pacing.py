import asyncio
import sys
import threading
import time

import pytest

from formcast.server import pacing


@pytest.mark.parametrize(("size", "rests"), [(10, False), (pacing.LARGE_BYTES, True)])
def test_only_large_work_rests_and_all_is_off_the_loop(size, rests, monkeypatch):
    naps = []
    monkeypatch.setattr(pacing, "WORK_SECONDS", -1)
    monkeypatch.setattr(time, "sleep", lambda _: naps.append(threading.get_ident()))

    async def run():
        thread = await pacing.off_loop(size, lambda: threading.get_ident())
        return thread, await pacing.off_loop(0, sys.getprofile)

    thread, profiler = asyncio.run(run())
    assert thread != threading.get_ident()
    assert (thread in naps, profiler) == (rests, None)

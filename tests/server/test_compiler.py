import asyncio
import json
import multiprocessing

import pytest

from formcast.server import compiler, limits
from formcast.server.compiler import Compiler
from formcast.server.constraints import Constraint, TypeSource
from formcast.server.errors import ApiError


def regex(pattern):
    return Constraint(TypeSource("regex", pattern, "regex"))


def slow_schema(size):
    properties = {f"key{i}": {"type": "string", "maxLength": i + 1} for i in range(size)}
    return Constraint(TypeSource("json", json.dumps({"properties": properties}), "json_schema"))


async def compiled(made, constraint):
    result, _ = await made.compile(constraint)
    return result


@pytest.fixture(scope="module")
def started():
    """A compiler, a function that runs coroutines on its loop, and its workers."""
    others = set(multiprocessing.active_children())
    with asyncio.Runner() as runner:
        made = Compiler()
        runner.run(made.start())
        yield made, runner.run, set(multiprocessing.active_children()) - others
        made.close()


def test_equal_constraints_share_a_grammar_until_it_is_evicted(started):
    made, run, _ = started

    async def together():
        return await asyncio.gather(*(compiled(made, regex("a+")) for _ in range(5)))

    first, *others = run(together())
    assert first.grammar.matches("aa")
    assert all(other is first for other in [*others, run(compiled(made, regex("a+")))])
    for length in range(compiler.CACHE_ENTRIES):
        run(compiled(made, regex("b" * (1 + length))))
    assert run(compiled(made, regex("a+"))) is not first


def test_a_slow_schema_holds_up_no_other_and_outlives_a_client_who_leaves(started):
    made, run, _ = started

    async def race():
        leaver, slow = (asyncio.create_task(compiled(made, slow_schema(3000))) for _ in range(2))
        assert (await compiled(made, regex("c+"))).grammar.matches("c")
        await compiled(made, regex("d+"))
        assert not slow.done()
        leaver.cancel()
        assert (await slow).grammar.matches('{"key1": "ab"}')

    run(race())


def test_a_grammar_too_large_to_load_beside_others_is_refused(started):
    made, run, _ = started
    options = [f"{number:0100}" for number in range(limits.MAX_GRAMMAR_BYTES // 100)]
    with pytest.raises(ApiError, match="this server takes at most 2,097,152"):
        run(compiled(made, Constraint(TypeSource("choice", json.dumps(options), "choice"))))


def test_a_killed_worker_is_replaced(started):
    made, run, workers = started
    workers.pop().kill()
    assert run(compiled(made, slow_schema(100))).grammar.matches("{}")
    with pytest.raises(ApiError, match=r"^regex: "):
        run(compiled(made, regex("(")))

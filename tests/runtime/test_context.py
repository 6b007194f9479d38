import asyncio
import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hexgate.runtime import HexgateContext, UsageError, get_current_context

ANA = HexgateContext(user_id="ana", user_roles=["admin"], attributes={"team": {"tags": ["a"]}})
BO = HexgateContext(user_id="bo")


def test_a_context_cannot_be_changed():
    with pytest.raises(AttributeError):
        ANA.user_roles = ("root",)
    with pytest.raises(TypeError):
        ANA.attributes["team"]["name"] = "x"
    with pytest.raises(AttributeError):
        ANA.attributes["team"]["tags"].append("b")


def test_a_context_does_not_follow_the_values_that_it_was_made_from():
    roles, attributes = ["viewer", "ops", "viewer"], {"teams": ["a"]}
    caller = HexgateContext(user_id="ana", user_roles=roles, attributes=attributes)
    roles.append("admin")
    attributes["teams"].append("b")
    assert (caller.user_roles, caller.attributes) == (("viewer", "ops"), {"teams": ("a",)})


def test_a_context_can_be_copied_pickled_and_hashed_and_hides_its_attributes():
    assert {ANA, copy.deepcopy(ANA), pickle.loads(pickle.dumps(ANA))} == {ANA}
    assert "team" not in repr(ANA)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"user_roles": roles} for roles in ("admin", b"admin", {"admin": False}, None, [1], [["admin"]])),
        {"user_roles": [f"r{number}" for number in range(1025)]},
        {"user_id": None},
        {"session_id": 1},
        {"attributes": ["a"]},
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(wrong):
    with pytest.raises(UsageError, match=r"roles|_id|attributes"):
        HexgateContext(**{"user_id": "ana"} | wrong)


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="roles"):
        HexgateContext(user_id="ana", roles=["admin"])


async def test_scopes_nest_and_end_on_an_exception():
    async with ANA:
        with pytest.raises(KeyError), BO.sync_scope():
            async with ANA:
                assert get_current_context() is ANA
            assert get_current_context() is BO
            raise KeyError
        assert get_current_context() is ANA
    assert get_current_context() is None


async def test_tasks_that_share_a_context_each_keep_their_own_scope():
    async def work(caller, turns):
        seen = set()
        async with caller:
            for _ in range(turns):
                await asyncio.sleep(0)
                seen.add(get_current_context())
        return seen, get_current_context()

    callers = [ANA, BO] * 10
    found = await asyncio.gather(*(work(caller, turns) for turns, caller in enumerate(callers, 1)))
    assert found == [({caller}, None) for caller in callers]


def test_threads_do_not_see_each_others_scopes():
    together = threading.Barrier(3, timeout=30)

    def work(caller):
        with caller.sync_scope():
            together.wait()
            return get_current_context()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, [ANA, BO, ANA])) == [ANA, BO, ANA]


def test_a_scope_that_closes_out_of_order_neither_ends_nor_outlives_another():
    def held_open():
        with ANA.sync_scope():
            yield

    generator = held_open()
    next(generator)
    with BO.sync_scope():
        generator.close()
        assert get_current_context() is BO
    assert get_current_context() is None

"""Paced loops sleep while nothing happens, and wake for a stir, for work that is due, and for safety."""

import asyncio

import pytest

from stepwell._concurrency import activity as module
from stepwell._concurrency.activity import Activity
from stepwell.errors import Unavailable


@pytest.fixture
def activity(monkeypatch):
    monkeypatch.setattr(module, "_LINGER_SECONDS", 0)
    monkeypatch.setattr(module, "SAFETY_SECONDS", 3600)
    return Activity()


async def is_resting(task):
    for _ in range(10):
        await asyncio.sleep(0)
    return not task.done()


async def test_a_loop_rests_until_a_stir(activity):
    paced = activity.paced(lambda: asyncio.sleep(0))
    await paced()
    second = asyncio.create_task(paced())
    assert await is_resting(second)
    activity.stir()
    await second


async def test_a_stir_during_a_pass_is_not_lost(activity):
    async def one_pass():
        activity.stir()

    await (paced := activity.paced(one_pass))()
    assert not await is_resting(asyncio.create_task(paced()))


@pytest.mark.parametrize(("due", "safety"), [(0.01, 3600), (None, 0.01), (3600, 0.01)])
async def test_a_loop_wakes_with_no_stir(activity, monkeypatch, due, safety):
    monkeypatch.setattr(module, "SAFETY_SECONDS", safety)
    paced = activity.paced(lambda: asyncio.sleep(0, due))
    async with asyncio.timeout(30):
        await paced()
        await paced()


async def test_a_pass_that_failed_is_tried_again_with_no_rest(activity):
    async def one_pass():
        raise Unavailable("away")

    paced = activity.paced(one_pass)
    for _ in range(2):
        with pytest.raises(Unavailable):
            await asyncio.wait_for(paced(), 30)

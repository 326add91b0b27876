import asyncio

import pytest

from turnout.errors import Unavailable
from turnout.runtime.tasks import Tasks, wait_at_most


@pytest.mark.parametrize("turns", range(5))
async def test_a_cancellation_that_comes_as_a_wait_ends_is_not_lost(turns):
    """Else a move's step that a request overtakes would go on, and the next step never begin."""

    async def step():
        await wait_at_most(60, exited.wait())
        await never.wait()

    exited, never = asyncio.Event(), asyncio.Event()
    task = asyncio.create_task(step())
    for _ in range(3):
        await asyncio.sleep(0)
    exited.set()
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    never.set()
    await asyncio.wait([task])
    assert task.cancelled()


async def test_a_wait_ends_when_its_time_is_up():
    work = asyncio.get_running_loop().create_future()
    await wait_at_most(0.01, work)
    assert work.cancelled()


async def test_work_that_fails_after_its_caller_has_gone_is_logged_in_one_line(caplog):
    async def depart():
        caller.cancel()
        await asyncio.wait([caller])
        raise Unavailable("not sealed")

    tasks = Tasks()
    caller = asyncio.create_task(tasks.run_uninterrupted(depart()))
    await asyncio.wait([caller])
    await tasks.join()
    [record] = caplog.records
    assert record.getMessage().endswith("depart failed: not sealed")
    assert not record.exc_info

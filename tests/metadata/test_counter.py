import asyncio

import pytest

from turnout.errors import MetadataError
from turnout.metadata.counter import Counter


async def test_numbers_start_at_zero_and_go_on_in_another_session(store, other):
    counter = Counter(store, "/n")
    assert [await counter.peek(), await counter.take(), await counter.take(), await counter.peek()] == [0, 0, 1, 2]
    assert await Counter(other, "/n").take() == 2


async def test_callers_that_come_together_share_writes(store):
    counter = Counter(store, "/n")
    assert await asyncio.gather(*(counter.take() for _ in range(100))) == list(range(100))
    assert (await store.get("/n")).version <= 1


async def test_each_caller_gets_at_least_its_own_floor(store, other):
    counters, floors = [Counter(store, "/n"), Counter(other, "/n")], [0, 0, 50, 0, 10, 500, 0, 499, 0, 0]
    numbers = await asyncio.gather(*(counters[n % 2].take(floor) for n, floor in enumerate(floors)))
    assert len(set(numbers)) == len(floors)
    assert all(number >= floor for number, floor in zip(numbers, floors, strict=True))


async def test_a_number_left_by_a_cancelled_caller_is_not_handed_out_late(store, other):
    counter = Counter(store, "/n")
    first, second, cancelled = (asyncio.create_task(counter.take()) for _ in range(3))
    await first
    commit, rival_has_taken = store.commit, asyncio.Event()

    async def slow_reply(*operations):
        del store.commit
        versions = await commit(*operations)
        written.set()
        await rival_has_taken.wait()
        return versions

    store.commit, written = slow_reply, asyncio.Event()
    await written.wait()
    cancelled.cancel()
    rivals = await Counter(other, "/n").take()
    late = asyncio.create_task(counter.take())
    rival_has_taken.set()
    assert await second < rivals < await late


async def test_advance_returns_what_it_skipped_and_never_goes_back(store):
    counter = Counter(store, "/n")
    await counter.take()
    assert await counter.advance(10) == range(1, 10)
    assert not await counter.advance(5)
    assert await counter.take() == 10


@pytest.mark.parametrize("value", [b"", b"twelve", b"-3"])
async def test_a_record_that_holds_no_number_is_reported(store, value):
    await store.put("/n", value)
    with pytest.raises(MetadataError, match="/n is damaged"):
        await Counter(store, "/n").take()

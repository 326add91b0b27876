import asyncio

import pytest

from turnout.storage.circuit_breaker import CircuitBreaker, StorageTimeout
from turnout.storage.ledger_storage import LedgerWriter


class SilentWriter(LedgerWriter):
    def __init__(self):
        self.confirms = []

    def append(self, entries, confirm):
        self.confirms.append(confirm)

    async def seal(self):
        await asyncio.Event().wait()

    def abandon(self):
        pass


async def answer():
    return 42


async def test_cutting_fails_the_calls_that_wait_and_for_a_while_those_that_follow():
    breaker = CircuitBreaker("hdd")
    waiting = asyncio.create_task(breaker.call(asyncio.Event().wait))
    await asyncio.sleep(0)
    breaker.trip(timeout_s=3600)
    with pytest.raises(StorageTimeout, match="'hdd' does not answer"):
        await waiting
    with pytest.raises(StorageTimeout):
        await breaker.call(answer)
    breaker.reset()
    assert await breaker.call(answer) == 42


async def test_a_cut_cluster_that_answers_is_still_used_and_one_that_does_not_is_not_waited_for():
    breaker = CircuitBreaker("hdd")
    breaker.trip(timeout_s=3600)
    assert await breaker.call(answer) == 42
    with pytest.raises(StorageTimeout):
        await breaker.call(asyncio.Event().wait, timeout_s=0.01)


async def test_each_append_is_answered_once_and_in_order_whatever_storage_says_later():
    breaker, storage, answers = CircuitBreaker("hdd"), SilentWriter(), []
    writer = breaker.guard(storage)

    def append(name):
        writer.append([b"entry"], lambda error: answers.append((name, type(error))))

    for name in "abc":
        append(name)
    storage.confirms[0](None)
    breaker.trip(timeout_s=3600)
    append("d")
    for confirm in storage.confirms[1:]:
        confirm(None)
    await asyncio.sleep(0)

    assert answers == [("a", type(None)), ("b", StorageTimeout), ("c", StorageTimeout), ("d", StorageTimeout)]
    assert len(storage.confirms) == 3
    breaker.reset()
    with pytest.raises(StorageTimeout):
        await writer.seal()

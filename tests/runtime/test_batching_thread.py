import asyncio
import threading

import pytest

from turnout.errors import MetadataError
from turnout.runtime.batching_thread import MAX_GROUP, BatchingThread


class Doubler:
    def __init__(self):
        self.groups = []
        self.started, self.may_finish = threading.Event(), threading.Event()
        self.may_finish.set()
        self.worker = BatchingThread("test", self.run)

    def run(self, numbers):
        self.groups.append(numbers)
        self.started.set()
        self.may_finish.wait()
        return [ValueError(n) if n < 0 else 2 * n for n in numbers]


@pytest.fixture
def doubler():
    doubler = Doubler()
    yield doubler
    doubler.may_finish.set()
    doubler.worker.thread.shutdown()


async def test_requests_that_gather_during_one_group_form_the_next(doubler):
    doubler.may_finish.clear()
    replies = [doubler.worker.submit(1), doubler.worker.submit(2)]
    await asyncio.to_thread(doubler.started.wait)
    for n in (3, 4, 5):
        replies.append(doubler.worker.submit(n))
        await asyncio.sleep(0)
    doubler.may_finish.set()
    assert await asyncio.gather(*replies) == [2, 4, 6, 8, 10]
    assert doubler.groups == [[1, 2], [3, 4, 5]]


async def test_a_group_is_bounded(doubler):
    await asyncio.gather(*map(doubler.worker.submit, range(MAX_GROUP + 1)))
    assert [len(group) for group in doubler.groups] == [MAX_GROUP, 1]


async def test_a_failed_or_cancelled_request_leaves_the_others(doubler):
    failed, cancelled, fine = map(doubler.worker.submit, (-1, 1, 2))
    cancelled.cancel()
    assert await fine == 4
    assert isinstance(failed.exception(), ValueError)


async def test_a_failed_group_fails_each_request_and_the_thread_goes_on(doubler):
    outcomes = await asyncio.gather(*map(doubler.worker.submit, (1, None)), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [TypeError, TypeError]
    assert await doubler.worker.submit(3) == 6


async def test_the_hook_runs_after_the_work_and_before_the_replies(doubler):
    seen = []
    doubler.worker.before_replies = lambda: seen.append((list(doubler.groups), reply.done()))
    reply = doubler.worker.submit(1)
    await reply
    assert seen == [([[1]], False)]


async def test_finish_answers_what_is_waiting_and_refuses_more(doubler):
    replies = [doubler.worker.submit(1) for _ in range(MAX_GROUP + 1)]
    await doubler.worker.finish()
    assert replies[-1].result() == 2
    with pytest.raises(MetadataError, match="closed"):
        doubler.worker.submit(1)

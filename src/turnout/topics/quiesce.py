"""Stops a topic's clients between two messages, which for a chunked one means after its last chunk."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Final

from turnout.log.topic_log import TopicLog
from turnout.runtime import clock
from turnout.topics.producer import Producer
from turnout.topics.subscription import Subscription

CHUNK_WAIT_S: Final = 1.0
"""For producers, and again for consumers. One that has stalled in a message must not hold up the others."""
STALL_S: Final = 5.0
"""A chunked message of which no byte has come for this long has stalled."""
_LONGEST_MESSAGE_S: Final = 600.0
_LOOK_S: Final = 0.05


async def await_chunked_messages(log: TopicLog, producers: Sequence[Producer]) -> None:
    """Waits for the chunked messages that are arriving now, as long as their bytes keep coming.

    It stops no one, so other producers do not wait with it. The caller stops them all afterwards.
    """
    started_s = clock.monotonic()
    awaited = {
        (producer, uuid): (progress, started_s)
        for producer in producers
        for uuid, progress in producer.chunk_progress().items()
    }
    while awaited and not (log.write_fence.revoked or log.appender.failure):
        await asyncio.sleep(_LOOK_S)
        if (now_s := clock.monotonic()) - started_s > _LONGEST_MESSAGE_S:
            return
        for (producer, uuid), (before, since_s) in list(awaited.items()):
            progress = producer.chunk_progress().get(uuid)
            if progress and (progress != before or producer.client.is_held_back):
                awaited[producer, uuid] = (progress, now_s)
            elif not progress or now_s - since_s > STALL_S:
                del awaited[producer, uuid]


async def stop_between_messages(
    log: TopicLog, producers: Sequence[Producer], subscriptions: Sequence[Subscription]
) -> None:
    for producer in producers:
        producer.stop_after_message()
    await _until(lambda: all(producer.is_stopped for producer in producers))
    for producer in producers:
        producer.stop()
    await log.appender.flush()
    for subscription in subscriptions:
        if subscription.dispatcher:
            subscription.dispatcher.stop_after_message()
    await _until(lambda: not any(each.dispatcher and each.dispatcher.is_mid_message for each in subscriptions))
    for subscription in subscriptions:
        subscription.stop()


async def _until(condition: Callable[[], bool]) -> None:
    deadline_s = clock.monotonic() + CHUNK_WAIT_S
    while not condition() and clock.monotonic() < deadline_s:
        await asyncio.sleep(0.001)

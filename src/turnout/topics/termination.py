"""Ends a topic for good: it takes no more messages, and its consumers are told when they have had the last."""

from contextlib import suppress

from turnout.errors import StorageError
from turnout.protocol.positions import Position
from turnout.topics.chunks import ack_orphan_chunks
from turnout.topics.stopping import await_chunked_messages, stop_between_messages
from turnout.topics.topic import Topic


async def terminate(topic: Topic) -> Position:
    """Returns the last entry's position. Every send that came before has its receipt."""
    if topic.migration:
        raise topic.migration.moved
    log = topic.log
    await await_chunked_messages(log, list(topic.producers.values()))
    topic.terminations += 1
    try:
        await stop_between_messages(log, list(topic.producers.values()), [])
        if log.appender.pending_entries:
            raise StorageError(f"cannot terminate {topic.name} while sends wait for storage: {log.appender.failure}")
        await log.terminate()
    finally:
        topic.terminations -= 1
        if not topic.is_closing:
            for producer in list(topic.producers.values()):
                topic.disconnect(producer)
    topic.access.wake_all()
    for subscription in list(topic.subscriptions.values()):
        with suppress(StorageError):  # Its consumers wait at that entry too, and say why.
            await ack_orphan_chunks(log, subscription)
        subscription.wake()
    return log.index.position(log.index.end - 1)

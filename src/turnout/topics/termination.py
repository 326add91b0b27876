"""Ends a topic for good: it takes no more messages, and its consumers are told when they have had the last."""

from turnout.model.errors import StorageError
from turnout.protocol.positions import Position
from turnout.topics.stopping import stop_between_messages
from turnout.topics.topic import Topic


async def terminate(topic: Topic) -> Position:
    """Returns the last entry's position. Every send that came before has its receipt."""
    log = topic.log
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
    for subscription in topic.subscriptions.values():
        subscription.wake()
    return log.index.position(log.index.end - 1)

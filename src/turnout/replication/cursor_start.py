"""Where in the log a replicator's cursor, or that of the source positions, began."""

from typing import Final

from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog

_KEY: Final = "turnout.since"


async def add_cursor(log: TopicLog, name: str, start: int) -> Cursor:
    return await log.add_cursor(name, start, {_KEY: str(log.index.position(start))})


def began_at(log: TopicLog, cursor: Cursor) -> int:
    """The log's start, for a cursor that Apache Pulsar made."""
    ledger, _, entry = cursor.properties.get(_KEY, "-1:-1").partition(":")
    return log.index.offset_from(int(ledger), int(entry))

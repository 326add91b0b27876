"""What a sealed topic's next owner needs beyond the stored records: the state that lived only in memory."""

from typing import Final

import msgspec

from turnout.topics.consumer import SubscriptionType

MAX_REDELIVERY_COUNTS: Final = 10_000


class SubscriptionState(msgspec.Struct, frozen=True):
    """What a subscription knows beyond its stored cursor."""

    name: str
    type: SubscriptionType | None
    reader_at: tuple[int, int] | None
    """A reader's next entry. One that started at the latest message and has read none cannot say where it was."""
    seek_pending: bool = msgspec.field(name="awaits_seeker")
    redeliveries: list[tuple[int, int, int]]
    """Ledger, entry and count, by which clients decide on dead letters."""
    reads_compacted: bool = False
    compacted_at: tuple[int, int] | None = msgspec.field(default=None, name="owed_from")
    """A reader's place in the compacted ledger."""


class Handover(msgspec.Struct, frozen=True):
    """It is sent to the next owner, and never stored. A topic that loads without it loses no message."""

    topic: str
    last_ledger: int
    """Names the load that was sealed. To any but the very next load, this record is stale."""
    subscriptions: list[SubscriptionState]
    producers: list[str] = []
    """Those for whom the topic is kept until they are back, if anyone has or wants it for itself."""
    sole_producer: str | None = None
    was_compacting: bool = False

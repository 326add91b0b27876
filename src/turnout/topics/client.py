"""What a topic needs from the connection that a producer or consumer came by."""

from datetime import UTC, datetime
from typing import Protocol


class Client(Protocol):
    address: str
    version: str
    writable: bool
    """False while the peer reads too slowly. Its consumers are woken when that ends."""

    def write(self, data: bytes) -> None: ...

    def count_unstored(self, change_bytes: int) -> None:
        """Tracks how much of what it sent waits in memory. With too much, it stops reading."""

    def close_producer(self, producer_id: int) -> None:
        """Tells the peer, which then looks the topic up again."""

    def close_consumer(self, consumer_id: int) -> None: ...


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

"""What a topic needs from the connection that a producer or consumer came by."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol, Self

from turnout.cluster.membership import BrokerInfo


@dataclass(frozen=True)
class Redirect:
    """Where a client that is closed should go, so that it needs no lookup."""

    url: str
    url_tls: str | None = None

    @classmethod
    def to(cls, broker: BrokerInfo) -> Self:
        return cls(broker.service_url, broker.service_url_tls)


class Client(Protocol):
    address: str
    version: str
    writable: bool
    """False while the peer reads too slowly. Its consumers are woken when that ends."""

    def write(self, data: bytes) -> None: ...

    def count_unstored(self, change_bytes: int) -> None:
        """Tracks how much of what it sent waits in memory. With too much, it stops reading."""

    def close_producer(self, producer_id: int, to: Redirect | None = None) -> None:
        """Tells the peer, which then follows the redirect or looks the topic up again."""

    def close_consumer(self, consumer_id: int, to: Redirect | None = None) -> None: ...


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

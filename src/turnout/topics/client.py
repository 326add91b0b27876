"""What a topic needs from the connection that a producer or consumer came by."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Final, Protocol, Self

from turnout.cluster.membership import BrokerInfo
from turnout.model.migration_types import RemoteCluster
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.runtime import clock

_MIGRATION_PROTOCOL: Final = 20
_FIRST_TO_FOLLOW: Final = {"java": (3, 2), "cpp": (3, 5), "go": (0, 13), "": (3, 2)}
"""Old releases of the Java client give nothing but their number."""
_RELEASE: Final = re.compile(r"(?:pulsar[- ](java|cpp|go)[- ])?v?([0-9]{1,4})\.([0-9]{1,4})\.")


@dataclass(frozen=True)
class Redirect:
    """Where a client that is closed should go, so that it needs no lookup."""

    url: str
    url_tls: str | None = None
    cluster_url: str | None = None
    cluster_url_tls: str | None = None
    """For a broker of another cluster: where the client must look the topic up from then on."""

    @property
    def is_cross_cluster(self) -> bool:
        return bool(self.cluster_url or self.cluster_url_tls)

    def via_cluster(self, remote: RemoteCluster) -> Self:
        """As an answer from that cluster reads here. One that already names a third cluster stays as it is."""
        if self.is_cross_cluster:
            return self
        return replace(self, cluster_url=remote.service_url, cluster_url_tls=remote.service_url_tls)

    @classmethod
    def to(cls, broker: BrokerInfo) -> Self:
        """With no URL if it has addresses on several networks: only a lookup says which of them a client is on."""
        return cls("") if len(broker.listeners) > 1 else cls(broker.service_url, broker.service_url_tls)


class Client(Protocol):
    """The part of Pulsar's `TransportCnx` that topics use. `wire.server_connection` is the real one."""

    address: str
    host: str
    version: str
    protocol_version: int
    writable: bool
    """False while the peer reads too slowly. Its consumers are woken when that ends."""

    def write(self, data: bytes) -> None: ...

    def count_unstored(self, change_bytes: int) -> None:
        """Tracks how much of what it sent waits in memory. With too much, it stops reading."""

    def set_aside(self, change_bytes: int) -> bool:
        """Tracks the sends that wait for their topic, and not for disk. False, with no change, if there is no room."""

    @property
    def is_short_of_room(self) -> bool:
        """Whether so much is set aside, over all connections, that no producer should add to it."""

    async def close_if_dead(self, timeout_s: float) -> bool:
        """Pings the peer, and closes the connection if nothing comes in that time. Returns whether it has ended."""

    @property
    def is_held_back(self) -> bool:
        """Whether the broker is not reading from it just now, so that its silence means nothing."""

    def arriving(self, producer_id: int) -> tuple[EntryHeader, int] | None:
        """The header of a producer's send that has come only in part, and the bytes so far."""

    async def round_trip(self) -> None:
        """Returns once the peer has handled all that was written to it, or has gone."""

    def close_producer(self, producer_id: int, to: Redirect | None = None) -> None:
        """Tells the peer, which then follows the redirect or looks the topic up again."""

    def close_consumer(self, consumer_id: int, to: Redirect | None = None) -> None: ...


def follows_migrations(client: Client) -> bool:
    """No feature flag says so, and the protocol's version alone promises too much."""
    release = _RELEASE.match(client.version.lower())
    is_recent = not release or (int(release[2]), int(release[3])) >= _FIRST_TO_FOLLOW[release[1] or ""]
    is_unreleased = release is not None and release[2] == release[3] == "0"
    return client.protocol_version >= _MIGRATION_PROTOCOL and (is_recent or is_unreleased)


def timestamp() -> str:
    return datetime.fromtimestamp(clock.time(), UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

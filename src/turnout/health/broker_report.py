"""What one broker says of itself. It is sent between releases, so a new field needs a default."""

from typing import Final

import msgspec
from msgspec import Struct, field

from turnout.broker.rpc import RpcMethod
from turnout.health.findings import HealthFinding


class StorageFault(Struct, frozen=True):
    """Why a storage cluster cannot be used."""

    reason: str
    is_full: bool = False
    lacks_bookies: bool = False


class StorageCheck(Struct, frozen=True):
    name: str
    fault: StorageFault | None = None
    free_bytes: int | None = None
    total_bytes: int | None = None
    """Both are of the disk that holds a storage folder."""


class DrainObstacle(Struct, frozen=True):
    """A subscription, or another region, for which a draining topic waits in vain."""

    topic: str
    name: str
    is_cluster: bool
    reason: str


class DrainBacklog(Struct):
    """What the loaded topics of one drain still hold."""

    obstacles: list[DrainObstacle] = []
    """The first few."""
    entries: int = 0
    delayed_entries: int = 0
    """Those of them that wait for their time, with no consumer here."""


class ReplicationLink(Struct, rename="camel"):
    """The replicators that send to one cluster."""

    connected: int = 0
    disconnected: int = 0
    backlog: int = 0
    msg_rate_out: float = 0
    msg_rate_in: float = 0
    delay_seconds: int = 0
    failure: str | None = None

    def add(self, other: "ReplicationLink") -> None:
        self.connected += other.connected
        self.disconnected += other.disconnected
        self.backlog += other.backlog
        self.msg_rate_out += other.msg_rate_out
        self.msg_rate_in += other.msg_rate_in
        self.delay_seconds = max(self.delay_seconds, other.delay_seconds)
        self.failure = self.failure or other.failure


class TopicTotals(Struct):
    """Over a broker's loaded topics."""

    topics: int = 0
    producers: int = 0
    consumers: int = 0
    msg_rate_in: float = 0
    msg_rate_out: float = 0
    bytes_rate_in: float = 0
    bytes_rate_out: float = 0
    open_bytes: dict[str, int] = field(default_factory=dict)
    """By storage cluster, the size of the ledgers that are being written. No record has it yet."""
    drains: dict[str, DrainBacklog] = field(default_factory=dict)
    """By migration."""
    findings: list[HealthFinding] = []
    omitted: list[tuple[str, str, int]] = []
    """A kind of finding, a tenant, and how many more of those there are."""


class BrokerReport(msgspec.Struct, frozen=True):
    version: str
    totals: TopicTotals
    not_ready_reason: str | None = None
    metadata_fault: str | None = None
    storage: StorageCheck | None = None
    """Of the active storage cluster."""
    connections: int = 0
    stuck_connections: list[tuple[str, str]] = []
    """The first few, each with its address and the reason."""
    stuck_count: int = 0
    longest_lag_s: float = 0
    stalled_s: float = 0
    """Both are of the last ten seconds. The second leaves out the longest stall, which may have been one freeze."""
    late_client_age_s: float | None = None
    """How long ago a client last came here for a topic that has migrated."""


REPORT: Final = RpcMethod("health-report", type(None), BrokerReport, timeout_s=30)
REPLICATION_LINKS: Final = RpcMethod("replication-links", type(None), dict[str, ReplicationLink], timeout_s=30)
"""By cluster. It is apart from the report, since the age of a backlog is read from storage."""

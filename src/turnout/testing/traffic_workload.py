"""What the traffic process is told to do."""

from typing import Literal

import msgspec

from turnout.client.credentials import Credentials
from turnout.testing.history import SubscriptionType

SchemaName = Literal["avro", "json", "string"]


class Workload(msgspec.Struct, frozen=True, kw_only=True):
    run: str
    """Marks this run's messages, so that others on the topic are passed over."""
    service_url: str
    credentials: Credentials
    topic: str
    producers: int
    subscriptions: dict[str, SubscriptionType]
    cumulative: list[str] = msgspec.field(default_factory=list)
    """The subscriptions that ack cumulatively."""
    batch_size: int
    """0 for no batching."""
    schema: SchemaName | None
    rate: float | None
    size_bytes: int
    keys: int
    send_timeout_s: float
    holder: str | None
    """A subscription that never acks, so that the topic keeps everything."""
    events_path: str
    log_path: str

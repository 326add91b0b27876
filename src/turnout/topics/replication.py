"""What a topic needs from the layer that replicates it, and what that layer offers to those above."""

from collections.abc import Mapping
from typing import Any, Protocol

from turnout.model.limits import DispatchRate
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.topics.client import Client
from turnout.topics.producer import Producer, ProducerOptions
from turnout.topics.subscription import Subscription


class ReplicationHook(Protocol):
    @property
    def positions(self) -> Mapping[str, Subscription]:
        """Each replicator's cursor, by its name."""

    @property
    def backlogs(self) -> dict[str, int]:
        """By cluster, the entries that it has not confirmed. Empty once every replicator has sent its backlog."""

    async def refresh(self) -> None:
        """Starts and deletes replicators as the lists of clusters now say. The topic keeps calls apart."""

    def set_rate(self, rate: DispatchRate) -> None:
        """For each replicator by itself."""

    async def retire(self, cluster: str | None = None) -> None:
        """Deletes one replicator, or all, with any backlog. None is made again until the topic is next loaded."""

    def check_served(self) -> None: ...

    def unreachable(self, header: EntryHeader, may_refuse: bool) -> str | None:
        """Counts a message that names a cluster to which it will not go. Returns a reason if it is to be refused."""

    async def expect_replicator(self) -> None:
        """Must have returned before `inlet` is called."""

    def inlet(self, client: Client, options: ProducerOptions) -> Producer:
        """Admits another cluster's replicator."""

    def is_replicated(self, subscription: Subscription) -> bool: ...

    async def set_replicated(self, subscription: Subscription, replicated: bool) -> None: ...

    async def stats(self) -> dict[str, dict[str, Any]]: ...

    def wake(self) -> None:
        """The log has grown."""

    def snapshot(self) -> None: ...

    async def settle(self) -> None:
        """Before a seal: stops, after a bounded wait for what must not be sent twice."""

    def stop(self) -> None: ...

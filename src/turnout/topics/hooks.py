"""What a topic asks of the layers above it: of a migration that drains it, and of geo-replication."""

from collections.abc import Mapping
from typing import Any, NoReturn, Protocol

from turnout.model.migration_types import TopicMoved
from turnout.model.policy_table import DispatchRate
from turnout.protocol.pb.wire_pb2 import EntryHeader, Subscribe
from turnout.topics.client import Client
from turnout.topics.producer import Producer, ProducerOptions
from turnout.topics.seek import StartPosition
from turnout.topics.subscription import Subscription


class MigrationHook(Protocol):
    """What a topic in the state DRAINING asks of its migration. `moves.migration.source.drain` implements it."""

    @property
    def moved(self) -> TopicMoved:
        """The answer to what only the cluster that now takes the topic's writes can do."""

    async def redirect_producer(self, producer_name: str) -> NoReturn:
        """Waits until the producer may go, then raises `TopicMoved`."""

    async def admit(self, request: Subscribe, start: StartPosition) -> None:
        """Raises `TopicMoved` for a consumer that has nothing left to read here."""

    async def announce(self, subscription: str, properties: Mapping[str, str]) -> None:
        """Has the other cluster keep its entries for a subscription that is being created here."""

    def wake(self) -> None:
        """A consumer has been attached, or a cursor reset."""


class ReplicationHook(Protocol):
    """What a topic asks of geo-replication. `replication.topic_replication` implements it."""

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
        """Must have returned before `replica_producer` is called."""

    def replica_producer(self, client: Client, options: ProducerOptions) -> Producer:
        """Admits another cluster's replicator."""

    def is_replicated(self, subscription: Subscription) -> bool: ...

    async def set_replicated(self, subscription: Subscription, replicated: bool) -> None: ...

    async def stats(self) -> dict[str, dict[str, Any]]: ...

    def wake(self) -> None:
        """The log has grown."""

    def snapshot(self) -> None: ...

    async def stop_gracefully(self) -> None:
        """Before a seal: stops, after a bounded wait for what must not be sent twice."""

    def stop(self) -> None: ...

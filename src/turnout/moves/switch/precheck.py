"""Whether a storage cluster can take over: every broker can write to it, and its ids are high enough."""

import asyncio
from dataclasses import dataclass
from typing import Final

from turnout.broker.broker import Broker
from turnout.broker.ledger_references import all_references
from turnout.broker.rpc import BrokerRpc
from turnout.cluster import paths
from turnout.cluster.ledgers.factory import LedgerFactory
from turnout.cluster.membership import BrokerInfo
from turnout.cluster.services import ClusterServices
from turnout.cluster.topic_catalog import all_topics
from turnout.errors import StorageError, TurnoutError, Unavailable
from turnout.metadata.store import MetadataStore
from turnout.moves.switch.participant import BROKERS_DEFAULT, PROBE_STORAGE, ProbeStorage
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime.tasks import for_each
from turnout.storage.circuit_breaker import StorageTimeout
from turnout.storage.ledger_storage import Quorum
from turnout.storage.router import StorageRouter

_GENERATOR_S: Final = 10.0
_FORCED_PROBE_S: Final = 1.0


@dataclass(frozen=True)
class LedgerIdComparison:
    """The target's next ledger id, against the lowest that is above every id which clients may have seen."""

    next_on_target: int
    above_all_shown: int

    @property
    def problem(self) -> str | None:
        if self.next_on_target >= self.above_all_shown:
            return None
        return (
            "message ids would go backwards: this storage cluster would number its ledgers from "
            f"{self.next_on_target}, but must start at {self.above_all_shown} or higher, or clients would drop new "
            "messages. Switch with --advance-ids to raise its numbering permanently, or with --remap-ids if other "
            "Pulsar clusters write to it too"
        )


async def next_id_on(router: StorageRouter, name: str) -> int:
    try:
        async with asyncio.timeout(_GENERATOR_S):
            return await (await router.get(name)).next_id()
    except TimeoutError:
        raise StorageTimeout(name) from None


async def above_listed_ids(broker: Broker) -> int:
    """Stands in for the generator of a cluster that does not answer. A topic always lists its highest id."""
    return max((each.ledger_id for each in await all_references(broker)), default=-1) + 1


async def compare_ids(cluster: ClusterServices, active: str, target: str) -> LedgerIdComparison:
    next_on_target = await next_id_on(cluster.storage.router, target)
    try:
        issued = await next_id_on(cluster.storage.router, active)
    except StorageError as error:
        raise StorageError(
            f"{error}. To leave {active!r} anyway, run `turnout admin bookie-clusters switch --target {target} --force`"
        ) from None
    return LedgerIdComparison(next_on_target, max(issued, await cluster.ledgers.visible_ids.peek()))


async def largest_quorum(store: MetadataStore, ledgers: LedgerFactory) -> tuple[Quorum, str]:
    """Of the brokers' settings, and of every namespace's and topic's policy. With what sets it."""
    owners: dict[TopicName, object] = {}
    for tenant in await store.children(paths.LOGS):
        for name in (NamespaceName(tenant, each) for each in await store.children(f"{paths.LOGS}/{tenant}")):
            owners[TopicName(name, "with-no-policy-of-its-own")] = name
    owners |= {topic: topic for topic in await all_topics(store, paths.TOPIC_POLICIES)}

    async def quorum_of(topic: TopicName) -> tuple[Quorum, str]:
        try:
            return await ledgers.quorum_of(topic), f"the persistence policy of {owners[topic]}"
        except TurnoutError:  # Its namespace has been deleted.
            return ledgers.quorum, BROKERS_DEFAULT

    # Of equal ones, the first is the one that the others inherit.
    found = [(ledgers.quorum, BROKERS_DEFAULT), *await for_each(owners, quorum_of)]
    return max(found, key=lambda it: (it[0].ensemble, it[0].write, it[0].ack))


async def probe_from_every_broker(
    broker: Broker, broker_rpc: BrokerRpc, target: str, *, needs_spark: bool, is_forced: bool = False
) -> list[str]:
    """A forced switch is not held up by another broker that is silent, which may be stuck on the dead storage."""
    probe = ProbeStorage(target, needs_spark, *await largest_quorum(broker.cluster.store, broker.cluster.ledgers))

    async def ask(peer: BrokerInfo) -> list[str]:
        may_be_silent = is_forced and peer.ref != broker.membership.ref
        try:
            async with asyncio.timeout(_FORCED_PROBE_S if may_be_silent else None):
                return await broker_rpc.to(peer, PROBE_STORAGE, probe)
        except (TimeoutError, Unavailable) as error:
            return [] if may_be_silent else [str(error)]
        except TurnoutError as error:
            return [str(error)]

    answers = await for_each(await broker.membership.live(), ask)
    return list(dict.fromkeys(problem for problems in answers for problem in problems))

"""Every broker's part in a switch: it follows the storage epoch, and answers the leader's calls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Final

import msgspec

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.cluster import paths
from turnout.cluster.ledgers.listed_copy_changes import AddressChange
from turnout.errors import MetadataError, TurnoutError, Unavailable
from turnout.metadata.store import Put
from turnout.model import json_records
from turnout.moves.switch.status import MAX_REASON_CHARS, Outage, UnreadableLedger
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import Tasks, for_each, wait_for_event
from turnout.storage.ledger_storage import Quorum, TooFewBookies
from turnout.storage.probe import probe
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

BROKERS_DEFAULT: Final = "the brokers' managedLedgerDefaultEnsembleSize"
_POLL_S: Final = 1.0
_TOPICS_AT_ONCE: Final = 64


class ProbeStorage(msgspec.Struct, frozen=True):
    cluster: str
    needs_spark: bool
    quorum: Quorum
    set_by: str = "the quorums in force"


class ChangeTopicAddresses(msgspec.Struct, frozen=True):
    topic: str
    change: AddressChange = msgspec.field(name="restamp")


class SetLedgerEnd(msgspec.Struct, frozen=True):
    """Where a gap ends. With no entries, the ledger is dropped, gap or not."""

    topic: str
    ledger_id: int
    entries: int
    size_bytes: int
    is_recovered: bool = False
    """Recovery found this end, so nothing happens if the ledger is no gap any more. Else it is a `skip`."""


NOTHING: Final = type(None)
PROBE_STORAGE: Final = RpcMethod("probe", ProbeStorage, list[str])
ROLL_LEDGER: Final = RpcMethod("roll", str, NOTHING)
CHANGE_ADDRESSES: Final = RpcMethod("restamp", ChangeTopicAddresses, NOTHING)
SET_LEDGER_END: Final = RpcMethod("amend", SetLedgerEnd, NOTHING)
RELEASE_STORAGE: Final = RpcMethod("release-storage", NOTHING, NOTHING)


class SwitchParticipant:
    """Moves this broker's loaded topics to the active storage cluster, and changes their records for the leader.

    It publishes an epoch in the broker's record only when every loaded topic has left the storage of earlier ones. The
    leader waits for that from every live broker.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._membership = broker.membership
        self._registry = broker.cluster.storage
        self._tasks = Tasks()
        broker_rpc.serve(PROBE_STORAGE, self._probe)
        broker_rpc.serve(ROLL_LEDGER, self._roll)
        broker_rpc.serve(CHANGE_ADDRESSES, self._change_addresses)
        broker_rpc.serve(SET_LEDGER_END, self._set_ledger_end)
        broker_rpc.serve(RELEASE_STORAGE, lambda _: self._registry.release_unregistered())

    async def run(self) -> None:
        # Apart, since moving topics can hang on the very storage that the next epoch gives up.
        await asyncio.gather(self._repeat(self._registry.epoch), self._repeat(self._follow), self._publish_unreadable())

    async def _repeat(self, step: Callable[[], Awaitable[object]]) -> None:
        """Polls as well as watches, so that a missed watch costs only time."""
        with self._cluster.store.watching(paths.ACTIVE_STORAGE) as changed:
            while True:
                try:
                    await step()
                except TurnoutError as error:
                    log.warning("cannot move to the active storage cluster yet: %s", error)
                await wait_for_event(changed, _POLL_S)

    async def _follow(self) -> None:
        epoch = (await self._registry.epoch()).value.epoch
        if self._membership.me.storage_epoch != epoch:
            await for_each(await self._broker.settled_topics(), _move_unless_closing, _TOPICS_AT_ONCE)
            await self._membership.publish(storage_epoch=epoch)
        await self._registry.release_unregistered()

    async def _publish_unreadable(self) -> None:
        path, told = f"{paths.UNREADABLE}/{self._membership.ref.id}", Outage()
        while True:
            await asyncio.sleep(_POLL_S)
            outage = Outage.of(each for topic in self._broker.topics.values() for each in _unreadable_in(topic))
            if outage != told:
                with suppress(MetadataError):
                    await self._cluster.store.commit(Put(path, json_records.encode(outage), leased=True))
                    told = outage

    async def _probe(self, request: ProbeStorage) -> list[str]:
        problems, cluster = [], self._cluster
        quorum, set_by = request.quorum, request.set_by
        if cluster.ledgers.quorum.ensemble > quorum.ensemble:  # This broker's settings differ from the caller's.
            quorum, set_by = cluster.ledgers.quorum, BROKERS_DEFAULT
        try:
            await probe(await self._registry.router.get(request.cluster), quorum)
        except TooFewBookies as error:
            problems.append(f"broker {self._membership.ref.id} cannot use it under {set_by}: {error}")
        except TurnoutError as error:
            problems.append(f"broker {self._membership.ref.id} cannot use it: {error}")
        spark = cluster.backends.copy_runner
        if request.needs_spark and (why := await spark.why_cannot_start(cluster.settings.spark_master)):
            problems.append(why)
        return problems

    async def _roll(self, name: str) -> None:
        await self._broker.with_topic(TopicName.parse(name), False, lambda topic: topic.log.move_to_active_storage())

    async def _change_addresses(self, request: ChangeTopicAddresses) -> None:
        async def change(topic: Topic) -> None:
            if any(each.offloaded_at_ms for each in request.change.promotions):
                await topic.save_deduplication()  # So that the topic can be loaded while the archive is away.
            await topic.log.change_addresses(request.change)

        await self._broker.with_topic(TopicName.parse(request.topic), False, change)

    async def _set_ledger_end(self, request: SetLedgerEnd) -> None:
        async def set_ledger_end(topic: Topic) -> None:
            entries, size_bytes = request.entries, request.size_bytes
            if await topic.log.set_ledger_end(
                request.ledger_id, entries, size_bytes, is_recovered=request.is_recovered
            ):
                await self._broker.unload(topic.name)

        # To its end: were the caller to go away, the topic would stay loaded with a list that has changed.
        name = TopicName.parse(request.topic)
        await self._tasks.run_uninterrupted(self._broker.with_topic(name, False, set_ledger_end))


def _unreadable_in(topic: Topic) -> Iterator[UnreadableLedger]:
    for ledger_id, why in topic.log.reader.failures().items():
        if ledger := topic.log.index.by_id.get(ledger_id):
            cluster = ledger.copies.live.cluster
            yield UnreadableLedger(str(topic.name), ledger.id, cluster, ledger.is_gap, why[:MAX_REASON_CHARS])


async def _move_unless_closing(topic: Topic) -> None:
    try:
        await topic.log.move_to_active_storage()
    except Unavailable:
        if not topic.is_closing:
            raise

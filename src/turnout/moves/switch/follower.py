"""Every broker's part in a switch: it follows the storage epoch, and answers the leader's calls."""

import asyncio
import logging
from typing import Final

import msgspec

from turnout.broker.gate import Broker
from turnout.cluster import paths
from turnout.cluster.restamping import Restamp
from turnout.model.errors import TurnoutError, Unavailable
from turnout.model.java import why_spark_cannot_start
from turnout.model.tasks import for_each, wait_for_event
from turnout.moves.owner_calls import OwnerCall, OwnerCalls
from turnout.protocol.names import TopicName
from turnout.storage.probe import probe
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

_POLL_S: Final = 2.0


class Probe(msgspec.Struct, frozen=True):
    cluster: str
    needs_spark: bool


class TopicRestamp(msgspec.Struct, frozen=True):
    topic: str
    restamp: Restamp


NOTHING: Final = type(None)
PROBE: Final = OwnerCall("probe", Probe, list[str])
ROLL: Final = OwnerCall("roll", str, NOTHING)
RESTAMP: Final = OwnerCall("restamp", TopicRestamp, NOTHING)
RELEASE_STORAGE: Final = OwnerCall("release-storage", NOTHING, NOTHING)


class Follower:
    def __init__(self, broker: Broker, calls: OwnerCalls) -> None:
        self._broker = broker
        self._registry = broker.cluster.storage
        calls.serve(PROBE, self._probe)
        calls.serve(ROLL, self._roll)
        calls.serve(RESTAMP, self._restamp)
        calls.serve(RELEASE_STORAGE, lambda _: self._registry.release_unregistered())

    async def run(self) -> None:
        """Polls as well as watches, so that a missed watch costs only time."""
        changed = asyncio.Event()
        unwatch = self._broker.cluster.store.watch(paths.ACTIVE_STORAGE, changed.set)
        try:
            while True:
                try:
                    await self._follow()
                except TurnoutError as error:
                    log.warning("cannot move to the active storage cluster yet: %s", error)
                await wait_for_event(changed, _POLL_S)
        finally:
            unwatch()

    async def _follow(self) -> None:
        epoch, membership = (await self._registry.epoch()).storage.epoch, self._broker.membership
        if membership.me.storage_epoch != epoch:
            await for_each(await self._broker.settled_topics(), _move_unless_closing)
            await membership.publish(storage_epoch=epoch)
        await self._registry.release_unregistered()

    async def _probe(self, request: Probe) -> list[str]:
        problems, cluster = [], self._broker.cluster
        try:
            await probe(await self._registry.router.get(request.cluster), cluster.ledgers.quorum)
        except TurnoutError as error:
            problems.append(f"broker {self._broker.membership.me.ref.id} cannot use it: {error}")
        if request.needs_spark and (
            why := await asyncio.to_thread(why_spark_cannot_start, cluster.settings.spark_master)
        ):
            problems.append(why)
        return problems

    async def _roll(self, name: str) -> None:
        await self._broker.with_topic(TopicName.parse(name), False, lambda topic: topic.log.move_to_active_storage())

    async def _restamp(self, request: TopicRestamp) -> None:
        name = TopicName.parse(request.topic)
        await self._broker.with_topic(name, False, lambda topic: topic.log.restamp(request.restamp))


async def _move_unless_closing(topic: Topic) -> None:
    try:
        await topic.log.move_to_active_storage()
    except Unavailable:
        if not topic.is_closing:
            raise

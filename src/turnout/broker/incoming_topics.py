"""What has been made ready for topics that are about to be loaded here."""

import asyncio
from dataclasses import dataclass
from typing import Final

from turnout.cluster.ledgers.factory import LedgerFactory, NewLedger
from turnout.cluster.policy_store import PolicyStore
from turnout.log.appender import new_ledger
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import Tasks
from turnout.topics.handover_state import Handover

_KEEP_S: Final = 120.0


@dataclass(eq=False)
class IncomingTopic:
    expiry: asyncio.TimerHandle
    ledger: NewLedger | None = None
    handover: Handover | None = None


class IncomingTopics:
    def __init__(self, factory: LedgerFactory, policies: PolicyStore) -> None:
        self._factory = factory
        self._policies = policies
        self._awaited: dict[TopicName, IncomingTopic] = {}
        self._tasks = Tasks()

    async def prepare(self, topic: TopicName, last_ledger_id: int) -> None:
        """Does the slow part of a load, while the topic is still in use elsewhere."""
        await self._policies.resolve(topic)
        ledger = await new_ledger(self._factory, topic, last_ledger_id)
        self.forget(topic)
        self._arrival(topic).ledger = ledger

    def expect(self, handover: Handover) -> None:
        self._arrival(TopicName.parse(handover.topic)).handover = handover

    def take(self, topic: TopicName) -> tuple[NewLedger | None, Handover | None]:
        if not (arrival := self._awaited.pop(topic, None)):
            return None, None
        arrival.expiry.cancel()
        return arrival.ledger, arrival.handover

    def forget(self, topic: TopicName) -> None:
        if ledger := self.take(topic)[0]:
            self._tasks.spawn(ledger.discard())

    async def close(self) -> None:
        for topic in list(self._awaited):
            self.forget(topic)
        await self._tasks.join()

    def _arrival(self, topic: TopicName) -> IncomingTopic:
        if topic not in self._awaited:
            self._awaited[topic] = IncomingTopic(asyncio.get_running_loop().call_later(_KEEP_S, self.forget, topic))
        return self._awaited[topic]

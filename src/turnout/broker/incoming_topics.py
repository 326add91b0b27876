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
    """By topic, a ledger that was created ahead of its load, and the state that its last owner had in memory.

    Both only make a load quicker or smoother, so no safety rests on them. What is not taken in two minutes is
    discarded.
    """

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
        self._entry_for(topic).ledger = ledger

    def expect(self, handover: Handover) -> None:
        self._entry_for(TopicName.parse(handover.topic)).handover = handover

    def take(self, topic: TopicName) -> tuple[NewLedger | None, Handover | None]:
        if not (incoming := self._awaited.pop(topic, None)):
            return None, None
        incoming.expiry.cancel()
        return incoming.ledger, incoming.handover

    def forget(self, topic: TopicName) -> None:
        if ledger := self.take(topic)[0]:
            self._tasks.spawn(ledger.discard())

    async def close(self) -> None:
        for topic in list(self._awaited):
            self.forget(topic)
        await self._tasks.join()

    def _entry_for(self, topic: TopicName) -> IncomingTopic:
        if topic not in self._awaited:
            self._awaited[topic] = IncomingTopic(asyncio.get_running_loop().call_later(_KEEP_S, self.forget, topic))
        return self._awaited[topic]

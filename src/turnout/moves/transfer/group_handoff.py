"""The source's part in a transfer in groups, from the destination's acceptance to the end."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from prometheus_client import Histogram

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.cluster.membership import BrokerInfo
from turnout.cluster.ownership.bundles import Bundle
from turnout.errors import Conflict, TurnoutError, Unavailable
from turnout.moves.handoff import hand_off
from turnout.moves.transfer.destination import ADOPT_TOPICS, AT_ONCE, AcceptBundle, AdoptTopics
from turnout.moves.transfer.grouping import PATIENCE_S, in_groups, rest_after
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import Tasks
from turnout.topics.client import Redirect
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)


class GroupHandoff:
    """Hands an accepted bundle's topics to the destination, a group at a time, while the others are served on.

    The destination hears of a topic only after its seal, and `settle` is called only when all are sealed. So no topic
    is ever open on two live brokers. The destination may serve a topic that it has been told of even if its answer was
    lost, so a call that fails does not undo the transfer. While a live destination does not answer, the call is
    repeated and no further group is sealed. Any other failure ends the transfer at once, for all the topics left.
    """

    def __init__(
        self,
        broker: Broker,
        broker_rpc: BrokerRpc,
        pause: Histogram,
        transfer: AcceptBundle,
        destination: BrokerInfo,
        settle: Callable[[], Awaitable[BrokerInfo | None]],
        is_hurried: Callable[[], bool],
    ) -> None:
        """`settle` writes Owned, and returns the owner. A broker that `is_hurried` is about to stop."""
        self._broker = broker
        self._broker_rpc = broker_rpc
        self._pause = pause
        self._transfer = transfer
        self._bundle = Bundle.parse(transfer.bundle)
        self._destination = destination
        self._settle = settle
        self._is_hurried = is_hurried
        self._tasks = Tasks()
        self._calling = asyncio.Lock()
        self._ending: asyncio.Task[BrokerInfo | None] | None = None

    async def run(self) -> BrokerInfo | None:
        """Returns the bundle's owner, which is the destination unless one of the two has lost its lease."""
        for names in in_groups([name for name in self._broker.names_in(self._bundle) if name.persistent]):
            if not self._ending:
                began_s = clock.monotonic()
                await asyncio.wait([self._tasks.spawn(self._hand_off(names))], timeout=PATIENCE_S)
                async with self._calling:
                    took_s = clock.monotonic() - began_s
                await asyncio.sleep(rest_after(took_s))
        await self._tasks.join()
        return await self._end()

    async def _hand_off(self, names: list[TopicName]) -> None:
        async def redirect() -> Redirect:
            return Redirect.to(self._destination)

        async def recover() -> Redirect | None:
            return Redirect.to(owner) if (owner := await self._end()) else None

        try:
            await hand_off(self._broker.incoming, self._pause, lambda: self._seal(names), self._send, redirect, recover)
        except TurnoutError as error:
            log.warning("a group of the topics in %s was not taken over by the destination: %s", self._bundle, error)

    async def _seal(self, names: list[TopicName]) -> list[Topic]:
        """Whatever is loaded under a later lease is no part of this transfer."""
        return await self._broker.seal(names, AT_ONCE) if self._broker.membership.ref == self._transfer.source else []

    async def _send(self, sealed: list[Topic]) -> None:
        request = AdoptTopics(self._transfer, [topic.handover() for topic in sealed])
        membership, retry = self._broker.membership, Retry(0.005, 1)
        async with self._calling:
            while True:
                try:
                    return await self._broker_rpc.to(self._destination, ADOPT_TOPICS, request)
                except Unavailable as error:
                    is_ours = membership.ref == self._transfer.source and not self._is_hurried()
                    if not (is_ours and await membership.if_alive(self._destination.ref)):
                        raise
                    log.warning("the transfer of %s waits until its destination answers: %s", self._bundle, error)
                    await retry.wait()

    def _end(self) -> asyncio.Task[BrokerInfo | None]:
        self._ending = self._ending or self._tasks.spawn(self._hand_off_rest())
        return self._ending

    async def _hand_off_rest(self) -> BrokerInfo | None:
        """After a clean run, only the non-persistent topics are left."""
        owner: BrokerInfo | None = None

        async def commit(_: list[Topic]) -> None:
            nonlocal owner
            if not await self._broker.membership.if_alive(self._destination.ref):
                raise Conflict(f"broker {self._destination.ref.id} has lost its lease on the metadata store")
            owner = await self._settle()

        async def redirect() -> Redirect | None:
            return Redirect.to(owner) if owner else None

        async def recover() -> Redirect | None:
            nonlocal owner
            owner = await self._settle()
            return await redirect()

        with suppress(TurnoutError):
            rest = self._broker.names_in(self._bundle)
            await hand_off(self._broker.incoming, self._pause, lambda: self._seal(rest), commit, redirect, recover)
        return owner

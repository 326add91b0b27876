"""Keeps Pulsar's record of each bundle and Turnout's own in step, and answers the lower layers about Pulsar."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from turnout.broker.broker import Broker, NotOwner
from turnout.cluster.membership import BrokerInfo
from turnout.cluster.ownership.bundles import Bundle
from turnout.cluster.ownership.states import owned_by
from turnout.errors import NotFound, TurnoutError, Unavailable
from turnout.moves.transfer.source import TransferSource
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import KeyedLocks, Tasks
from turnout.takeover import join_record, transactions
from turnout.takeover.join.ownership import Holder, Holding, PulsarOwnership
from turnout.takeover.join.policy_export import PolicyExport
from turnout.takeover.join.pulsar_cluster import PulsarCluster
from turnout.takeover.policy_import import import_namespace
from turnout.takeover.stores import ExistingStores
from turnout.topics.client import Redirect

log = logging.getLogger(__name__)

_FULL_REVIEW_S: Final = 30.0
_POLL_S: Final = 0.1
_LOCATE_S: Final = 2.0
"""How long clients are kept waiting for the name of their next Pulsar broker, which spares them a lookup."""


class Claims:
    """One broker's claims. It is the cluster's `JoinedPulsar`, and the `OutsideOwner` of a bundle that is given back.

    Only a handover makes a claim. This class moves an existing one to the broker that owns the bundle. When the claim
    of a bundle is gone, its owner drops the topics at once and writes nothing more, as on a lost lease.
    """

    def __init__(
        self,
        broker: Broker,
        source: TransferSource,
        pulsar: PulsarCluster,
        records: PulsarOwnership,
        stores: ExistingStores,
    ) -> None:
        self._broker = broker
        self._membership = broker.membership
        self._source = source
        self._pulsar = pulsar
        self._records = records
        self._stores = stores
        self._export = PolicyExport(broker, stores)
        self.held: set[Bundle] = set()
        """Those that this broker owns, and those whose claim still names it."""
        self._arriving: dict[Bundle, asyncio.Event] = {}
        self._importing = KeyedLocks[Bundle]()
        self._reviews: dict[Bundle, bool] = {}
        """Those that are being reviewed, with whether they must be again."""
        self._tasks = Tasks()
        self._watchers: dict[Bundle, list[asyncio.Event]] = {}
        self._is_closed = False
        records.on_change = self._note_change

    async def any_broker(self) -> BrokerInfo | None:
        return self._pulsar.any()

    async def is_claimed(self, bundle: Bundle) -> bool:
        return (await self._records.holder(bundle)).is_turnout

    async def claimant(self, bundle: Bundle) -> BrokerInfo:
        while not self._is_closed:
            if arrived := self._arriving.get(bundle):
                await arrived.wait()
            holder = await self._records.holder(bundle)
            if holder.holding not in (Holding.FREE, Holding.PULSAR):
                found = await self._membership.get(holder.broker_id)
                if found and (holder.is_turnout or found.ref != self._membership.ref):
                    return found
            elif pulsar := self._pulsar.brokers.get(holder.broker_id) or self._pulsar.any():
                return pulsar
            elif not await self._may_arrive(bundle):
                raise Unavailable(
                    f"{bundle.namespace} has not been handed to Turnout, and no Apache Pulsar broker is live. Start "
                    "one, or run `turnout admin takeover start` or `turnout admin takeover finish`"
                )
            await asyncio.sleep(_POLL_S)
        return self._membership.me  # The takeover was finished meanwhile.

    async def prepare_to_own(self, bundle: Bundle) -> bool:
        mine = Holder(Holding.CLAIMED, self._membership.ref.id)
        if await self._records.holder(bundle) != mine:
            return False
        if bundle not in self._arriving:  # The claim may be from before a lost lease, and have been overridden since.
            await self._records.catch_up()
            if await self._records.holder(bundle, fresh=True) != mine:
                return False
        self.held.add(bundle)
        async with self._importing.hold(bundle):
            await asyncio.gather(
                import_namespace(self._stores, bundle.namespace, overwrite=True),
                transactions.mark(self._stores, bundle.namespace, bundle.__contains__),
            )
        return True

    def review(self, bundle: Bundle) -> None:
        self.held.add(bundle)
        self._review_soon(bundle)

    async def change_topic_policy(self, topic: TopicName, key: str, value: object) -> None:
        await self._export.change(topic, key, value)

    async def forget_topic_policies(self, topic: TopicName) -> None:
        await self._export.forget(topic)

    async def take(self, bundle: Bundle) -> None:
        await self._records.release(bundle)

    async def locate(self, topic: TopicName) -> Redirect | None:
        """The lookup makes Pulsar choose an owner. For a moment, its brokers may still name Turnout."""
        retry = Retry(0.005, 0.1)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOCATE_S):
                while self._pulsar.brokers:
                    with suppress(TurnoutError):
                        pool, url, credentials = self._pulsar.client_of_any()
                        found = (await pool.look_up(url, credentials, topic)).url
                        for broker in self._pulsar.brokers.values():
                            if found in (broker.service_url, broker.service_url_tls):
                                return Redirect.to(broker)
                    await retry.wait()
        return None

    async def give_back(self, bundle: Bundle, reason: str) -> None:
        """Raises `NotOwner`."""
        self._pulsar.require_any()
        await self._records.prepare()
        own = (await self._broker.ownership.read(bundle)).value
        if any([await self._membership.if_alive(each) for each in own.brokers]):
            await self._source.transfer(bundle, None, reason, self)
        else:  # No topic of it is loaded.
            await self._records.release(bundle)

    @contextmanager
    def arrival(self, bundle: Bundle) -> Iterator[None]:
        """Inside, requests for the bundle wait here, and an offer of it is not declined."""
        arrived = self._arriving[bundle] = asyncio.Event()
        try:
            yield
        finally:
            del self._arriving[bundle]
            arrived.set()
            self.review(bundle)

    @contextmanager
    def watching(self, bundle: Bundle) -> Iterator[asyncio.Event]:
        """An event that is set when the bundle's holder may have changed since it was last asked for."""
        self._watchers.setdefault(bundle, []).append(changed := asyncio.Event())
        try:
            yield changed
        finally:
            self._watchers[bundle].remove(changed)
            if not self._watchers[bundle]:
                del self._watchers[bundle]

    async def settle(self, timeout_s: float) -> None:
        """Before a shutdown: waits until the new owners have moved the claims that name this broker."""
        deadline_s = clock.monotonic() + timeout_s
        while self.held and clock.monotonic() < deadline_s:
            self._note_change(None)
            await asyncio.sleep(_POLL_S)

    async def run(self) -> None:
        """Changes are heard of at once. This pass finds the bundles that another broker has repaired in our favour."""
        while True:
            await asyncio.sleep(_FULL_REVIEW_S)
            with suppress(TurnoutError):
                self.held.update(await self._broker.ownership.owned_by(self._membership.ref))
            self._note_change(None)

    async def close(self) -> None:
        self._is_closed = True
        await self._tasks.stop()

    def _note_change(self, bundle: Bundle | None) -> None:
        for each in [bundle] if bundle else [*self.held, *self._watchers]:
            for changed in self._watchers.get(each, ()):
                changed.set()
            self._review_soon(each)

    def _review_soon(self, bundle: Bundle) -> None:
        if self._is_closed:
            return
        if bundle not in self._reviews:
            self._tasks.spawn(self._keep_reviewing(bundle))
        self._reviews[bundle] = True

    async def _keep_reviewing(self, bundle: Bundle) -> None:
        retry = Retry(0.05, 2)
        try:
            while self._reviews[bundle]:
                self._reviews[bundle] = False
                try:
                    await self._review(bundle)
                except TurnoutError as error:
                    if not retry.waits:
                        log.warning("cannot bring Apache Pulsar's record of %s up to date yet: %s", bundle, error)
                    self._reviews[bundle] = True
                    await retry.wait()
        finally:
            del self._reviews[bundle]

    async def _review(self, bundle: Bundle) -> None:
        me, holder = self._membership.ref, await self._records.holder(bundle)
        if bundle in self._arriving or (bundle not in self.held and holder.broker_id != me.id):
            return
        own = (await self._broker.ownership.read(bundle)).value
        if me in own.brokers and not holder.is_turnout:
            holder = await self._records.holder(bundle, fresh=True)  # The transfer may be newer than the cache.
            if holder.is_turnout:
                self._reviews[bundle] = True
            else:
                await self._drop(bundle)
        elif holder == Holder(Holding.OFFERED, me.id):
            await self._records.release(bundle)
        elif own == owned_by(me) and holder.holding is Holding.RECALLED:
            with suppress(NotOwner):
                await self.give_back(bundle, "recalled")
        elif own == owned_by(me) and holder.broker_id != me.id:
            await self._records.claim(bundle)
        elif holder.is_turnout and holder.broker_id == me.id:
            await self._release_if_gone(bundle)
        elif me not in own.brokers:
            self.held.discard(bundle)

    async def _drop(self, bundle: Bundle) -> None:
        self._broker.abandon(bundle.__contains__, f"Apache Pulsar has taken {bundle}")
        await self._source.free(bundle)
        if self._membership.ref in (await self._broker.ownership.read(bundle)).value.brokers:
            return  # It is on its way here, and is reviewed again when it has come.
        self.held.discard(bundle)

    async def _release_if_gone(self, bundle: Bundle) -> None:
        """Pulsar may have split the bundle just before it was claimed, or deleted its namespace since."""
        with suppress(NotFound):
            boundaries = await self._broker.ownership.boundaries(bundle.namespace)
            if bundle in boundaries.bundles(bundle.namespace):
                return
        if self._pulsar.brokers:
            await self._records.release(bundle)

    async def _may_arrive(self, bundle: Bundle) -> bool:
        record = (await join_record.read(self._stores.store)).value
        return record is not None and record.wants(bundle.namespace)

"""Takes one bundle from Apache Pulsar, or gives one back, when the leader asks for it."""

import logging
from contextlib import suppress
from typing import Final

from prometheus_client import Counter

from turnout.broker.broker import Broker, NotOwner
from turnout.broker.rpc import BrokerRpc
from turnout.cluster.ownership.bundles import Bundle
from turnout.errors import Conflict, TurnoutError, Unavailable
from turnout.metadata.store import retry_on_conflict
from turnout.runtime.tasks import KeyedLocks, Tasks, wait_for_event
from turnout.takeover.join.claims import Claims
from turnout.takeover.join.ownership import Holding, PulsarOwnership
from turnout.takeover.join.pulsar_cluster import PulsarCluster, call_admin
from turnout.takeover.rpc import GIVE_BACK

log = logging.getLogger(__name__)

_UNLOAD_TIMEOUT_S: Final = 90.0
"""Longer than Pulsar's own default limit on closing a bundle's topics."""
_POLL_S: Final = 0.25
_TAKEN: Final = Counter("turnout_takeover_bundles", "Bundles that this broker was to take from Pulsar.", ["result"])


class BundleHandover:
    """A handover is Pulsar's own unload, with this broker as the destination.

    1. Pulsar closes the bundle's topics. The modular load manager then deletes its record, and the extensible one
       offers the bundle to this broker.
    2. This broker claims the bundle. If a Pulsar broker was quicker, the handover fails and is tried again.
    3. It imports the topic policies that have changed since the leader's import, and writes Turnout's record.

    Clients that come meanwhile wait. The way back is a transfer whose commit is the release of the claim.
    """

    def __init__(
        self, broker: Broker, broker_rpc: BrokerRpc, pulsar: PulsarCluster, records: PulsarOwnership, claims: Claims
    ) -> None:
        self._broker = broker
        self._broker_rpc = broker_rpc
        self._pulsar = pulsar
        self._records = records
        self._claims = claims
        self._taking = KeyedLocks[Bundle]()
        self.tasks = Tasks()

    async def take(self, bundle: Bundle) -> None:
        await self.tasks.run_uninterrupted(self._take(bundle))

    async def give_back(self, bundle: Bundle) -> None:
        try:
            await self._claims.give_back(bundle, "give-back")
        except NotOwner as elsewhere:
            if not elsewhere.owner.is_pulsar:
                await self._broker_rpc.to(elsewhere.owner, GIVE_BACK, str(bundle))

    async def _take(self, bundle: Bundle) -> None:
        async with self._taking.hold(bundle):
            if not self._broker.membership.me.takes_bundles or self._broker.not_ready_reason:
                raise Conflict(f"broker {self._broker.membership.ref.id} takes no bundles just now")
            await self._records.prepare()
            try:
                with self._claims.arrival(bundle):
                    if not (await self._records.holder(bundle, fresh=True)).is_turnout:
                        await self._claim(bundle)
                        await self._own(bundle)
            except TurnoutError:
                _TAKEN.labels("failed").inc()
                raise
        _TAKEN.labels("done").inc()
        self._broker.remotes.topics_changed.set()
        log.info("%s has come from Apache Pulsar", bundle)

    async def _claim(self, bundle: Bundle) -> None:
        if (holder := await self._records.holder(bundle)).holding is Holding.PULSAR:
            await self._unload(bundle, holder.broker_id)
        if not await self._records.claim(bundle):
            raise Unavailable(f"Apache Pulsar has given {bundle} to one of its own brokers")

    async def _own(self, bundle: Bundle) -> None:
        """If Turnout cannot serve the bundle after all, Pulsar must not go on sending its clients here."""

        async def write_own_record() -> None:
            await self._broker.ownership.repair(await self._broker.ownership.read(bundle))

        try:
            await retry_on_conflict(write_own_record)
        except TurnoutError:
            with suppress(TurnoutError):
                await self._records.release(bundle)
            raise

    async def _unload(self, bundle: Bundle, owner_id: str) -> None:
        """Returns as soon as Pulsar has let go. Its answer may come only after the claim."""
        owner, me = self._pulsar.brokers.get(owner_id) or self._pulsar.require_any(), self._broker.membership.ref.id

        async def ask() -> TurnoutError | None:
            try:
                path = f"/namespaces/{bundle}/unload"
                await call_admin(self._broker.cluster, owner, "PUT", path, _UNLOAD_TIMEOUT_S, destinationBroker=me)
            except TurnoutError as error:
                return error
            return None

        with self._claims.watching(bundle) as changed:
            asking = self.tasks.spawn(ask())
            asking.add_done_callback(lambda _: changed.set())
            while True:
                is_answered = asking.done()
                if (await self._records.holder(bundle, fresh=is_answered)).holding is not Holding.PULSAR:
                    return
                if is_answered:
                    why = asking.result() or "it has given it to one of its own brokers"
                    raise Unavailable(f"Apache Pulsar did not hand {bundle} over: {why}")
                await wait_for_event(changed, _POLL_S)

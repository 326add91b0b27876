"""What operators and the balancer ask of a bundle or a broker, from whichever broker they reach."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import msgspec

from turnout.broker.broker import Broker, NotOwner
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.cluster.membership import BrokerInfo
from turnout.cluster.ownership.bundles import Bundle, topic_hash
from turnout.cluster.ownership.states import BundleState
from turnout.errors import Conflict, PreconditionFailed, TurnoutError, Unavailable
from turnout.moves.transfer import splitting
from turnout.moves.transfer.destination import TransferDestination
from turnout.moves.transfer.load_reporter import LoadReporter
from turnout.moves.transfer.shedding import BrokerLoad
from turnout.moves.transfer.source import TransferSource

log = logging.getLogger(__name__)

_UNHURRIED_SHARE: Final = 0.25
"""Of the time that a shutdown may take. The bundles that are still here after it do not go in groups."""


class Unload(msgspec.Struct, frozen=True):
    bundle: str
    destination: str | None
    reason: str


UNLOAD: Final = RpcMethod("unload-bundle", Unload, type(None), timeout_s=120)
SPLIT: Final = RpcMethod("split-bundle", str, type(None))
DRAIN: Final = RpcMethod("drain", bool, type(None), timeout_s=600)
LOAD: Final = RpcMethod("load", type(None), BrokerLoad, timeout_s=5)


class TransferService:
    """Unloads and splits bundles, drains this broker, and empties it before a shutdown.

    It chooses the destination, and `TransferSource` makes the transfer. A request about a bundle that another broker
    owns raises `NotOwner`, on which the admin API redirects.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc) -> None:
        self._cluster = broker.cluster
        self._membership = broker.membership
        self._ownership = broker.ownership
        self._broker_rpc = broker_rpc
        self.load_reporter = LoadReporter(broker)
        self.source = TransferSource(broker, broker_rpc, self.load_reporter)
        self._destination = TransferDestination(broker, broker_rpc, self.load_reporter)
        broker_rpc.serve(UNLOAD, lambda it: self.unload(Bundle.parse(it.bundle), it.destination, it.reason))
        broker_rpc.serve(SPLIT, self._split_evenly)
        broker_rpc.serve(DRAIN, self._set_drained)
        broker_rpc.serve(LOAD, self.load_reporter.report)

    async def unload(self, bundle: Bundle, destination: str | None, reason: str) -> None:
        """Raises `NotOwner`. With no destination, a bundle in use goes where it fits best, and any other is freed."""
        await self._ownership.check_exists(bundle)
        if destination is None:
            if (await self._ownership.read(bundle)).value.state is BundleState.FREE:
                return
            in_use = any(topic.has_clients for topic in self.source.topics_in(bundle))
            others = await self._other_destinations() if in_use else []
            stays = in_use or self._cluster.joining.pulsar  # Pulsar's record must name a broker that owns it.
            to = await self._ownership.choose(bundle, others) if others else self._membership.me if stays else None
            await self.source.transfer(bundle, to, reason)
        elif not (to := await self._membership.find(destination)):
            raise Conflict(
                f"cannot move {bundle} to {destination[:100]!r}: no such broker is live. `brokers list` shows those "
                "that are"
            )
        elif (owner := await self._ownership.await_owner(bundle, preferred=to)) and owner.ref != to.ref:
            await self.source.transfer(bundle, to, reason)

    async def unload_anywhere(self, bundle: Bundle, destination: str | None, reason: str) -> None:
        try:
            await self.unload(bundle, destination, reason)
        except NotOwner as elsewhere:
            await self._broker_rpc.to(elsewhere.owner, UNLOAD, Unload(str(bundle), destination, reason))

    async def split(self, bundle: Bundle, algorithm: str, positions: Sequence[int] = ()) -> list[Bundle]:
        """Raises `NotOwner`."""
        self._cluster.joining.refuse(f"split {bundle}", "Pulsar's records of ownership would not follow")
        await self._ownership.check_exists(bundle)
        names = [name for name in await self._cluster.catalog.topics(bundle.namespace) if name in bundle]
        loaded = {topic.name: topic.publish_path.meter.rates()[1] for topic in self.source.topics_in(bundle)}
        traffic = {topic_hash(name): loaded.get(name, 0.0) for name in names}
        return await self.source.split(bundle, splitting.cuts(bundle, algorithm, traffic, positions))

    async def drain(self, broker: BrokerInfo) -> None:
        """Returns when the broker owns nothing. It stays drained across restarts."""
        if not any(other.takes_bundles and other.ref != broker.ref for other in await self._membership.live()):
            raise Conflict(f"cannot drain {broker.ref.id}: no other broker takes bundles. Start or undrain one")
        await self._broker_rpc.to(broker, DRAIN, True)

    async def undrain(self, broker_id: str) -> None:
        if broker := await self._membership.find(broker_id):
            await self._broker_rpc.to(broker, DRAIN, False)
        else:
            await self._membership.forget_drained(broker_id)

    async def leave(self) -> None:
        """Before a shutdown: hands every bundle to another broker, as far as that can be done in time."""
        timeout_s = self._cluster.settings.shutdown_ms / 1000
        asyncio.get_running_loop().call_later(timeout_s * _UNHURRIED_SHARE, self.source.hurry)
        try:
            async with asyncio.timeout(timeout_s):
                await self._membership.publish(leaving=True)
                await self._empty("shutdown")
        except (TurnoutError, TimeoutError) as error:
            log.warning("some bundles were not handed over: %s", str(error) or "brokerShutdownTimeoutMs has passed")
        await self.source.close()
        await self._destination.close()

    async def _split_evenly(self, bundle: str) -> None:
        await self.split(Bundle.parse(bundle), splitting.BY_TOPICS)

    async def _set_drained(self, drained: bool) -> None:
        await self._membership.set_drained(drained)
        if drained and not await self._empty("drain"):
            raise Unavailable("the broker is drained, but keeps some bundles: no other broker would take them")

    async def _empty(self, reason: str) -> bool:
        """Returns whether the broker owns nothing now. Another broker that fails to take a bundle is passed over."""
        failed: set[str] = set()
        await self._destination.await_incoming()
        while bundles := await self._ownership.owned_by(self._membership.ref):
            for bundle in bundles:
                others = [other for other in await self._other_destinations() if other.ref.id not in failed]
                if not others or self._membership.me.takes_bundles:
                    return False
                destination = await self._ownership.choose(bundle, others)
                try:
                    with suppress(NotOwner, PreconditionFailed):  # It has left, or was split, meanwhile.
                        await self.source.transfer(bundle, destination, reason)
                except TurnoutError:
                    failed.add(destination.ref.id)
        return True

    async def _other_destinations(self) -> list[BrokerInfo]:
        return [
            each for each in await self._membership.live() if each.takes_bundles and each.ref != self._membership.ref
        ]

"""The destination's part in a transfer."""

import logging
from contextlib import suppress
from typing import Final

import msgspec

from turnout.broker.broker import Broker, NotOwner
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.cluster.membership import BrokerRef
from turnout.cluster.ownership.bundles import Bundle
from turnout.cluster.ownership.registry import at_version
from turnout.cluster.ownership.states import BundleOwnership, BundleState, owned_by
from turnout.errors import Conflict, NotFound
from turnout.moves.transfer.load_reporter import LoadReporter
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks, for_each
from turnout.topics.handover_state import Handover

log = logging.getLogger(__name__)

AT_ONCE: Final = 256
"""Topics that move side by side. Their writes to metadata and storage share commits."""


class PrepareBundle(msgspec.Struct, frozen=True):
    last_ledger_ids: dict[str, int]
    """By topic."""


class AdoptBundle(msgspec.Struct, frozen=True):
    bundle: str
    source: BrokerRef
    destination: BrokerRef
    ownership_version: int = msgspec.field(name="claim_version")
    """Of the bundle's record, which says Assigning."""
    topics: list[Handover]


PREPARE_BUNDLE: Final = RpcMethod("prepare-transfer", PrepareBundle, type(None), timeout_s=30)
ADOPT_BUNDLE: Final = RpcMethod("adopt-bundle", AdoptBundle, type(None), timeout_s=5)
"""Clients wait during this one, so the source soon takes the bundle back."""
FORGET_TRANSFER: Final = RpcMethod("forget-transfer", list[str], type(None), timeout_s=5)


class TransferDestination:
    """Prepares for a bundle's topics, and takes the bundle with the write that commits its transfer.

    That write expects the very version that the source wrote, so a late call changes nothing once the source has taken
    the bundle back. An adoption runs to its end even if its caller goes away.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, load_reporter: LoadReporter) -> None:
        self._broker = broker
        self._membership = broker.membership
        self._load_reporter = load_reporter
        self.adoptions = Tasks()
        self._loads = Tasks()
        broker_rpc.serve(PREPARE_BUNDLE, self._prepare)
        broker_rpc.serve(ADOPT_BUNDLE, lambda request: self.adoptions.run_uninterrupted(self._adopt(request)))
        broker_rpc.serve(FORGET_TRANSFER, self._forget)

    async def close(self) -> None:
        await self.adoptions.join()
        await self._loads.stop()

    async def _prepare(self, request: PrepareBundle) -> None:
        self._check_takes_bundles()
        ledgers = {TopicName.parse(name): last_id for name, last_id in request.last_ledger_ids.items()}
        await for_each(ledgers, lambda name: self._broker.incoming.prepare(name, ledgers[name]), AT_ONCE)

    async def _forget(self, topics: list[str]) -> None:
        for name in topics:
            self._broker.incoming.forget(TopicName.parse(name))

    async def _adopt(self, request: AdoptBundle) -> None:
        """Answers once the bundle is ours. The topics load while their clients are on the way."""
        me = self._membership.ref
        if request.source != me:
            self._check_takes_bundles()
        if request.destination != me:
            raise Conflict(f"broker {me.id} has lost its lease since the transfer began")
        for handover in request.topics:
            self._broker.incoming.expect(handover)
        bundle = Bundle.parse(request.bundle)
        assigning = BundleOwnership(BundleState.ASSIGNING, request.source, me)
        await self._broker.ownership.advance(at_version(bundle, assigning, request.ownership_version), owned_by(me))
        self._load_reporter.note_move(bundle, clock.monotonic())
        self._loads.spawn(for_each(request.topics, self._load, AT_ONCE))

    async def _load(self, handover: Handover) -> None:
        with suppress(NotOwner, NotFound):  # It has moved on, or was deleted.
            await self._broker.acquire(TopicName.parse(handover.topic))

    def _check_takes_bundles(self) -> None:
        me, not_ready = self._membership.me, self._broker.not_ready_reason
        if not me.takes_bundles or not_ready:
            why = not_ready or ("it is shutting down" if me.leaving else "it is drained. Undrain it first")
            raise Conflict(f"broker {me.ref.id} takes no bundles: {why}")

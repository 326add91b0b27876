"""The destination's part in a transfer."""

import asyncio
import logging
from contextlib import suppress
from typing import Final

import msgspec

from turnout.broker.broker import Broker, NotOwner
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.cluster.membership import BrokerRef
from turnout.cluster.ownership.bundles import Bundle
from turnout.cluster.ownership.registry import StoredOwnership, at_version
from turnout.cluster.ownership.states import BundleOwnership, BundleState, accepted, owned_by
from turnout.errors import Conflict, MetadataError, NotFound
from turnout.moves.transfer.grouping import PATIENCE_S
from turnout.moves.transfer.load_reporter import LoadReporter
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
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


class AcceptBundle(msgspec.Struct, frozen=True):
    """It also names the transfer in the calls that follow."""

    bundle: str
    source: BrokerRef
    destination: BrokerRef
    ownership_version: int
    """Of the bundle's record, which says Releasing."""


class AdoptTopics(msgspec.Struct, frozen=True):
    transfer: AcceptBundle
    topics: list[Handover]
    """All of them are sealed."""


PREPARE_BUNDLE: Final = RpcMethod("prepare-transfer", PrepareBundle, type(None), timeout_s=30)
ADOPT_BUNDLE: Final = RpcMethod("adopt-bundle", AdoptBundle, type(None), timeout_s=5)
"""Clients wait during this one, so the source soon takes the bundle back."""
ACCEPT_BUNDLE: Final = RpcMethod("accept-bundle", AcceptBundle, type(None), timeout_s=5)
ADOPT_TOPICS: Final = RpcMethod("adopt-topics", AdoptTopics, type(None), timeout_s=5)
FORGET_TRANSFER: Final = RpcMethod("forget-transfer", list[str], type(None), timeout_s=5)


def _acceptance_of(transfer: AcceptBundle) -> StoredOwnership:
    ownership = accepted(transfer.source, transfer.destination)
    return at_version(Bundle.parse(transfer.bundle), ownership, transfer.ownership_version + 1)


class TransferDestination:
    """Prepares for a bundle's topics, and takes the bundle with the write that commits its transfer.

    That write expects the very version that the source wrote, so a late call changes nothing once the source has taken
    the bundle back. An adoption runs to its end even if its caller goes away.

    For a bundle that comes in groups, that write is the acceptance. Its topics are then adopted for as long as the
    record stays at the version that the acceptance wrote.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, load_reporter: LoadReporter) -> None:
        self._broker = broker
        self._membership = broker.membership
        self._load_reporter = load_reporter
        self._adoptions = Tasks()
        self._arrivals = Tasks()
        """One for each accepted bundle, until its transfer has ended."""
        self._loads = Tasks()
        broker_rpc.serve(PREPARE_BUNDLE, self._prepare)
        broker_rpc.serve(ADOPT_BUNDLE, lambda request: self._adoptions.run_uninterrupted(self._adopt(request)))
        broker_rpc.serve(ACCEPT_BUNDLE, lambda request: self._adoptions.run_uninterrupted(self._accept(request)))
        broker_rpc.serve(ADOPT_TOPICS, self._adopt_topics)
        broker_rpc.serve(FORGET_TRANSFER, self._forget)

    async def await_incoming(self) -> None:
        """Afterwards each bundle that this broker has agreed to take is its own, or is not coming."""
        await self._adoptions.join()
        await self._arrivals.join()

    async def close(self) -> None:
        await self._adoptions.join()
        await self._arrivals.stop()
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
        if request.source != self._membership.ref:
            self._check_takes_bundles()
        me = self._check_addressed(request.destination)
        for handover in request.topics:
            self._broker.incoming.expect(handover)
        bundle = Bundle.parse(request.bundle)
        assigning = BundleOwnership(BundleState.ASSIGNING, request.source, me)
        await self._broker.ownership.advance(at_version(bundle, assigning, request.ownership_version), owned_by(me))
        self._load_reporter.note_move(bundle, clock.monotonic())
        self._loads.spawn(for_each(request.topics, self._load, AT_ONCE))

    async def _accept(self, request: AcceptBundle) -> None:
        self._check_takes_bundles()
        me, bundle = self._check_addressed(request.destination), Bundle.parse(request.bundle)
        ownership, acceptance = self._broker.ownership, _acceptance_of(request)
        # Before the write, which may succeed without our learning of it.
        if acceptance.unchanged not in ownership.handed_over:
            ownership.handed_over[acceptance.unchanged] = set()
            self._arrivals.spawn(self._await_end(request))
        releasing = BundleOwnership(BundleState.RELEASING, request.source, me)
        await ownership.advance(at_version(bundle, releasing, request.ownership_version), acceptance.value)
        self._load_reporter.note_move(bundle, clock.monotonic())

    async def _await_end(self, transfer: AcceptBundle) -> None:
        """If the source dies, this is also what gives the bundle to this broker."""
        retry = Retry()
        try:
            while self._membership.ref == transfer.destination:
                try:
                    await self._broker.ownership.await_owner(Bundle.parse(transfer.bundle))
                except MetadataError:
                    await retry.wait()
                except NotFound:  # Its namespace has been deleted.
                    return
                else:
                    return
        finally:
            del self._broker.ownership.handed_over[_acceptance_of(transfer).unchanged]

    async def _adopt_topics(self, request: AdoptTopics) -> None:
        """Answers once they are loaded, so that the source seals the next group no sooner than it can be taken."""
        self._check_addressed(request.transfer.destination)
        if (handed_over := self._broker.ownership.handed_over.get(_acceptance_of(request.transfer).unchanged)) is None:
            raise Conflict(f"the transfer of {request.transfer.bundle} has ended")
        for handover in request.topics:
            if (name := TopicName.parse(handover.topic)) not in handed_over:
                self._broker.incoming.expect(handover)
                handed_over.add(name)
        await asyncio.wait([self._loads.spawn(for_each(request.topics, self._load, AT_ONCE))], timeout=PATIENCE_S)

    async def _load(self, handover: Handover) -> None:
        with suppress(NotOwner, NotFound):  # It has moved on, or was deleted.
            await self._broker.acquire(TopicName.parse(handover.topic))

    def _check_addressed(self, destination: BrokerRef) -> BrokerRef:
        if destination != (me := self._membership.ref):
            raise Conflict(f"broker {me.id} has lost its lease on the metadata store since the transfer began")
        return me

    def _check_takes_bundles(self) -> None:
        me, not_ready = self._membership.me, self._broker.not_ready_reason
        if not me.takes_bundles or not_ready:
            why = not_ready or ("it is shutting down" if me.leaving else "it is drained. Undrain it first")
            raise Conflict(f"broker {me.ref.id} takes no bundles: {why}")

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
from turnout.runtime import environment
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
    claim_version: int
    topics: list[Handover]


PREPARE: Final = RpcMethod("prepare-transfer", PrepareBundle, type(None), timeout_s=30)
ADOPT: Final = RpcMethod("adopt-bundle", AdoptBundle, type(None), timeout_s=5)
"""Clients wait during this one, so the source soon takes the bundle back."""
FORGET: Final = RpcMethod("forget-transfer", list[str], type(None), timeout_s=5)


class TransferDestination:
    def __init__(self, broker: Broker, calls: BrokerRpc, meter: LoadReporter) -> None:
        self._broker = broker
        self._meter = meter
        self.adoptions = Tasks()
        self._loads = Tasks()
        calls.serve(PREPARE, self._prepare)
        calls.serve(ADOPT, lambda request: self.adoptions.run_uninterrupted(self._adopt(request)))
        calls.serve(FORGET, self._forget)

    async def close(self) -> None:
        await self.adoptions.join()
        await self._loads.stop()

    async def _prepare(self, request: PrepareBundle) -> None:
        self._check_willing()
        ledgers = {TopicName.parse(name): last_id for name, last_id in request.last_ledger_ids.items()}
        await for_each(ledgers, lambda name: self._broker.incoming.prepare(name, ledgers[name]), AT_ONCE)

    async def _forget(self, topics: list[str]) -> None:
        for name in topics:
            self._broker.incoming.forget(TopicName.parse(name))

    async def _adopt(self, request: AdoptBundle) -> None:
        """Answers once the bundle is ours. The topics load while their clients are on the way."""
        me = self._broker.membership.me.ref
        if request.source != me:
            self._check_willing()
        if request.destination != me:
            raise Conflict(f"broker {me.id} has lost its lease since the transfer began")
        for handover in request.topics:
            self._broker.incoming.expect(handover)
        bundle = Bundle.parse(request.bundle)
        assigning = at_version(
            bundle, BundleOwnership(BundleState.ASSIGNING, request.source, me), request.claim_version
        )
        await self._broker.ownership.advance(assigning, owned_by(me))
        self._meter.note_move(bundle, environment.monotonic())
        self._loads.spawn(for_each(request.topics, self._load, AT_ONCE))

    async def _load(self, handover: Handover) -> None:
        with suppress(NotOwner, NotFound):  # It has moved on, or was deleted.
            await self._broker.acquire(TopicName.parse(handover.topic))

    def _check_willing(self) -> None:
        me = self._broker.membership.me
        if not me.takes_bundles or self._broker.not_ready_reason:
            why = self._broker.not_ready_reason or (
                "it is shutting down" if me.leaving else "it is drained. Undrain it first"
            )
            raise Conflict(f"broker {me.ref.id} takes no bundles: {why}")

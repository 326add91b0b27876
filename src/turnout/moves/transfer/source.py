"""The owner's part in a transfer, an unload or a split. It drives each from start to end."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Final, Protocol

from prometheus_client import Counter, Histogram

from turnout.broker.broker import Broker, NotOwner
from turnout.broker.rpc import BrokerRpc
from turnout.cluster.membership import BrokerInfo, BrokerRef
from turnout.cluster.ownership.bundles import Bundle
from turnout.cluster.ownership.registry import StoredOwnership, bundle_of
from turnout.cluster.ownership.states import FREE, BundleOwnership, BundleState, owned_by
from turnout.errors import Conflict, MetadataError, TurnoutError
from turnout.metadata.store import VersionConflict
from turnout.moves.handoff import hand_off
from turnout.moves.transfer.destination import (
    ACCEPT_BUNDLE,
    ADOPT_BUNDLE,
    AT_ONCE,
    FORGET_TRANSFER,
    PREPARE_BUNDLE,
    AcceptBundle,
    AdoptBundle,
    PrepareBundle,
)
from turnout.moves.transfer.group_handoff import GroupHandoff
from turnout.moves.transfer.grouping import in_groups
from turnout.moves.transfer.load_reporter import LoadReporter
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import KeyedLocks, Tasks
from turnout.topics.client import Redirect
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

_TRANSFERS: Final = Counter("turnout_lb_transfers", "Bundles that left this broker.", ["reason", "result"])
# Prometheus sees no increase in a counter whose first sample already includes the failures.
for _reason in ("admin", "balance", "drain", "shutdown", "give-back", "recalled"):
    _TRANSFERS.labels(_reason, "done")
    _TRANSFERS.labels(_reason, "failed")
_UNLOADS: Final = Counter("pulsar_lb_unload_bundle", "Bundles that this broker has unloaded or transferred.")
_SPLITS: Final = Counter("pulsar_lb_bundles_split", "Bundles that this broker has split.")
_PAUSE: Final = Histogram(
    "turnout_lb_transfer_pause_seconds",
    "From sealing a bundle's topics until their clients were told where to go.",
    buckets=(0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
)


class OutsideOwner(Protocol):
    """Apache Pulsar, when a bundle is given back to it."""

    async def take(self, bundle: Bundle) -> None:
        """Commits the move. The bundle's topics are sealed."""

    async def locate(self, topic: TopicName) -> Redirect | None:
        """Where the clients must go, or None if they must look the topic up."""


class TransferSource:
    """Takes a bundle that this broker owns through Releasing and Assigning, or through Splitting.

    A bundle has one such change at a time, and that runs to its end even if its caller is cancelled. After a failure
    this broker writes Owned again, unless the destination has won or the lease has ended.
    A bundle with many loaded topics goes in groups, and the destination wins that one before any topic is sealed.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, load_reporter: LoadReporter) -> None:
        self._broker = broker
        self._ownership = broker.ownership
        self._broker_rpc = broker_rpc
        self._load_reporter = load_reporter
        self._busy = KeyedLocks[Bundle]()
        self._tasks = Tasks()
        self._is_hurried = False

    async def transfer(
        self, bundle: Bundle, destination: BrokerInfo | None, reason: str, outside: OutsideOwner | None = None
    ) -> None:
        """With no destination, the bundle is left free. If this fails, the bundle stays here and is served on."""
        await self._tasks.run_uninterrupted(self._transfer(bundle, destination, reason, outside))

    async def free(self, bundle: Bundle) -> None:
        """For a bundle that Apache Pulsar has taken, and whose topics have been dropped."""
        async with self._busy.hold(bundle):
            me, current = self._broker.membership.ref, await self._ownership.read(bundle)
            if current.value == owned_by(me):
                await self._hand_off(me, current, None, None)

    async def split(self, bundle: Bundle, cuts: Sequence[int]) -> list[Bundle]:
        return await self._tasks.run_uninterrupted(self._split(bundle, cuts))

    def hurry(self) -> None:
        """From now on each bundle goes all at once. Its clients wait longer, and its transfer takes less time."""
        self._is_hurried = True

    async def close(self) -> None:
        await self._tasks.join()

    def topics_in(self, bundle: Bundle) -> list[Topic]:
        return [topic for name, topic in self._broker.topics.items() if name in bundle]

    async def _split(self, bundle: Bundle, cuts: Sequence[int]) -> list[Bundle]:
        async with self._busy.hold(bundle):
            me, current = await self._read_own(bundle)
            try:
                splitting = await self._ownership.advance(current, BundleOwnership(BundleState.SPLITTING, me))
                parts = await self._ownership.divide(splitting, cuts)
            except TurnoutError:
                await self._settle(bundle, me)
                raise
        _SPLITS.inc()
        log.info("split %s into %s", bundle, ", ".join(part.span for part in parts))
        return parts

    async def _transfer(
        self, bundle: Bundle, destination: BrokerInfo | None, reason: str, outside: OutsideOwner | None
    ) -> None:
        async with self._busy.hold(bundle):
            me, current = await self._read_own(bundle)
            prepare = PrepareBundle({str(topic.name): topic.log.last_ledger_id for topic in self.topics_in(bundle)})
            try:
                if destination:
                    await self._broker_rpc.to(destination, PREPARE_BUNDLE, prepare)
                if destination and self._goes_in_groups(bundle, destination):
                    await self._hand_off_in_groups(me, current, destination)
                else:
                    await self._hand_off(me, current, destination, outside)
            except TurnoutError as error:
                _TRANSFERS.labels(reason, "failed").inc()
                log.warning("%s was not moved: %s", bundle, error)
                if destination:
                    self._tasks.spawn(self._forget(destination, list(prepare.last_ledger_ids)))
                raise
        _TRANSFERS.labels(reason, "done").inc()
        _UNLOADS.inc()
        self._load_reporter.note_move(bundle, clock.monotonic())
        to = destination.ref.id if destination else "Apache Pulsar" if outside else "no broker"
        log.info("%s has gone to %s (%s)", bundle, to, reason)

    async def _hand_off(
        self, me: BrokerRef, current: StoredOwnership, destination: BrokerInfo | None, outside: OutsideOwner | None
    ) -> None:
        bundle, to, owner = bundle_of(current), destination.ref if destination else None, destination
        gone_outside: list[Topic] = []

        async def seal() -> list[Topic]:
            nonlocal current
            current = await self._ownership.advance(current, BundleOwnership(BundleState.RELEASING, me, to))
            return await self._broker.seal(self._broker.names_in(bundle), AT_ONCE)

        async def commit(sealed: list[Topic]) -> None:
            """The destination makes the deciding write, by which it becomes the owner."""
            if not destination:
                if outside:
                    await outside.take(bundle)
                    gone_outside.extend(topic for topic in sealed if topic.has_clients or topic.replication.positions)
                await self._ownership.advance(current, FREE)
                return
            assigning = await self._ownership.advance(current, BundleOwnership(BundleState.ASSIGNING, me, to))
            adopt = AdoptBundle(str(bundle), me, destination.ref, assigning.version, [it.handover() for it in sealed])
            await self._broker_rpc.to(destination, ADOPT_BUNDLE, adopt)

        async def redirect() -> Redirect | None:
            if outside and gone_outside:
                return await outside.locate(gone_outside[0].name)
            return Redirect.to(owner) if owner else None

        async def recover() -> Redirect | None:
            nonlocal owner
            owner = await self._settle(bundle, me)
            return await redirect()

        try:
            await hand_off(self._broker.incoming, _PAUSE, seal, commit, redirect, recover)
        except TurnoutError as error:
            if not (owner and owner.ref == to):  # Else only the answer was lost.
                raise Conflict(f"the transfer of {bundle} was given up: {error}") from None

    def _goes_in_groups(self, bundle: Bundle, destination: BrokerInfo) -> bool:
        if self._broker.cluster.joining.pulsar:  # Its record of ownership has no way to name two brokers.
            return False
        if self._is_hurried or destination.ref == self._broker.membership.ref or not destination.adopts_in_groups:
            return False
        topics = self.topics_in(bundle)
        return len(in_groups(topics)) > 1 and any(topic.producers or topic.has_clients for topic in topics)

    async def _hand_off_in_groups(self, me: BrokerRef, current: StoredOwnership, destination: BrokerInfo) -> None:
        bundle, to = bundle_of(current), destination.ref
        transfer = AcceptBundle(str(bundle), me, to, current.version + 1)
        try:
            await self._ownership.advance(current, BundleOwnership(BundleState.RELEASING, me, to))
            await self._broker_rpc.to(destination, ACCEPT_BUNDLE, transfer)
        except TurnoutError as error:
            owner = await self._settle(bundle, me)
            if not (owner and owner.ref == to):  # Else only the answer was lost.
                raise Conflict(f"the transfer of {bundle} was given up: {error}") from None
        settle = partial(self._settle, bundle, me, is_sealed=True)
        handoff = GroupHandoff(
            self._broker, self._broker_rpc, _PAUSE, transfer, destination, settle, lambda: self._is_hurried
        )
        owner = await handoff.run()
        if not (owner and owner.ref == to):
            raise Conflict(
                f"the transfer of {bundle} was given up: broker {to.id} or {me.id} has lost its lease on the metadata "
                "store"
            )

    async def _settle(self, bundle: Bundle, me: BrokerRef, *, is_sealed: bool = False) -> BrokerInfo | None:
        """Competes with the destination for the bundle, and returns the winner.

        A live destination that has accepted the bundle has won. It is written as the owner once `is_sealed` says that
        no topic is open here.

        No one else repairs the record of a live owner, so this keeps trying for as long as the lease lasts.
        """
        membership, store, retry = self._broker.membership, self._broker.cluster.store, Retry()
        while membership.ref == me and not store.lease_lost.is_set():
            try:
                current = await self._ownership.read(bundle)
                if current.value.owner != me:
                    return await membership.if_alive(current.value.brokers[-1]) if current.value.brokers else None
                if current.value.is_accepted and (winner := await membership.if_alive(current.value.brokers[-1])):
                    if is_sealed:
                        await self._ownership.advance(current, owned_by(winner.ref))
                    return winner
                if current.value.state is not BundleState.OWNED:
                    await self._ownership.advance(current, owned_by(me))
                return membership.me
            except VersionConflict:
                continue
            except MetadataError as error:
                log.warning("cannot take %s back yet: %s", bundle, error)
                await retry.wait()
        return None

    async def _forget(self, destination: BrokerInfo, topics: list[str]) -> None:
        with suppress(TurnoutError):  # What it has prepared expires anyway.
            await self._broker_rpc.to(destination, FORGET_TRANSFER, topics)

    async def _read_own(self, bundle: Bundle) -> tuple[BrokerRef, StoredOwnership]:
        while True:
            await self._ownership.check_exists(bundle)
            me, current = self._broker.membership.ref, await self._ownership.read(bundle)
            if current.value == owned_by(me):
                return me, current
            if (owner := await self._ownership.await_owner(bundle)) and owner.ref != me:
                raise NotOwner(bundle, owner)

"""Who owns each bundle, and where a free one is placed.

Whoever needs a bundle gives it an owner, or repairs its record, by compare-and-set.
"""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Final

from turnout.cluster import paths
from turnout.cluster.joining import Joining
from turnout.cluster.live_settings import LiveSettings
from turnout.cluster.membership import BrokerInfo, BrokerRef, Membership
from turnout.cluster.ownership.bundles import Boundaries, Bundle
from turnout.cluster.ownership.states import FREE, NEXT, BundleOwnership, BundleState, owned_by, repaired
from turnout.cluster.resources import Resources, decode_document
from turnout.errors import Conflict, NotFound, PreconditionFailed, Unavailable
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import (
    ABSENT,
    Check,
    Delete,
    MetadataStore,
    Operation,
    Put,
    Record,
    VersionConflict,
    Versioned,
    retry_on_conflict,
)
from turnout.model import json_records
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime.tasks import wait_for_event

_POLL_S: Final = 0.25
"""While a bundle is being moved or split, how soon a waiter notices that a broker named in its record has died."""

StoredOwnership = Versioned[BundleOwnership]
"""A bundle's record as it was read."""


def place(bundle: Bundle, brokers: Iterable[BrokerInfo], siblings: Counter[BrokerRef], overload: float) -> BrokerInfo:
    """`siblings` counts the bundles of the same namespace on each broker.

    A drained broker is chosen only if there is no other, since a topic that is served beats one that is not. Loads
    are old by the time they are read, so they only break ties: else a dead broker's bundles would all go to one.
    """

    def rank(broker: BrokerInfo) -> tuple[object, ...]:
        lot = hashlib.sha256(f"{bundle} {broker.ref.id}".encode()).digest()
        return broker.leaving, broker.drained, broker.load > overload, siblings[broker.ref], int(broker.load * 4), lot

    return min(brokers, key=rank)


def bundle_of(current: StoredOwnership) -> Bundle:
    return Bundle.parse(current.path.removeprefix(f"{paths.OWNERS}/"))


def at_version(bundle: Bundle, ownership: BundleOwnership, version: int) -> StoredOwnership:
    return Versioned(ownership, Check(_path(bundle), version))


def _decode(path: str, record: Record) -> StoredOwnership:
    ownership = FREE if record.version == ABSENT else json_records.decode(record.value, BundleOwnership, path)
    return Versioned(ownership, Check(path, record.version))


class OwnershipRegistry:
    """The bundles' ownership records and the namespaces' boundaries: Pulsar's `ServiceUnitStateChannelImpl`.

    Every write is a compare-and-set, so a bundle has at most one owner on record. No broker takes a bundle from a live
    owner unless that has offered it. A free bundle gets an owner only if the namespace's boundaries are unchanged, so
    one that was split never gets one again. A bundle that this broker has accepted is its own only in the topics that
    the source has sealed and handed over.

    While the cluster is joined with Apache Pulsar, a record counts only as long as Pulsar's own record gives the bundle
    to Turnout. A free bundle is then not placed: it goes to the broker that Pulsar's record names.
    """

    def __init__(
        self,
        store: MetadataStore,
        resources: Resources,
        membership: Membership,
        joining: Joining,
        settings: LiveSettings,
    ) -> None:
        self._joining = joining
        self._store = store
        self._resources = resources
        self._membership = membership
        self._settings = settings
        self._ownerships = RecordCache(store, _decode)
        self._splits = RecordCache(store, decode_document)
        self._placing = asyncio.Lock()
        """Each choice then counts the one before it."""
        self.handed_over: dict[Check, set[TopicName]] = {}
        """The topics that have come so far, by the version of the record in which this broker accepts their bundle."""

    async def boundaries(self, namespace: NamespaceName, *, fresh: bool = False) -> Boundaries:
        if fresh:
            self._splits.forget(_splits_path(namespace))
        return (await self._boundaries(namespace))[0]

    async def is_mine(self, topic: TopicName) -> bool:
        """Only this broker gives up what it owns, so a yes from the cache is never stale."""
        bundle = (await self.boundaries(topic.namespace)).bundle_of(topic)
        if (pulsar := self._joining.pulsar) and not await pulsar.is_claimed(bundle):
            return False
        current = await self._ownerships.get(_path(bundle))
        return current.value == owned_by(self._membership.ref) or self._is_handed_over(topic, current)

    async def owner_of(self, topic: TopicName) -> BrokerInfo:
        """Waits, for a limited time, while the topic's bundle is being moved. The owner may be a Pulsar broker."""
        if await self.is_mine(topic):
            return self._membership.me
        try:
            async with asyncio.timeout(self._settings.current.hold_ms / 1000):
                while True:
                    bundle = (await self.boundaries(topic.namespace)).bundle_of(topic)
                    if owner := await self.await_owner(bundle, topic=topic):
                        return owner
        except TimeoutError:
            raise Unavailable(f"the bundle of {topic} is being unloaded, and has no new owner yet") from None

    async def await_owner(
        self, bundle: Bundle, preferred: BrokerInfo | None = None, topic: TopicName | None = None
    ) -> BrokerInfo | None:
        """Waits until the bundle has an owner, seeing to that if no one else is. None if it has been split.

        With `topic`, it does not wait for the rest of an accepted bundle. Other brokers name the destination at once,
        and the destination names itself when it has been handed that topic.
        """

        async def read_and_repair() -> StoredOwnership:
            return await self.repair(await self.read(bundle), preferred)

        with self._store.watching(_path(bundle)) as changed:
            while True:
                claimant = await pulsar.claimant(bundle) if (pulsar := self._joining.pulsar) else None
                if claimant and claimant.is_pulsar:
                    return claimant
                current = await retry_on_conflict(read_and_repair)
                if current.value.state is BundleState.FREE:
                    return claimant if claimant and claimant.ref != self._membership.ref else None
                if not (serving := self._serving(current, topic)):
                    await wait_for_event(changed, _POLL_S)
                elif owner := await self._membership.if_alive(serving):
                    if owner.ref == self._membership.ref and not await self._is_cached(current):
                        continue
                    return owner
                else:
                    preferred = None

    async def repair(self, current: StoredOwnership, preferred: BrokerInfo | None = None) -> StoredOwnership:
        """Gives an owner to a bundle that is free or was left by a dead broker. One that was split stays free."""
        alive = [ref for ref in current.value.brokers if await self._membership.if_alive(ref)]
        ownership = repaired(current.value, alive)
        if ownership != FREE:
            return current if ownership == current.value else await self._write(current, ownership)
        bundle = bundle_of(current)
        if (pulsar := self._joining.pulsar) and not await pulsar.prepare_to_own(bundle):
            return current._replace(value=FREE)
        async with self._placing:
            self._splits.forget(_splits_path(bundle.namespace))
            boundaries, unchanged = await self._boundaries(bundle.namespace)
            if bundle not in boundaries.bundles(bundle.namespace):
                return current._replace(value=FREE)
            brokers = [preferred] if preferred and preferred.takes_bundles else await self._membership.live()
            owner = self._membership.me if pulsar else await self.choose(bundle, brokers)
            return await self._write(current, owned_by(owner.ref), [unchanged])

    async def choose(self, bundle: Bundle, brokers: list[BrokerInfo]) -> BrokerInfo:
        if not brokers:
            raise Unavailable(f"no broker can take {bundle}")
        if len(brokers) == 1:
            return brokers[0]
        others = [each.value for each in await self.ownerships_in(bundle.namespace) if each.path != _path(bundle)]
        siblings = Counter(ownership.brokers[-1] for ownership in others if ownership.brokers)
        return place(bundle, brokers, siblings, self._settings.current.overload_percent / 100)

    async def read(self, bundle: Bundle) -> StoredOwnership:
        return _decode(path := _path(bundle), await self._store.get(path))

    async def advance(self, current: StoredOwnership, to: BundleOwnership) -> StoredOwnership:
        """Raises `VersionConflict` if someone else has changed the record."""
        if to.state not in NEXT[current.value.state]:
            raise Conflict(f"{bundle_of(current)} is {current.value.state}, which {to.state} cannot follow")
        return await self._write(current, to)

    async def divide(self, splitting: StoredOwnership, cuts: Sequence[int]) -> list[Bundle]:
        """Ends a split in one commit. The parts stay with the owner, so no topic is closed."""
        bundle, ownership = bundle_of(splitting), json_records.encode(owned_by(self._membership.ref))
        parts = Boundaries((bundle.low, *cuts, bundle.high)).bundles(bundle.namespace)
        of_parts = [Put(_path(part), ownership) for part in parts]
        path = _splits_path(bundle.namespace)

        async def attempt() -> None:
            self._splits.forget(path)
            boundaries, unchanged = await self._boundaries(bundle.namespace)
            divided = Boundaries.parse([f"{value:#x}" for value in (*boundaries.values, *cuts)])
            value = json_records.merge((await self._store.get(path)).value, {"bundles": divided.to_json()})
            await self._store.put(path, value, unchanged.expect, [Delete(_path(bundle), splitting.version), *of_parts])

        await retry_on_conflict(attempt, path)
        return parts

    async def check_exists(self, bundle: Bundle) -> None:
        if bundle not in (await self.boundaries(bundle.namespace, fresh=True)).bundles(bundle.namespace):
            raise PreconditionFailed(
                f"Invalid upper boundary for bundle {bundle}: {bundle.namespace} has no bundle {bundle.span}. "
                "`namespaces bundles` lists them"
            )

    async def namespaces(self) -> list[NamespaceName]:
        """Those in which some bundle has a record."""
        return [
            NamespaceName(tenant, name)
            for tenant in await self._store.children(paths.OWNERS)
            for name in await self._store.children(f"{paths.OWNERS}/{tenant}")
        ]

    async def ownerships(self, *, fresh: bool = False) -> list[StoredOwnership]:
        return [each for name in await self.namespaces() for each in await self.ownerships_in(name, fresh)]

    async def free_if_orphaned(self, bundle: Bundle) -> None:
        """For a bundle that has gone to Apache Pulsar while its record still names a dead broker."""
        current = await self._ownerships.get(_path(bundle))
        if current.value != FREE and not any([await self._membership.if_alive(it) for it in current.value.brokers]):
            with suppress(VersionConflict):
                await self._write(current, FREE)

    async def has_live_owner(self, topic: TopicName) -> bool:
        """Unlike a lookup, it gives a free bundle no owner."""
        with suppress(NotFound):
            bundle = (await self.boundaries(topic.namespace)).bundle_of(topic)
            owner = (await self._ownerships.get(_path(bundle))).value.owner
            return owner is not None and await self._membership.if_alive(owner) is not None
        return False

    async def owned_by(self, broker: BrokerRef) -> list[Bundle]:
        return [bundle_of(each) for each in await self.ownerships(fresh=True) if each.value.owner == broker]

    async def ownerships_in(self, namespace: NamespaceName, fresh: bool = False) -> list[StoredOwnership]:
        bundles = [Bundle.of(namespace, span) for span in await self._store.children(f"{paths.OWNERS}/{namespace}")]
        if fresh:
            return list(await asyncio.gather(*map(self.read, bundles)))
        return [await self._ownerships.get(_path(bundle)) for bundle in bundles]

    def _serving(self, current: StoredOwnership, topic: TopicName | None) -> BrokerRef | None:
        ownership = current.value
        if ownership.state is BundleState.OWNED:
            return ownership.owner
        if topic and ownership.is_accepted:
            is_awaited_here = ownership.destination == self._membership.ref and not self._is_handed_over(topic, current)
            return None if is_awaited_here else ownership.destination
        return None

    def _is_handed_over(self, topic: TopicName, current: StoredOwnership) -> bool:
        is_coming_here = current.value.is_accepted and current.value.destination == self._membership.ref
        return is_coming_here and topic in self.handed_over.get(current.unchanged, ())

    async def _is_cached(self, current: StoredOwnership) -> bool:
        """Brings the cache up to a record that another broker wrote, whose watch may not have fired yet."""
        if await self._ownerships.get(current.path) == current:
            return True
        self._ownerships.forget(current.path)
        return False

    async def _write(
        self, current: StoredOwnership, ownership: BundleOwnership, also: Sequence[Operation] = ()
    ) -> StoredOwnership:
        version = await self._store.put(current.path, json_records.encode(ownership), current.version, also)
        if self._joining.pulsar and ownership == owned_by(self._membership.ref):
            self._joining.pulsar.review(bundle_of(current))
        return Versioned(ownership, Check(current.path, version))

    async def _boundaries(self, namespace: NamespaceName) -> tuple[Boundaries, Check]:
        created = await self._resources.namespace(namespace)
        split = await self._splits.get(path := _splits_path(namespace))
        bundles = split.value.get("bundles") or created.value.get("bundles") or {}
        return _parsed(tuple(bundles.get("boundaries", ()))), Check(path, split.version)


@lru_cache(maxsize=256)
def _parsed(boundaries: tuple[str, ...]) -> Boundaries:
    return Boundaries.parse(list(boundaries))


def _path(bundle: Bundle) -> str:
    return f"{paths.OWNERS}/{bundle}"


def _splits_path(namespace: NamespaceName) -> str:
    return f"{paths.LOCAL_POLICIES}/{namespace}"

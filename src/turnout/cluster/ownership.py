"""Who owns each bundle.

An ownership record names one life of one broker, and counts only while that life holds its lease. So no one
has to clean up after a dead owner: whoever needs the bundle next takes the record over by CAS. That a former
owner can do no harm does not rest on this record, but on fenced ledgers and on each topic's own CAS.
"""

from enum import StrEnum
from typing import NamedTuple

from turnout.cluster import paths
from turnout.cluster.bundles import Boundaries, Bundle
from turnout.cluster.directory import Directory, decode_document
from turnout.cluster.membership import BrokerInfo, BrokerRef, Membership
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import ABSENT, Check, MetadataStore, Record, VersionConflict
from turnout.model import records
from turnout.protocol.names import NamespaceName, TopicName


class BundleState(StrEnum):
    OWNED = "Owned"


class Claim(records.Versioned, frozen=True):
    state: BundleState
    owner: BrokerRef


class _Stored(NamedTuple):
    claim: Claim | None
    version: int


def _decode(path: str, record: Record) -> _Stored:
    return _Stored(None if record.version == ABSENT else records.decode(record.value, Claim, path), record.version)


class Ownership:
    def __init__(self, store: MetadataStore, directory: Directory, membership: Membership) -> None:
        self._store = store
        self._directory = directory
        self._membership = membership
        self._claims = RecordCache(store, _decode)
        self._splits = RecordCache(store, decode_document)

    async def boundaries(self, namespace: NamespaceName) -> Boundaries:
        return (await self._boundaries(namespace))[0]

    async def owner_of(self, topic: TopicName) -> BrokerInfo:
        """Gives the topic's bundle an owner if it has none."""
        while True:
            boundaries, unchanged = await self._boundaries(topic.namespace)
            path = _path(boundaries.bundle_of(topic))
            me = self._membership.me
            # Only this broker changes what it owns, so that much of the cache is never stale.
            if (claim := (await self._claims.get(path)).claim) and claim.owner == me.ref:
                return me
            claim, version = _decode(path, await self._store.get(path))
            if claim and (owner := await self._membership.if_alive(claim.owner)):
                return owner
            try:
                await self._store.put(path, records.encode(Claim(BundleState.OWNED, me.ref)), version, [unchanged])
            except VersionConflict:
                self._splits.forget(unchanged.path)

    async def owned_by(self, broker: BrokerRef) -> list[Bundle]:
        owned = []
        for tenant in await self._store.children(paths.OWNERS):
            for name in await self._store.children(f"{paths.OWNERS}/{tenant}"):
                for span in await self._store.children(f"{paths.OWNERS}/{tenant}/{name}"):
                    bundle = Bundle.of(NamespaceName(tenant, name), span)
                    if (claim := (await self._claims.get(_path(bundle))).claim) and claim.owner == broker:
                        owned.append(bundle)
        return owned

    async def _boundaries(self, namespace: NamespaceName) -> tuple[Boundaries, Check]:
        created = await self._directory.namespace(namespace)
        split = await self._splits.get(path := f"{paths.LOCAL_POLICIES}/{namespace}")
        bundles = split.json.get("bundles") or created.json.get("bundles") or {}
        return Boundaries.parse(bundles.get("boundaries", [])), Check(path, split.version)


def _path(bundle: Bundle) -> str:
    return f"{paths.OWNERS}/{bundle}"

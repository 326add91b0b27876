"""A cluster's failure domains, in Pulsar's records: named sets of brokers that may fail together."""

import msgspec

from turnout.cluster import paths
from turnout.errors import Conflict, NotFound, PreconditionFailed
from turnout.metadata.store import ABSENT, Check, Delete, MetadataStore, Put, retry_on_conflict
from turnout.model import json_records
from turnout.protocol.names import check_name


class FailureDomain(msgspec.Struct, frozen=True, omit_defaults=True):
    brokers: list[str] | None = None


class FailureDomains:
    """The domains of one cluster. A broker is in at most one: each change is a compare-and-set on their folder."""

    def __init__(self, store: MetadataStore, cluster: str) -> None:
        self._store = store
        self._cluster = cluster
        self._cluster_path = f"{paths.CLUSTERS}/{check_name('cluster', cluster)}"
        self._folder = f"{self._cluster_path}/failureDomain"

    async def all(self) -> dict[str, FailureDomain]:
        found = {name: await self._read(f"{self._folder}/{name}") for name in await self._store.children(self._folder)}
        return {name: domain for name, domain in found.items() if domain is not None}

    async def get(self, name: str) -> FailureDomain:
        await self._cluster_unchanged()
        if (domain := await self._read(self._path(name))) is None:
            raise NotFound(
                f"Domain {name} for cluster {self._cluster} does not exist. "
                "`clusters list-failure-domains` shows those that do"
            )
        return domain

    async def set(self, name: str, domain: FailureDomain) -> None:
        brokers = dict.fromkeys(domain.brokers or ())
        value = json_records.encode(domain if domain.brokers is None else FailureDomain(list(brokers)))

        async def attempt() -> None:
            cluster_unchanged, folder = await self._cluster_unchanged(), await self._store.get(self._folder)
            for other, taken in (await self.all()).items():
                if other != name and (both := [broker for broker in taken.brokers or () if broker in brokers]):
                    raise Conflict(
                        f"[{', '.join(both[:20])}] already exists in {other}. Take it out of that domain first"
                    )
            folder_changed = Put(self._folder, b"", folder.version)
            await self._store.commit(cluster_unchanged, folder_changed, Put(self._path(name), value))

        await retry_on_conflict(attempt)

    async def delete(self, name: str) -> None:
        await self._cluster_unchanged()
        if await self._read(self._path(name)) is None:
            raise NotFound(
                f"Domain-name {name} or cluster {self._cluster} does not exist: the cluster has no such domain"
            )
        await self._store.commit(Delete(self._path(name)))

    def _path(self, name: str) -> str:
        return f"{self._folder}/{check_name('failure domain', name)}"

    async def _read(self, path: str) -> FailureDomain | None:
        found = await self._store.get(path)
        return None if found.version == ABSENT else json_records.decode(found.value or b"{}", FailureDomain, path)

    async def _cluster_unchanged(self) -> Check:
        """Without this check, writing a domain would bring a deleted cluster's record back."""
        if (version := (await self._store.get(self._cluster_path)).version) == ABSENT:
            raise PreconditionFailed(f"Cluster {self._cluster} does not exist. Add it with `clusters create`")
        return Check(self._cluster_path, version)

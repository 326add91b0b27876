"""A cluster's two metadata stores, which may be one and the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from turnout.cluster import paths
from turnout.cluster.backend_interface import Backends
from turnout.cluster.metadata_metrics import MetadataMetrics
from turnout.config.settings import Settings
from turnout.errors import BadSettings, NewerFormat
from turnout.metadata.store import ABSENT, MetadataStore, Operation
from turnout.model import json_records
from turnout.runtime import randomness


class StoreRecord(json_records.TurnoutRecord, frozen=True):
    """Its format covers every record in the store."""

    cluster: str
    broker_secret: str
    """Brokers prove themselves to each other with it. Whoever can read it could rewrite the store anyway."""


@dataclass(frozen=True)
class MetadataStores:
    """The local store, and the configuration store, which several clusters may share. No commit spans two stores."""

    local: MetadataStore
    configuration: MetadataStore
    broker_secret: str

    @classmethod
    async def open(cls, settings: Settings, backends: Backends) -> Self:
        async def connect(url: str, name: str) -> MetadataStore:
            store = await backends.open_metadata(url, settings.lease_ms / 1000)
            store.limit_requests(settings.metadata_request_bytes)
            store.on_call = MetadataMetrics(name).note
            return store

        local = await connect(settings.metadata_url, "metadata-store")
        try:
            new = json_records.encode(StoreRecord(settings.cluster_name, randomness.random_hex(32)))
            found = await local.update(paths.STORE, lambda record: new if record.version == ABSENT else None)
            secret = check_store_record(found.value, settings).broker_secret
            if settings.configuration_url in ("", settings.metadata_url):
                return cls(local, local, secret)
            return cls(local, await connect(settings.configuration_url, "configuration-metadata-store"), secret)
        except BaseException:
            await local.close()
            raise

    @property
    def distinct(self) -> list[MetadataStore]:
        return [self.local] if self.local is self.configuration else [self.local, self.configuration]

    async def commit(
        self, first: tuple[MetadataStore, Sequence[Operation]], then: tuple[MetadataStore, Sequence[Operation]]
    ) -> None:
        """One atomic commit where the stores are one; else two, in order."""
        if first[0] is then[0]:
            await first[0].commit(*first[1], *then[1])
        else:
            await first[0].commit(*first[1])
            if then[1]:
                await then[0].commit(*then[1])

    async def close(self) -> None:
        for store in self.distinct:
            await store.close()


def check_store_record(data: bytes, settings: Settings) -> StoreRecord:
    if (found := json_records.format_of(data, paths.STORE)) > json_records.FORMAT:
        raise NewerFormat("the metadata store", found, json_records.FORMAT)
    record = json_records.decode(data, StoreRecord, paths.STORE)
    if record.cluster != settings.cluster_name:
        raise BadSettings(
            f"the metadata store belongs to cluster {record.cluster!r}, but clusterName is {settings.cluster_name!r}"
        )
    return record

"""Apache Pulsar's registry of live brokers, in which a joined Turnout broker is listed too."""

from typing import Any, Final, NamedTuple

import msgspec

from turnout.cluster.membership import BrokerInfo, BrokerRef
from turnout.config.listeners import AdvertisedListener
from turnout.metadata.store import ABSENT, MetadataStore
from turnout.model import json_records
from turnout.runtime.tasks import for_each

REGISTRY: Final = "/loadbalance/brokers"
"""Under every one of Pulsar's load managers, a live broker has an ephemeral node here."""
MODULAR: Final = "org.apache.pulsar.broker.loadbalance.impl.ModularLoadManagerImpl"
EXTENSIBLE: Final = "org.apache.pulsar.broker.loadbalance.extensions.ExtensibleLoadManagerImpl"


class PulsarBroker(BrokerInfo, frozen=True, kw_only=True):
    """A live broker of Apache Pulsar. It is never stored, and no call between Turnout's brokers is sent to it."""

    version: str
    load_manager: str

    @property
    def is_pulsar(self) -> bool:
        return True


class _Listener(msgspec.Struct, rename="camel"):
    broker_service_url: str | None = None
    broker_service_url_tls: str | None = None


class _Registration(msgspec.Struct, rename="camel"):
    """What Pulsar's `LocalBrokerData` and `BrokerLookupData` have in common. Each has its own name for the version."""

    web_service_url: str | None = None
    web_service_url_tls: str | None = None
    pulsar_service_url: str | None = None
    pulsar_service_url_tls: str | None = None
    advertised_listeners: dict[str, _Listener] | None = None
    load_manager_class_name: str | None = None
    broker_version_string: str | None = None
    broker_version: str | None = None
    turnout: bool = False


class Registry(NamedTuple):
    pulsar: dict[str, PulsarBroker]
    """By id."""
    turnout: set[str]


async def read_registry(store: MetadataStore) -> Registry:
    names, registry = await store.children(REGISTRY), Registry({}, set())
    for name, record in zip(names, await for_each(names, lambda it: store.get(f"{REGISTRY}/{it}")), strict=True):
        found = json_records.decode(record.value or b"{}", _Registration, f"{REGISTRY}/{name}")
        if found.turnout:
            registry.turnout.add(name)
        elif record.version != ABSENT:
            registry.pulsar[name] = _broker(name, found)
    return registry


def registration(me: BrokerInfo, load_manager: str, version: str) -> bytes:
    """Pulsar lists such a broker, and assigns it nothing.

    Pulsar sends every lookup to its newest broker if that has another load manager. So this names Pulsar's own, and
    claims to be the oldest.
    """
    urls = urls_of(me, "pulsarServiceUrl", "webServiceUrl")
    modular = {"loadReportType": "LocalBrokerData", "brokerVersionString": version}
    closed = {"persistentTopicsEnabled": False, "nonPersistentTopicsEnabled": False, "protocols": {}, "properties": {}}
    own = {"loadManagerClassName": load_manager, "startTimestamp": 1, "brokerVersion": version, "turnout": True}
    return json_records.encode(urls | modular | closed | own)


def urls_of(broker: BrokerInfo, service_key: str, web_key: str) -> dict[str, Any]:
    """As Pulsar's records give them. There a broker that has only TLS ports has no plain URL."""
    listeners = {each.name: _Listener(each.url, each.url_tls) for each in broker.listeners}
    return {
        service_key: None if broker.service_url == broker.service_url_tls else broker.service_url,
        f"{service_key}Tls": broker.service_url_tls,
        web_key: None if broker.web_url == broker.web_url_tls else broker.web_url,
        f"{web_key}Tls": broker.web_url_tls,
        "advertisedListeners": listeners,
    }


def _broker(name: str, found: _Registration) -> PulsarBroker:
    listeners = (found.advertised_listeners or {}).items()
    return PulsarBroker(
        BrokerRef(name, "pulsar"),
        found.pulsar_service_url or found.pulsar_service_url_tls or "",
        found.web_service_url or found.web_service_url_tls or "",
        service_url_tls=found.pulsar_service_url_tls,
        web_url_tls=found.web_service_url_tls,
        listeners=tuple(
            AdvertisedListener(key, it.broker_service_url, it.broker_service_url_tls) for key, it in listeners
        ),
        version=found.broker_version_string or found.broker_version or "unknown",
        load_manager=found.load_manager_class_name or "unknown",
    )

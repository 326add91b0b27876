"""The live brokers of the Apache Pulsar cluster that this broker has joined, and the calls that it makes to them."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

import msgspec

from turnout.client.credentials import Credentials
from turnout.client.pool import ConnectionPool
from turnout.cluster.services import ClusterServices
from turnout.errors import MetadataError, Unavailable
from turnout.runtime import randomness
from turnout.runtime.tasks import wait_for_event
from turnout.takeover.pulsar_brokers import REGISTRY, PulsarBroker, read_registry

log = logging.getLogger(__name__)


async def call_admin(
    cluster: ClusterServices, broker: PulsarBroker, method: str, path: str, timeout_s: float = 10, **query: str
) -> Any:
    """With the broker's own credentials, which Pulsar must take for a superuser's. Returns the JSON, if any."""
    url = f"{broker.web(secure=cluster.settings.client_tls)}/admin/v2{path}?{urlencode(query)}"
    answer = await cluster.http.request(method, url, b"", {"Content-Type": "application/json"}, timeout_s)
    return msgspec.json.decode(answer) if answer[:1] in (b"{", b"[") else None


def service_url(broker: PulsarBroker, credentials: Credentials) -> str:
    if not (url := credentials.choose(broker.service_url, broker.service_url_tls)):
        raise Unavailable(
            f"the Apache Pulsar broker {broker.ref.id} has no TLS port, and brokerClientTlsEnabled is set"
        )
    return url


class PulsarCluster:
    """Pulsar's registry of brokers, kept fresh by a watch. A killed broker stays in it until its session expires."""

    def __init__(self, cluster: ClusterServices, pool: ConnectionPool) -> None:
        self._cluster = cluster
        self._pool = pool
        self.brokers: dict[str, PulsarBroker] = {}
        self.turnout_ids: set[str] = set()
        self.former_turnout_ids: set[str] = set()
        """Those that this broker has seen leave, and that no one has registered since."""
        self.listeners: list[Callable[[], None]] = []
        self._refreshing = asyncio.Lock()

    def any(self) -> PulsarBroker | None:
        """Chosen at random, so that a caller who tries again gets past one that has been killed."""
        return randomness.random().choice(list(self.brokers.values())) if self.brokers else None

    def require_any(self) -> PulsarBroker:
        if not (broker := self.any()):
            raise Unavailable("no Apache Pulsar broker is live")
        return broker

    def client_of_any(self) -> tuple[ConnectionPool, str, Credentials]:
        """What a producer, a reader or a lookup needs."""
        return self._pool, service_url(self.require_any(), self._cluster.credentials), self._cluster.credentials

    async def refresh(self) -> None:
        async with self._refreshing:
            brokers, turnout_ids = await read_registry(self._cluster.store)
            if (brokers, turnout_ids) != (self.brokers, self.turnout_ids):
                self.former_turnout_ids = (self.former_turnout_ids | self.turnout_ids) - turnout_ids - brokers.keys()
                self.brokers, self.turnout_ids = brokers, turnout_ids
                for listener in self.listeners:
                    listener()

    async def run(self) -> None:
        with self._cluster.store.watching(REGISTRY) as changed:
            while True:
                try:
                    await self.refresh()
                    await wait_for_event(changed, 30)
                except MetadataError:  # The outage is logged where it is met.
                    await asyncio.sleep(0.5)

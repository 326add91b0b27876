"""One broker, put together from its parts: its start, its work under a lease, and its stop."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from typing import Final, NamedTuple, Self

from turnout import kernels
from turnout.admin import console
from turnout.admin.http.authorization import AuthFilter
from turnout.admin.http.request_handler import AdminApi
from turnout.admin.http.server import AdminServer
from turnout.auth.authenticator import Authenticator
from turnout.broker import periodic
from turnout.broker.broker import Broker
from turnout.broker.topic_overview.service import TopicOverview
from turnout.client.credentials import Credentials
from turnout.cluster.backend_interface import Backends
from turnout.cluster.membership import BrokerInfo, Membership
from turnout.cluster.metadata_stores import MetadataStores
from turnout.cluster.services import ClusterServices
from turnout.config.settings import Settings
from turnout.errors import TurnoutError
from turnout.health.service import HealthService
from turnout.metadata.store import MetadataStore
from turnout.moves.service import MoveServices
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import Tasks
from turnout.server import security_warnings
from turnout.server.sockets import Sockets
from turnout.takeover.service import TakeoverService
from turnout.wire.server import BinaryServer

log = logging.getLogger(__name__)

_CLOSE_TIMEOUT_S: Final = 1.0
"""How long a client has to close its end, once the broker has closed its own."""


class AdvertisedAddresses(NamedTuple):
    """How others reach a broker."""

    host: str
    broker: BrokerInfo
    urls: dict[str, str | None]
    """As in a cluster's record."""


class Node:
    """Owns the parts of one broker, and their background tasks: Pulsar's `PulsarService`.

    When the lease on the metadata store is lost, it gives up every topic and stops the leased tasks before it takes a
    new lease. It then joins the cluster as a new incarnation.
    """

    def __init__(self, cluster: ClusterServices, addresses: AdvertisedAddresses) -> None:
        self.cluster, authenticator = cluster, cluster.authenticator
        self._membership = Membership(cluster.store, addresses.broker)
        self._broker = Broker(cluster, self._membership)
        self._moves = MoveServices(self._broker)
        self._takeover = TakeoverService(self._broker, self._moves)
        self.listener = BinaryServer(self._broker, self._moves, authenticator)
        self._topic_overview = TopicOverview(self._broker, self._moves.broker_rpc)
        self.health = HealthService(self._broker, self._moves, self._takeover, self.listener.connections)
        auth = AuthFilter(cluster, authenticator, addresses.host)
        self.api = AdminApi(self._broker, self._moves, self._takeover, self._topic_overview, self.health, auth)
        self._admin = AdminServer(self.api, cluster.settings)
        self._background = Tasks()
        self._leased_tasks = Tasks()
        """What may run only under the present lease."""

    @classmethod
    async def start(
        cls,
        settings: Settings,
        backends: Backends,
        addresses: AdvertisedAddresses,
        exits: AsyncExitStack,
        *,
        update_urls: bool,
    ) -> Self:
        """Returns when it can serve whatever reaches `listener` and `api`. Closing `exits` stops the broker."""
        authenticator, joining = Authenticator(settings), None
        Credentials.of_broker(settings).checked()
        if on_zookeeper := settings.metadata_url.startswith("zk:"):
            # Imported here, so that a broker on embedded stores starts without kazoo and fastavro.
            from turnout.takeover.start import take_over, watch_for_pulsar

            joining = await take_over(settings, backends, addresses.host)
        for warning in security_warnings.warnings(settings):
            log.warning("%s", warning)
        if not kernels.IS_COMPILED:
            log.warning(
                "this broker runs without its compiled kernels, and needs many times the CPU for each message. "
                "Install Turnout again with a C compiler and Python's headers present, and leave TURNOUT_KERNELS unset"
            )
        cluster = ClusterServices(await MetadataStores.open(settings, backends), settings, backends, authenticator)
        exits.push_async_callback(cluster.close)
        await cluster.live_settings.refresh()
        await cluster.storage.bootstrap(settings)
        await cluster.storage_ownership.establish(settings)
        await cluster.resources.bootstrap(addresses.urls, update_urls=update_urls)
        node = cls(cluster, addresses)
        exits.push_async_callback(node._stop)
        if joining:
            node._takeover.join(joining)
        await node._start()
        if on_zookeeper:
            node._background.spawn(cluster.ledgers.measure_storage())
            node._background.spawn(watch_for_pulsar(cluster))
        return node

    async def listen(self, sockets: Sockets) -> None:
        for server, ports in ((self._admin, sockets.web), (self.listener, sockets.wire)):
            for port in ports:
                await server.start(port)
                if port.tls:
                    log.info("serving TLS at %s", port.url)
        log.info("the console is at %s%s", sockets.web_url, console.PATH)

    async def announce_leaving(self) -> None:
        """From here on it takes no bundle from another broker. A stop does this too, so a failure does no harm."""
        if not self._broker.not_ready_reason:
            with suppress(TurnoutError):
                await self._membership.publish(leaving=True)

    async def _start(self) -> None:
        await self._join()
        self._background.spawn(self.listener.enforce_permissions())
        self._background.spawn(self.listener.keep_alive())
        self._background.spawn(periodic.run_maintenance(self._broker))
        self._background.spawn(periodic.expire_messages(self._broker))
        self._background.spawn(periodic.enforce_policies(self._broker))
        self._background.spawn(self._topic_overview.run())
        for store in self.cluster.stores.distinct:
            self._background.spawn(self._keep_lease(store))

    async def _stop(self) -> None:
        await self._leased_tasks.stop()
        if not self._broker.not_ready_reason:
            await self._moves.transfers.leave()
            if self._takeover.member:
                await self._takeover.member.leave()
        await self._takeover.close()
        await self._background.stop()
        await self._leased_tasks.stop()
        await self._broker.close()
        await self.listener.close(_CLOSE_TIMEOUT_S)
        await self._admin.close()
        await self.health.close()
        await self._moves.close()
        await self._membership.note_clean_stop()

    async def _join(self) -> None:
        await self._membership.join(wait_s=self.cluster.settings.lease_ms / 1000 + 5)
        if self._takeover.member:
            await self._takeover.member.register()
        await self.cluster.live_settings.refresh()  # They may have changed while this broker had no lease.
        self._broker.open()
        self._leased_tasks.spawn(self.cluster.live_settings.follow())
        self._leased_tasks.spawn(periodic.keep_replicated_topics_loaded(self._broker))
        self._leased_tasks.spawn(self._moves.follow())
        self._leased_tasks.spawn(self._membership.lead(self._lead))

    async def _lead(self) -> None:
        handovers = [self._takeover.member.lead()] if self._takeover.member else []
        await asyncio.gather(self.cluster.deletions.run(), self._moves.lead(), *handovers)

    async def _keep_lease(self, store: MetadataStore) -> None:
        holds_topics = store is self.cluster.store
        while True:
            await store.lease_lost.wait()
            log.warning(
                "the lease on the metadata store has expired, as after a long pause or a lost ZooKeeper session. The "
                "broker takes a new one"
            )
            if holds_topics:
                self._broker.abandon_all(
                    "the broker has lost its lease on the metadata store, and its topics are being unloaded"
                )
                await self._leased_tasks.stop()
            retry = Retry(0.05, 5)
            while True:
                try:
                    if store.lease_lost.is_set():
                        if holds_topics:
                            self._membership.begin_incarnation()
                        await store.renew_lease()
                    if holds_topics:
                        await self._join()
                    break
                except TurnoutError as error:
                    log.warning("cannot rejoin the cluster yet: %s", error)
                    await retry.wait()

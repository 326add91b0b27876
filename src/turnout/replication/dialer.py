"""Finds the broker that a replicator must send to, following where the last one pointed."""

from collections.abc import Callable
from typing import Final

from turnout.client.links import BrokerAddress
from turnout.protocol.names import TopicName
from turnout.replication import counterpart
from turnout.replication.outlet import RemoteProducer
from turnout.replication.remotes import RemoteAddresses, RemoteClusters

_TRIES_AFTER_MIGRATION: Final = 5


class RemoteLookup:
    def __init__(self, remotes: RemoteClusters, topic: TopicName, remote: str) -> None:
        self._remotes = remotes
        self._topic = topic
        self._remote = remote
        self._addresses: RemoteAddresses | None = None
        self._route: BrokerAddress | None = None
        self._assigned: BrokerAddress | None = None
        self._migrated_url = ""
        self._tries = 0

    async def is_outdated(self) -> bool:
        """Whether the cluster's record has another broker URL or other credentials than at the last call."""
        before, self._addresses = self._addresses, await self._remotes.addresses(self._remote)
        if changed := bool(before and before._replace(admin_url=self._addresses.admin_url) != self._addresses):
            self._assigned, self._migrated_url = None, ""
        return changed

    async def dial(self, wake: Callable[[], None]) -> RemoteProducer:
        await self.is_outdated()
        route, self._assigned = self._assigned, None
        if not route:
            addresses = await self._remotes.addresses(self._remote)
            self._tries += 1
            # The topic may have left its new cluster too. The old one still knows where it is.
            if self._migrated_url and self._tries % (_TRIES_AFTER_MIGRATION + 1):
                addresses = addresses._replace(service_url=self._migrated_url)
            await counterpart.prepare(self._remotes, self._topic, self._remote, addresses)
            route = await self._remotes.links.look_up(addresses.service_url, addresses.credentials, self._topic)
        self._route = route
        return RemoteProducer(*await self._remotes.links.to(route), wake)

    def follow(self, ended: RemoteProducer) -> None:
        if ended.migrated_url or ended.has_receipts:
            self._migrated_url, self._tries = ended.migrated_url or self._migrated_url, 0
        if ended.assigned_url and self._route:
            self._assigned = self._route._replace(
                url=ended.assigned_url, proxy_url=None if ended.migrated_url else self._route.proxy_url
            )

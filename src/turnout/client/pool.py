"""A broker's outbound connections, one to each address, and lookups over them."""

import asyncio
from collections.abc import Awaitable, Callable
from ssl import SSLContext
from typing import Final, NamedTuple
from urllib.parse import urlsplit

from turnout.client.connection import ClientConnection, Refused
from turnout.client.credentials import Credentials, tls_failure
from turnout.errors import TurnoutError, Unavailable
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.runtime.tasks import Tasks

_CONNECT_S: Final = 10.0
_MAX_REDIRECTS: Final = 20
_PORTS: Final = {"pulsar": 6650, "pulsar+ssl": 6651}


class BrokerAddress(NamedTuple):
    url: str
    credentials: Credentials
    proxy_url: str | None = None


Connect = Callable[[asyncio.Protocol, str, int, SSLContext | None], Awaitable[None]]
"""Connects a protocol to a host and port, or raises `OSError`."""


async def connect_socket(protocol: asyncio.Protocol, host: str, port: int, tls: SSLContext | None) -> None:
    await asyncio.get_running_loop().create_connection(lambda: protocol, host, port, ssl=tls)


class ConnectionPool:
    def __init__(self, connect: Connect, keep_alive_s: float) -> None:
        self._connect = connect
        self._keep_alive_s = keep_alive_s
        self._links: dict[BrokerAddress, ClientConnection] = {}
        self._tasks = Tasks()

    async def to(self, route: BrokerAddress) -> tuple[ClientConnection, wire.Connected]:
        link = self._links.get(route)
        if not link or link.failure:
            host, port = _endpoint(route.proxy_url or route.url)
            behind = "{}:{}".format(*_endpoint(route.url)) if route.proxy_url else None
            self._links = {known: each for known, each in self._links.items() if not each.failure}
            link = self._links[route] = ClientConnection(route.url, behind, self._keep_alive_s, route.credentials)
            self._tasks.spawn(_open(self._connect, link, host, port))
        if not (connected := await asyncio.shield(link.connected)):
            raise Unavailable(link.failure)
        return link, connected

    async def to_any(self, service_url: str, credentials: Credentials) -> tuple[ClientConnection, wire.Connected]:
        """A service URL may list several hosts. One that is connected already comes first."""
        scheme, _, hosts = service_url.rstrip("/").partition("://")
        routes = [BrokerAddress(f"{scheme}://{host.strip()}", credentials) for host in hosts.split(",")]
        *others, last = sorted(routes, key=lambda route: route not in self._links or bool(self._links[route].failure))
        for route in others:
            try:
                return await self.to(route)
            except Unavailable:
                continue
        return await self.to(last)

    async def partitions(
        self, service_url: str, credentials: Credentials, topic: TopicName, *, may_create: bool = False
    ) -> int | None:
        """None if there is no such topic."""
        link, connected = await self.to_any(service_url, credentials)
        if not (may_create or connected.features.metadata_without_creation):
            raise Unavailable(f"{link.url} is too old to say whether a topic exists. It needs Pulsar 3.0.6 or 3.3.1")
        try:
            answer = await link.ask(
                partitions=wire.Partitions(topic=str(topic), may_create_topic=may_create, from_broker=True)
            )
        except Refused as error:
            if error.remote_code == wire.TOPIC_NOT_FOUND:
                return None
            raise
        return int(answer.partitions)

    async def look_up(self, service_url: str, credentials: Credentials, topic: TopicName) -> BrokerAddress:
        (link, _), authoritative = await self.to_any(service_url, credentials), False
        first_url = link.url
        for _attempt in range(_MAX_REDIRECTS):
            lookup = wire.Lookup(topic=str(topic), authoritative=authoritative, listener=credentials.listener or None)
            answer = await link.ask(lookup=lookup)
            if not (url := answer.url_tls if link.is_secure else answer.url):
                raise Unavailable(f"the broker that serves {topic} has no {link.url.partition(':')[0]} port")
            route = BrokerAddress(url, credentials, first_url if answer.through_service_url else None)
            if answer.answer == wire.LookupResponse.CONNECT:
                return route
            (link, _), authoritative = (
                await (self.to(route) if route.proxy_url else self.to_any(route.url, credentials)),
                answer.authoritative,
            )
        raise Unavailable(f"the lookup of {topic} at {first_url} was redirected more than {_MAX_REDIRECTS} times")

    async def close(self) -> None:
        for link in self._links.values():
            link.fail("the broker is shutting down")
        await self._tasks.stop()


async def _open(connect: Connect, link: ClientConnection, host: str, port: int) -> None:
    try:
        async with asyncio.timeout(_CONNECT_S):
            tls = link.credentials.context() if link.is_secure else None
            await connect(link, host, port, tls)
            await asyncio.shield(link.connected)
    except TimeoutError:
        link.fail(f"{host}:{port} gave no answer in {_CONNECT_S:g} s")
    except (OSError, ValueError, TurnoutError) as error:
        link.fail(f"cannot reach {host}:{port}: {tls_failure(error) or getattr(error, 'strerror', None) or error}")


def _endpoint(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        if parts.scheme in _PORTS and parts.hostname:
            return parts.hostname, parts.port or _PORTS[parts.scheme]
    except (ValueError, TypeError):
        pass
    raise Unavailable("a broker's URL is not of the form pulsar://host:port")

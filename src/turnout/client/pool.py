"""A broker's outbound connections, one to each address, and lookups over them."""

import asyncio
from collections.abc import Awaitable, Callable
from ssl import SSLContext
from typing import Final, NamedTuple

from turnout.client.connection import ClientConnection, Refused
from turnout.client.credentials import Credentials, connect_failure
from turnout.errors import TurnoutError, Unavailable
from turnout.net.urls import SERVICE_SCHEMES, HostAddress, first_to_answer_async, parse_url, split_hosts
from turnout.protocol.client_session import MAX_REDIRECTS, TopicLookup
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.runtime.tasks import Tasks

_CONNECT_S: Final = 10.0


class BrokerAddress(NamedTuple):
    """A broker, how to log in there, and the proxy in front of it, if there is one."""

    url: str
    credentials: Credentials
    proxy_url: str | None = None


Connect = Callable[[asyncio.Protocol, str, int, SSLContext | None], Awaitable[None]]
"""Connects a protocol to a host and port, or raises `OSError`."""


async def connect_socket(protocol: asyncio.Protocol, host: str, port: int, tls: SSLContext | None) -> None:
    await asyncio.get_running_loop().create_connection(lambda: protocol, host, port, ssl=tls)


class ConnectionPool:
    """Opens connections on demand and shares them: Pulsar's `ConnectionPool`.

    There is at most one live connection for each `BrokerAddress`. One that has failed is replaced at the next call, and
    nothing is retried here.
    """

    def __init__(self, connect: Connect, keep_alive_s: float) -> None:
        self._connect = connect
        self._keep_alive_s = keep_alive_s
        self._connections: dict[BrokerAddress, ClientConnection] = {}
        self._tasks = Tasks()

    async def to(self, route: BrokerAddress) -> tuple[ClientConnection, wire.Connected]:
        connection = self._connections.get(route)
        if not connection or connection.failure:
            address = _parse(route.proxy_url or route.url)
            behind = _parse(route.url).authority if route.proxy_url else None
            self._connections = {known: each for known, each in self._connections.items() if not each.failure}
            connection = self._connections[route] = ClientConnection(
                route.url, behind, self._keep_alive_s, route.credentials
            )
            self._tasks.spawn(_open(self._connect, connection, address))
        if not (connected := await asyncio.shield(connection.connected)):
            raise Unavailable(connection.failure)
        return connection, connected

    async def to_any(self, service_url: str, credentials: Credentials) -> tuple[ClientConnection, wire.Connected]:
        """A service URL may list several hosts. One that is connected already comes first."""
        routes = [BrokerAddress(url, credentials) for url in split_hosts(service_url)]
        routes.sort(key=lambda route: route not in self._connections or bool(self._connections[route].failure))
        return await first_to_answer_async(routes, self.to)

    async def partitions(
        self, service_url: str, credentials: Credentials, topic: TopicName, *, may_create: bool = False
    ) -> int | None:
        """None if there is no such topic."""
        connection, connected = await self.to_any(service_url, credentials)
        if not (may_create or connected.features.metadata_without_creation):
            raise Unavailable(
                f"{connection.url} is too old to say whether a topic exists. It needs Pulsar 3.0.6 or 3.3.1"
            )
        try:
            answer = await connection.ask(
                partitions=wire.Partitions(topic=str(topic), may_create_topic=may_create, from_broker=True)
            )
        except Refused as error:
            if error.remote_code == wire.TOPIC_NOT_FOUND:
                return None
            raise
        return int(answer.partitions)

    async def look_up(self, service_url: str, credentials: Credentials, topic: TopicName) -> BrokerAddress:
        connection, _ = await self.to_any(service_url, credentials)
        lookup = TopicLookup(str(topic), first_url := connection.url, connection.session.is_tls, credentials.listener)
        for request in lookup.requests():
            if not (step := lookup.follow(await connection.ask(lookup=request))).url:
                raise Unavailable(f"the broker that serves {topic} has no {connection.url.partition(':')[0]} port")
            route = BrokerAddress(step.url, credentials, step.proxy_url)
            if step.is_owner:
                return route
            connection, _ = await (self.to(route) if route.proxy_url else self.to_any(route.url, credentials))
        raise Unavailable(f"the lookup of {topic} at {first_url} was redirected more than {MAX_REDIRECTS} times")

    async def close(self) -> None:
        for connection in self._connections.values():
            connection.fail("the broker is shutting down")
        await self._tasks.stop()


async def _open(connect: Connect, connection: ClientConnection, address: HostAddress) -> None:
    _, host, port = address
    try:
        async with asyncio.timeout(_CONNECT_S):
            tls = connection.credentials.context() if connection.session.is_tls else None
            await connect(connection, host, port, tls)
            await asyncio.shield(connection.connected)
    except TimeoutError:
        connection.fail(f"{host}:{port} gave no answer in {_CONNECT_S:g} s")
    except (OSError, ValueError, TurnoutError) as error:
        connection.fail(f"cannot reach {host}:{port}: {connect_failure(error)}")


def _parse(url: str) -> HostAddress:
    if not (address := parse_url(url, SERVICE_SCHEMES, ignores_user=True)):
        raise Unavailable("a broker's URL is not of the form pulsar://host:port")
    return address

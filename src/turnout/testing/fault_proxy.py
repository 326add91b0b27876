"""A proxy between two clusters, which a test can cut, stall or slow down.

A plain relay would not do, since a lookup names a broker's own address. So this acts as Pulsar's proxy does: it
tells clients to come back through it, and each says in its CONNECT which broker it wants.
"""

import asyncio
import struct
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Final, Protocol, TypeVar

from turnout.errors import TurnoutError
from turnout.net.urls import ADMIN_SCHEMES, SERVICE_SCHEMES, parse_url, split_hosts
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire

T = TypeVar("T")
_HOST: Final = "127.0.0.1"
_SIZE: Final = struct.Struct(">I")
_READ_BYTES: Final = 256 * 1024
_QUEUED_READS: Final = 256
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ClusterUrls(Protocol):
    """A `Cluster`, one broker, a `FaultProxy`, or an Apache Pulsar that a test has started."""

    @property
    def service_url(self) -> str: ...

    @property
    def admin_url(self) -> str: ...


class FaultProxy:
    """Has a `service_url` and an `admin_url` that stand for the destination's.

    It runs an event loop in a thread of its own. `cut`, `stall` and `heal` have taken effect when they return.
    """

    def __init__(self, destination: ClusterUrls) -> None:
        self.delay_s = 0.0
        """Added in each direction."""
        self.bytes_per_s = 0.0
        """For each connection, towards the destination. 0 sets no limit."""
        self.sent_bytes = 0
        """Towards the destination, over all connections."""
        self.stall_at_bytes: int | None = None
        """Once `sent_bytes` has reached this, nothing more passes towards the destination until `heal`."""
        self._destination = destination
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="turnout-fault-proxy", daemon=True)
        self._thread.start()
        self._connections: set[asyncio.Task[None]] = set()
        self._is_cut = False
        self._sends_pass, self._replies_pass = asyncio.Event(), asyncio.Event()
        self._servers = [self._listen(self._serve_binary), self._listen(self._serve_http)]
        ports = [server.sockets[0].getsockname()[1] for server in self._servers]
        self.service_url, self.admin_url = f"pulsar://{_HOST}:{ports[0]}", f"http://{_HOST}:{ports[1]}"
        self.heal()

    @property
    def urls(self) -> dict[str, str]:
        """As in a cluster's record."""
        return {"serviceUrl": self.admin_url, "brokerServiceUrl": self.service_url}

    def cut(self) -> None:
        """Breaks every connection, losing what is on the way, and each new one until `heal`."""
        self._is_cut = True
        self._run(self._close_connections())

    def stall(self, *, only_replies: bool = False) -> None:
        """Passes nothing on until `heal`, and tells no one."""
        self._call(self._replies_pass.clear)
        if not only_replies:
            self._call(self._sends_pass.clear)

    def heal(self) -> None:
        self._is_cut, self.stall_at_bytes = False, None
        self._call(self._sends_pass.set)
        self._call(self._replies_pass.set)

    def close(self) -> None:
        for server in self._servers:
            self._call(server.close)
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _call(self, action: Callable[[], None]) -> None:
        async def act() -> None:
            action()

        self._run(act())

    def _listen(self, serve: Callable[[_Streams], Coroutine[Any, Any, None]]) -> asyncio.Server:
        async def guarded(client: _Streams) -> None:
            with suppress(OSError, EOFError, TurnoutError):
                await serve(client)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if self._is_cut:
                writer.transport.abort()
                return
            self._connections.add(connection := asyncio.create_task(guarded((reader, writer))))
            connection.add_done_callback(self._connections.discard)
            connection.add_done_callback(lambda _: writer.close())

        return self._run(asyncio.start_server(accept, _HOST, 0))

    async def _close_connections(self) -> None:
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _serve_http(self, client: _Streams) -> None:
        await self._relay(client, await _open(self._destination.admin_url), b"", _read_some)

    async def _serve_binary(self, client: _Streams) -> None:
        connect = wire.Command.FromString((await _read_frame(client[0]))[8:]).connect
        broker = await _open(self._destination.service_url, connect.proxy_to_broker_url)
        connect.ClearField("proxy_to_broker_url")
        await self._relay(client, broker, encode(connect=connect), _read_reply)

    async def _relay(
        self,
        client: _Streams,
        broker: _Streams,
        first: bytes,
        read_reply: Callable[[asyncio.StreamReader], Coroutine[Any, Any, bytes]],
    ) -> None:
        broker[1].write(first)
        both_ways = [
            asyncio.create_task(self._pass(lambda: _read_some(client[0]), broker[1], self._sends_pass)),
            asyncio.create_task(self._pass(lambda: read_reply(broker[0]), client[1], self._replies_pass)),
        ]
        try:
            await asyncio.wait(both_ways, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for way in both_ways:
                way.cancel()
            broker[1].close()
            await asyncio.gather(*both_ways, return_exceptions=True)

    async def _pass(
        self, read: Callable[[], Coroutine[Any, Any, bytes]], writer: asyncio.StreamWriter, passing: asyncio.Event
    ) -> None:
        on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_QUEUED_READS)

        async def take() -> None:
            with suppress(OSError, EOFError):
                while data := await read():
                    await on_the_way.put((self._loop.time() + self.delay_s, data))
            await on_the_way.put((0, b""))

        taking = asyncio.create_task(take())
        try:
            while True:
                due, data = await on_the_way.get()
                if due > self._loop.time():
                    await asyncio.sleep(due - self._loop.time())
                await passing.wait()
                if not data:
                    return
                writer.write(data)
                await writer.drain()
                if passing is self._sends_pass:
                    await self._count_sent(len(data))
        finally:
            taking.cancel()
            await asyncio.gather(taking, return_exceptions=True)

    async def _count_sent(self, size_bytes: int) -> None:
        self.sent_bytes += size_bytes
        if self.stall_at_bytes is not None and self.sent_bytes >= self.stall_at_bytes:
            self._sends_pass.clear()
        if self.bytes_per_s:
            await asyncio.sleep(size_bytes / self.bytes_per_s)


async def _open(url: str, wanted: str = "") -> _Streams:
    """Connects to the first of the URL's hosts that listens, or only to the `host:port` that is wanted."""
    for each in split_hosts(url):
        if (address := parse_url(each, SERVICE_SCHEMES | ADMIN_SCHEMES)) and wanted in ("", address.authority):
            with suppress(OSError):
                return await asyncio.open_connection(address.host, address.port)
    raise ConnectionRefusedError


async def _read_some(reader: asyncio.StreamReader) -> bytes:
    return await reader.read(_READ_BYTES)


async def _read_frame(reader: asyncio.StreamReader) -> bytes:
    size = await reader.readexactly(_SIZE.size)
    return size + await reader.readexactly(*_SIZE.unpack(size))


async def _read_reply(reader: asyncio.StreamReader) -> bytes:
    frame = await _read_frame(reader)
    command = wire.Command.FromString(frame[8 : 8 + _SIZE.unpack_from(frame, 4)[0]])
    if not command.HasField("lookup_response"):
        return frame
    command.lookup_response.through_service_url = True
    return encode(lookup_response=command.lookup_response)

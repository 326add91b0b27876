"""One address in front of several brokers, as a Kubernetes service or a DNS name gives their clients."""

import asyncio
import itertools
import threading
from contextlib import suppress

from tests.support.jvm.process import HOST
from turnout.net.urls import parse_url


class LoadBalancer:
    """Passes each connection's bytes to the next of `targets()`, which are URLs, that accepts it."""

    def __init__(self, scheme, targets):
        self._targets = targets
        self._turns = itertools.count()
        self._connections = set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._accept, HOST, 0))
        self.url = f"{scheme}://{HOST}:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        async def stop():
            self._server.close()
            for connection in self._connections:
                connection.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _accept(self, reader, writer):
        self._connections.add(connection := asyncio.create_task(self._relay(reader, writer)))
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _relay(self, reader, writer):
        targets, turn = self._targets(), next(self._turns)
        for index in range(len(targets)):
            url = targets[(turn + index) % len(targets)]
            address = parse_url(url, (url.partition(":")[0],))
            with suppress(OSError):
                from_broker, to_broker = await asyncio.open_connection(address.host, address.port)
                await asyncio.gather(_copy(reader, to_broker), _copy(from_broker, writer))
                return


async def _copy(reader, writer):
    try:
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()

"""A relay in front of a server, which loses or changes what passes through."""

import asyncio
import struct
from contextlib import suppress

from tests.support.jvm.process import HOST


class HangUp(Exception):
    """Raised by a filter to cut the connection."""


class Relay:
    """ZooKeeper and bookies both send frames that start with their size.

    `on_request` and `on_reply` get each frame's body, and return what to pass on, or None for nothing. They may be
    coroutines, to hold a connection's frames back.
    """

    def __init__(self, target_port):
        self._target_port = target_port
        self._connections = set()
        self.mend()

    def mend(self):
        self.on_request = self.on_reply = lambda body: body
        self._is_cut = False

    def cut(self):
        """Drops every connection, and each new one until `mend`."""
        self._is_cut = True
        for connection in self._connections:
            connection.cancel()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, HOST, 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.address = f"{HOST}:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, from_client, to_client):
        if self._is_cut:
            to_client.close()
            return
        connection = asyncio.create_task(self._serve(from_client, to_client))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: to_client.close())

    async def _serve(self, from_client, to_client):
        with suppress(OSError):
            from_server, to_server = await asyncio.open_connection(HOST, self._target_port)
            try:
                async with asyncio.TaskGroup() as both_ways:
                    both_ways.create_task(self._pass(from_client, to_server, "on_request"))
                    both_ways.create_task(self._pass(from_server, to_client, "on_reply"))
            except* (HangUp, OSError, asyncio.IncompleteReadError):
                pass
            finally:
                to_server.close()

    async def _pass(self, reader, writer, filter_name):
        while True:
            body = await reader.readexactly(*struct.unpack(">i", await reader.readexactly(4)))
            body = getattr(self, filter_name)(body)
            if (body := await body if asyncio.iscoroutine(body) else body) is not None:
                if writer.is_closing():
                    raise HangUp
                writer.write(struct.pack(">i", len(body)) + body)
                await writer.drain()

"""Sends large entries to HTTP callers, within one bound on memory for all of them together."""

import asyncio
import mmap
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Final, NamedTuple

from aiohttp import web

from turnout.admin.http.routing import SAFE_HEADERS
from turnout.errors import PreconditionFailed, TurnoutError, Unavailable
from turnout.protocol import compression
from turnout.protocol.positions import Position
from turnout.runtime import threads

SLICE_BYTES: Final = 256 * 1024
_SENDING_BYTES: Final = compression.MAX_PLAIN_BYTES + 32 * 2**20
"""Room for the largest entry, and beside it for those of the usual size."""
_WAITING_BYTES: Final = 64 * 2**20
_WAIT_S: Final = 45
"""Less than the minute after which Pulsar's admin clients give up."""
_STALL_S: Final = 20


class LargeEntry(NamedTuple):
    """An answer whose body is unpacked only when there is room for it."""

    position: Position
    headers: Mapping[str, str]
    payload: bytes
    codec: int
    size_bytes: int
    """Of the unpacked payload. It is more than 0."""


class LargeEntrySender:
    """Unpacks each entry into memory of its own, and sends it in slices as fast as the caller reads.

    An entry counts against `_SENDING_BYTES` until its last slice has left, and before that against `_WAITING_BYTES`.
    A caller that stops reading is disconnected, so that it cannot keep its room.
    """

    def __init__(self, idle_s: float) -> None:
        self._idle_s = idle_s
        self._sending_bytes = self._waiting_bytes = 0
        self._room_freed = asyncio.Event()

    async def send(self, request: web.BaseRequest, entry: LargeEntry) -> web.StreamResponse:
        try:
            async with self._room_for(entry):
                if entry.codec == compression.NONE:
                    return await self._write(request, entry, entry.payload)
                # Unlike a bytearray, a map is neither cleared nor freed while the event loop waits.
                plain = mmap.mmap(-1, entry.size_bytes, mmap.MAP_PRIVATE)
                try:
                    await _unpack(entry, plain)
                    return await self._write(request, entry, plain)
                finally:
                    if not _is_cancelled():  # Otherwise a thread may still be writing to it.
                        await threads.run_blocking(plain.close)
        except TurnoutError as error:
            return web.json_response({"reason": str(error)}, status=error.status, headers=SAFE_HEADERS)

    @asynccontextmanager
    async def _room_for(self, entry: LargeEntry) -> AsyncIterator[None]:
        needed_bytes = min(entry.size_bytes + (len(entry.payload) if entry.codec else 0), _SENDING_BYTES)
        busy = f"cannot show entry {entry.position} now: too many large entries are being sent at once. Try again"
        self._waiting_bytes += len(entry.payload)
        try:
            async with asyncio.timeout(_WAIT_S):
                while self._sending_bytes + needed_bytes > _SENDING_BYTES:
                    if self._waiting_bytes > _WAITING_BYTES:
                        raise Unavailable(busy)
                    await self._room_freed.wait()
        except TimeoutError:
            raise Unavailable(busy) from None
        finally:
            self._waiting_bytes -= len(entry.payload)
        self._sending_bytes += needed_bytes
        try:
            yield
        finally:
            self._sending_bytes -= needed_bytes
            self._room_freed.set()
            self._room_freed.clear()

    async def _write(self, request: web.BaseRequest, entry: LargeEntry, body: bytes | mmap.mmap) -> web.StreamResponse:
        headers = {"Content-Type": "application/octet-stream", **SAFE_HEADERS, **entry.headers}
        response = web.StreamResponse(headers=headers)
        response.content_length = len(body)
        try:
            await response.prepare(request)
            for start in range(0, len(body), SLICE_BYTES):
                async with asyncio.timeout(min(self._idle_s, _STALL_S)):
                    await response.write(body[start : start + SLICE_BYTES])
                await asyncio.sleep(0)  # A write to a fast reader never waits.
            await response.write_eof()
        except (TimeoutError, ConnectionError):
            if request.transport:
                request.transport.abort()
        return response


async def _unpack(entry: LargeEntry, plain: mmap.mmap) -> None:
    try:
        await threads.run_blocking(compression.decompress_into, entry.codec, entry.payload, plain)
    except ValueError as error:
        raise PreconditionFailed(f"cannot show entry {entry.position}: {error}") from None


def _is_cancelled() -> bool:
    return bool((task := asyncio.current_task()) and task.cancelling())

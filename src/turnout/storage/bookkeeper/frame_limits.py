"""Finds out how large a request each bookie takes.

A bookie does not publish its `nettyMaxFrameSizeBytes`, and hangs up on a larger frame, which fails every ledger on that
connection. So the limit is measured on a connection of its own, with reads that are padded to the size in question.
"""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final

from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.runtime.tasks import Tasks
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.bookie_watcher import BookieWatcher
from turnout.storage.bookkeeper.channel import BookieChannel, BookieFailure
from turnout.storage.bookkeeper.digests import BookieEntry, EntryCodec
from turnout.storage.bookkeeper.handshake import BookieConnector

_NO_SUCH_LEDGER: Final = 2**63 - 1
_CODEC: Final = EntryCodec(_NO_SUCH_LEDGER, pb.DUMMY, b"")
_STEP_BYTES: Final = 2**10
_REFUSAL_TTL_S: Final = 600.0
_BOOKIES_AT_ONCE: Final = 4


class _Unreachable(Exception):
    """The bookie is out of reach, which says nothing about its limit."""


@dataclass
class _Bounds:
    taken: int = 0
    """The largest frame that the bookie is known to take."""
    refused: int | None = None
    """The smallest that it is known to hang up on."""
    refused_at: float = 0.0
    measuring: asyncio.Lock = field(default_factory=asyncio.Lock)


class FrameLimits:
    """What is known of each bookie's limit. A bookie that has not been measured counts as having the default.

    For each bookie it keeps the largest size that was taken and the smallest that was refused, and probes only between
    the two, one size at a time. The Java client has no counterpart, since it is configured with the limit.
    """

    def __init__(self, bookie_watcher: BookieWatcher, connector: BookieConnector, timeout_s: float) -> None:
        self._connector = connector
        self._bookie_watcher = bookie_watcher
        self._timeout_s = timeout_s
        self._bounds: dict[str, _Bounds] = {}
        self._concurrency = asyncio.Semaphore(_BOOKIES_AT_ONCE)
        self._tasks = Tasks()
        self._searches: dict[str, asyncio.Task[None]] = {}

    def of(self, bookie: str) -> int:
        """The largest frame that may be sent without asking."""
        bounds = self._of(bookie)
        is_below_default = bounds.refused is not None and bounds.refused <= protocol.USUAL_FRAME_LIMIT_BYTES
        return bounds.taken if is_below_default else max(bounds.taken, protocol.USUAL_FRAME_LIMIT_BYTES)

    def measured(self, bookie: str) -> int | None:
        bounds = self._of(bookie)
        return bounds.taken if bounds.taken and bookie not in self._searches else None

    def forget(self, bookie: str) -> None:
        """For a bookie that may have been restarted with another limit."""
        self._bounds.pop(bookie, None)

    async def refuses(self, bookie: str, frame_bytes: int) -> bool:
        """False also for a bookie that is out of reach, which the write itself then deals with."""
        try:
            return frame_bytes > self.of(bookie) and not await self._takes(bookie, frame_bytes)
        except _Unreachable:
            return False

    def measure(self, bookies: Iterable[str], up_to_bytes: int) -> list[asyncio.Task[None]]:
        """Starts a search for each limit that is unknown or out of date. Returns those under way."""
        for bookie in bookies:
            bounds = self._of(bookie)
            if bounds.refused and time.monotonic() - bounds.refused_at > _REFUSAL_TTL_S:
                self.forget(bookie)
            elif bounds.taken >= up_to_bytes or (bounds.refused and bounds.refused - bounds.taken <= _STEP_BYTES):
                continue
            if bookie not in self._searches:
                self._searches[bookie] = self._tasks.spawn(self._search(bookie, up_to_bytes))
        return list(self._searches.values())

    async def close(self) -> None:
        await self._tasks.stop()

    def _of(self, bookie: str) -> _Bounds:
        return self._bounds.get(bookie) or self._bounds.setdefault(bookie, _Bounds())

    async def _search(self, bookie: str, up_to_bytes: int) -> None:
        """Bisects in whole KiB, as limits are set."""
        try:
            async with self._concurrency:
                low, high = 0, -(-up_to_bytes // _STEP_BYTES)
                if not await self._takes(bookie, up_to_bytes):
                    while high - low > 1:
                        middle = (low + high) // 2
                        low, high = (middle, high) if await self._takes(bookie, middle * _STEP_BYTES) else (low, middle)
        except _Unreachable:
            self.forget(bookie)  # Half a search would pass for a low limit.
        finally:
            del self._searches[bookie]

    async def _takes(self, bookie: str, frame_bytes: int) -> bool:
        async with (bounds := self._of(bookie)).measuring:
            if frame_bytes <= bounds.taken:
                return True
            if bounds.refused and frame_bytes >= bounds.refused:
                return False
            # Twice, since a connection may break for other reasons.
            if await self._probe(bookie, frame_bytes) or await self._probe(bookie, frame_bytes):
                bounds.taken = frame_bytes
                return True
            bounds.refused, bounds.refused_at = frame_bytes, time.monotonic()
            return False

    async def _probe(self, bookie: str, frame_bytes: int) -> bool:
        """Returns False if the bookie answers a small read, and hangs up on one of this size."""
        ends: list[BookieFailure] = []
        channel = BookieChannel(bookie, self._timeout_s, lambda _, failure, __: ends.append(failure))

        async def is_answered(size_bytes: int) -> bool:
            replies: asyncio.Queue[BookieEntry | BookieFailure] = asyncio.Queue()
            if not ends:
                channel.read(_NO_SUCH_LEDGER, 0, _CODEC, replies.put_nowait, padded_to_bytes=size_bytes)
                await replies.get()
            return not ends

        try:
            await channel.connect(self._connector, self._bookie_watcher.locate)
            if not await is_answered(0):
                raise _Unreachable
            if not await is_answered(frame_bytes) and not ends[0].hung_up:
                raise _Unreachable
            return not ends
        finally:
            channel.end("is not needed any more")

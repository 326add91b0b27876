"""The connections to a cluster's bookies, opened on first use."""

import logging
from enum import Enum, auto
from typing import Final

from turnout.runtime.tasks import Tasks
from turnout.storage.bookkeeper.bookie_watcher import BookieWatcher, ExpiringSet
from turnout.storage.bookkeeper.channel import BookieChannel, BookieFailure
from turnout.storage.bookkeeper.frame_limits import FrameLimits
from turnout.storage.bookkeeper.handshake import BookieConnector

log = logging.getLogger(__name__)

_UPGRADE_CHECK_S: Final = 300.0


class ChannelKind(Enum):
    """Each has a connection of its own, so that no receipt waits behind a backlog being read or copied."""

    WRITE = auto()
    READ = auto()
    BATCH = auto()
    """A bookie older than 4.17 hangs up on these, which must not take other requests down."""
    RECOVERY = auto()
    """The reply to a read that fences looks like that to one that does not."""
    COPY = auto()


class ChannelPool:
    """At most one channel for each bookie and kind of work: BookKeeper's `BookieClient`.

    A channel leaves the pool when it ends, and its bookie is quarantined if requests were waiting. The exception is a
    bookie that closes the connection at its first batch read, which is only noted in `without_batches`.
    """

    def __init__(self, bookie_watcher: BookieWatcher, connector: BookieConnector, timeout_s: float) -> None:
        self.connector = connector
        self._bookie_watcher = bookie_watcher
        self._timeout_s = timeout_s
        self._open: dict[tuple[str, ChannelKind], BookieChannel] = {}
        self._connecting = Tasks()
        self._closed = False
        self.without_batches = ExpiringSet(_UPGRADE_CHECK_S)
        self.frame_limits = FrameLimits(bookie_watcher, connector, timeout_s)

    def to(self, bookie: str, kind: ChannelKind) -> BookieChannel:
        """Use it at once: a channel that is kept may have ended."""
        if channel := self._open.get((bookie, kind)):
            return channel
        channel = BookieChannel(bookie, self._timeout_s, lambda *how: self._ended(kind, *how))
        self._open[bookie, kind] = channel
        self._connecting.spawn(self._connect(channel))
        return channel

    async def close(self) -> None:
        self._closed = True
        self._connecting.cancel()
        while self._open:
            next(iter(self._open.values())).end("is out of reach, since this client is closed")
        await self._connecting.join()
        await self.frame_limits.close()

    async def _connect(self, channel: BookieChannel) -> None:
        if self._closed:
            channel.end("is out of reach, since this client is closed")
        else:
            await channel.connect(self.connector, self._bookie_watcher.locate)

    def _ended(self, kind: ChannelKind, channel: BookieChannel, failure: BookieFailure, was_in_use: bool) -> None:
        del self._open[channel.bookie, kind]
        if failure.hung_up and kind is not ChannelKind.BATCH:
            self.frame_limits.forget(channel.bookie)
        if self._closed or not was_in_use:
            return
        if kind is ChannelKind.BATCH and failure.hung_up and not channel.has_read_a_batch:
            self.without_batches.add(channel.bookie)
            return
        if channel.bookie not in self._bookie_watcher.quarantined.current():
            log.warning("%s", failure)
        self._bookie_watcher.quarantined.add(channel.bookie)

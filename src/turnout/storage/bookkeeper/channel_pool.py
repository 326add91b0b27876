"""The connections to a cluster's bookies, opened on first use."""

import logging
from enum import Enum, auto
from typing import Final

from turnout.runtime.tasks import Tasks
from turnout.storage.bookkeeper.bookie_watcher import BookieWatcher, ExpiringSet
from turnout.storage.bookkeeper.channel import BookieChannel, BookieFailure
from turnout.storage.bookkeeper.frame_limits import FrameLimits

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
    def __init__(self, roster: BookieWatcher, timeout_s: float) -> None:
        self._roster = roster
        self._timeout_s = timeout_s
        self._open: dict[tuple[str, ChannelKind], BookieChannel] = {}
        self._connecting = Tasks()
        self._closed = False
        self.without_batches = ExpiringSet(_UPGRADE_CHECK_S)
        self.frame_limits = FrameLimits(roster, timeout_s)

    def to(self, bookie: str, lane: ChannelKind) -> BookieChannel:
        """Use it at once: a link that is kept may have ended."""
        if link := self._open.get((bookie, lane)):
            return link
        link = BookieChannel(bookie, self._timeout_s, lambda *how: self._ended(lane, *how))
        self._open[bookie, lane] = link
        self._connecting.spawn(self._connect(link))
        return link

    async def close(self) -> None:
        self._closed = True
        self._connecting.cancel()
        while self._open:
            next(iter(self._open.values())).end("is out of reach, since this client is closed")
        await self._connecting.join()
        await self.frame_limits.close()

    async def _connect(self, link: BookieChannel) -> None:
        if self._closed:
            link.end("is out of reach, since this client is closed")
        else:
            await link.connect(self._roster.locate)

    def _ended(self, lane: ChannelKind, link: BookieChannel, failure: BookieFailure, was_in_use: bool) -> None:
        del self._open[link.bookie, lane]
        if failure.hung_up and lane is not ChannelKind.BATCH:
            self.frame_limits.forget(link.bookie)
        if self._closed or not was_in_use:
            return
        if lane is ChannelKind.BATCH and failure.hung_up and not link.has_read_a_batch:
            self.without_batches.add(link.bookie)
            return
        if link.bookie not in self._roster.suspects.current():
            log.warning("%s", failure)
        self._roster.suspects.add(link.bookie)

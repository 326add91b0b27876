"""Lasting watches, made of ZooKeeper's, which fire once and end with the connection.

A change can fall into the gap before a watch is set, or set again. So events only say where to look. What decides
is the number of the transaction that last changed a node, against the last one that a watcher has been told of.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from turnout.errors import MetadataError
from turnout.metadata.zookeeper.address import parent_of
from turnout.metadata.zookeeper.async_session import ZooKeeperSession
from turnout.runtime.tasks import Tasks, for_each


@dataclass(eq=False, slots=True)
class _Watcher:
    changed: Callable[[], None]
    told_zxid: int


class Watches:
    """A session's watchers by path. Any number on one path share the watch that is set in ZooKeeper.

    A path whose watch has fired, or has ended with the connection, is in `_unset` until one background task sets it
    again. That task then calls each watcher that has not been told of the node's last change.
    """

    def __init__(self, session: ZooKeeperSession) -> None:
        self._session = session
        self._watchers: dict[str, list[_Watcher]] = {}
        self._unset: set[str] = set()
        self._tasks = Tasks()
        self._setting = False
        self._closed = False
        session.on_event = lambda path: self._set_soon([path])
        session.on_connected = lambda: self._set_soon(self._watchers)

    def add(self, path: str, changed: Callable[[], None]) -> Callable[[], None]:
        watcher = _Watcher(changed, self._session.last_zxid)
        is_first = path not in self._watchers
        self._watchers.setdefault(path, []).append(watcher)
        if is_first:
            self._set_soon([path])

        def cancel() -> None:
            self._watchers[path].remove(watcher)
            if not self._watchers[path]:
                del self._watchers[path]

        return cancel

    def announce(self, path: str, zxid: int | None = None) -> None:
        """Tells those who have not heard of the transaction. With none, tells everyone."""
        for watcher in list(self._watchers.get(path, ())):
            if (zxid is None or watcher.told_zxid < zxid) and watcher in self._watchers.get(path, ()):
                watcher.told_zxid = zxid or self._session.last_zxid
                watcher.changed()

    async def close(self) -> None:
        self._closed = True
        await self._tasks.stop()

    def _set_soon(self, paths: Iterable[str]) -> None:
        self._unset.update(paths)
        if self._unset and not self._setting and not self._closed:
            self._setting = True
            self._tasks.spawn(self._set_all())

    async def _set_all(self) -> None:
        try:
            while self._unset:
                paths, self._unset = self._unset, set()
                await for_each(paths, self._set)
                if not paths.isdisjoint(self._unset) and not self._session.connected:
                    return
        finally:
            self._setting = False

    async def _set(self, path: str) -> None:
        if path not in self._watchers:
            return
        try:
            if stat := await self._session.watch(path):
                zxid = max(stat.mzxid, stat.pzxid)
            else:
                # A node that is gone left its last trace on the nearest ancestor.
                ancestor = path
                while not stat:
                    stat = await self._session.stat(ancestor := parent_of(ancestor))
                zxid = stat.pzxid
        except MetadataError:
            self._unset.add(path)
            if self._session.connected:
                await asyncio.sleep(1)
        else:
            self.announce(path, zxid)

"""A metadata store in one process's memory, for the simulator. It keeps the same contract as the real ones."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from turnout.errors import MetadataError
from turnout.metadata.store import (
    ABSENT,
    NOTHING,
    Delete,
    LeaseLost,
    MetadataStore,
    NotEmpty,
    Operation,
    Put,
    Record,
    VersionConflict,
)

T = TypeVar("T")


class MemoryTree:
    """The records that all sessions share, and which outlive them. It plays the part of ZooKeeper's servers.

    A commit that fails is undone, and no session is told of it.
    """

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.sessions: list[MemoryMetadataStore] = []
        self._children: dict[str, set[str]] = {}
        self._lease_holders: dict[str, MemoryMetadataStore] = {}

    def get(self, path: str) -> Record:
        return self.records.get(path, NOTHING)

    def children(self, path: str) -> list[str]:
        return sorted(self._children.get(path.rstrip("/"), ()))

    def commit(self, operations: Sequence[Operation], by: "MemoryMetadataStore") -> list[int]:
        undo: list[tuple[str, Record]] = []
        versions, leased = [], []
        try:
            for each in operations:
                version = self.get(each.path).version
                if each.expect not in (None, version):
                    raise VersionConflict(each.path)
                if isinstance(each, Put):
                    self._set(each.path, Record(each.value, version + 1), undo)
                    leased += [each.path] if each.leased and version == ABSENT else []
                elif isinstance(each, Delete) and version != ABSENT:
                    if self._children.get(each.path):
                        raise NotEmpty(each.path)
                    self._set(each.path, NOTHING, undo)
                versions.append(self.get(each.path).version)
        except MetadataError:
            for path, record in reversed(undo):
                self._set(path, record, [])
            raise
        self._lease_holders |= dict.fromkeys(leased, by)
        changed: dict[str, None] = {}
        for path, before in undo:
            changed[path] = None
            if path not in self.records:
                self._lease_holders.pop(path, None)
            if before.version == ABSENT or path not in self.records:
                changed[path.rpartition("/")[0] or "/"] = None
        for session in self.sessions:
            session.notify(list(changed), is_own=session is by)
        return versions

    def end_lease(self, session: "MemoryMetadataStore") -> None:
        self.commit([Delete(path) for path, holder in self._lease_holders.items() if holder is session], session)

    def _set(self, path: str, record: Record, undo: list[tuple[str, Record]]) -> None:
        parent, _, name = path.rpartition("/")
        if parent and parent not in self.records and record.version != ABSENT:
            self._set(parent, Record(b"", 0), undo)
        undo.append((path, self.get(path)))
        if record.version == ABSENT:
            del self.records[path]
            self._children[parent].remove(name)
        else:
            self.records[path] = record
            self._children.setdefault(parent, set()).add(name)


class MemoryMetadataStore(MetadataStore):
    """One session with a `MemoryTree`, like Pulsar's `LocalMemoryMetadataStore`.

    Its lease has no timer, and ends only with `expire` or `close`. The simulator overrides `request` and `tell`, to put
    a network between it and the tree.
    """

    def __init__(self, tree: MemoryTree) -> None:
        self.tree = tree
        self.lease_lost = asyncio.Event()
        self._has_lease = True
        self._is_closed = False
        self._watches: dict[str, dict[object, Callable[[], None]]] = {}
        tree.sessions.append(self)

    async def request(self, work: Callable[[], T], operations: Sequence[Operation] = ()) -> T:
        """Runs work at the tree. `operations` are those that it commits."""
        await asyncio.sleep(0)
        return work()

    def tell(self, notification: Callable[[], None], *, is_own: bool) -> None:
        """Passes on a notification from the tree. That of the session's own commit must come before it returns."""
        notification()

    async def get(self, path: str) -> Record:
        self._check_open()
        return await self.request(lambda: self.tree.get(path))

    async def children(self, path: str) -> list[str]:
        self._check_open()
        return await self.request(lambda: self.tree.children(path))

    async def commit(self, *operations: Operation) -> list[int]:
        def commit() -> list[int]:
            if not self._has_lease:
                raise LeaseLost
            return self.tree.commit(operations, self)

        self._check_open()
        return await self.request(commit, operations)

    def watch(self, path: str, changed: Callable[[], None]) -> Callable[[], None]:
        def cancel() -> None:
            self._watches[path].pop(key, None)

        self._watches.setdefault(path, {})[key := object()] = changed
        return cancel

    def notify(self, paths: list[str], *, is_own: bool) -> None:
        def call_watches() -> None:
            for watches in watched:
                for key in list(watches):
                    if changed := watches.get(key):
                        changed()

        if watched := [watches for path in paths if (watches := self._watches.get(path))]:
            self.tell(call_watches, is_own=is_own)

    def expire(self) -> None:
        """Ends the lease from outside, as the servers do for a client that has been silent."""
        if self._has_lease:
            self._has_lease = False
            self.tell(self.lease_lost.set, is_own=True)
            self.tree.end_lease(self)

    async def renew_lease(self) -> None:
        await self.request(lambda: None)
        self._has_lease = True
        self.lease_lost.clear()

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed, self._has_lease = True, False
            self.tree.sessions.remove(self)
            self.tree.end_lease(self)

    def _check_open(self) -> None:
        if self._is_closed:
            raise MetadataError("this session of the metadata store has been closed")

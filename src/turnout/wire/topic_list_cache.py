"""The topics of a namespace, as pattern consumers ask for them. All connections share one listing of each namespace.

A change costs one read of the namespace's names, however many watch it. Only the names that changed are parsed, and
matched once for each distinct pattern.
"""

import asyncio
import logging
import re
from bisect import bisect_left, insort
from collections.abc import AsyncIterator, Callable, Iterator, Set
from contextlib import asynccontextmanager, contextmanager
from typing import Final

from turnout.cluster import paths
from turnout.errors import NotAllowed, TurnoutError
from turnout.metadata.store import MetadataStore
from turnout.protocol.entries import crc32c
from turnout.protocol.names import NamespaceName, TopicName, decode_segment
from turnout.runtime.tasks import Tasks, time_sliced, wait_for_event

log = logging.getLogger(__name__)

_MAX_PATTERN_CHARS: Final = 1000
_PATTERN_BYTES: Final = 2**18
_GATHER_S: Final = 0.05
_POLL_S: Final = 60.0
_FEW_CHANGES: Final = 500
"""Up to this many names are put in their places one by one. More are sorted in."""


def _java_order(name: str) -> bytes:
    return name.encode("utf-16-be")


def list_hash(in_java_order: list[str]) -> str:
    """As Java's client computes it, to tell whether its list is ours."""
    return crc32c(",".join(in_java_order).encode()).to_bytes(4, "little").hex()


def _matcher(pattern: str) -> Callable[[str], object]:
    import re2  # On first use, to keep it out of start-up. Its matching takes linear time, whatever a client sends.

    options = re2.Options()
    options.log_errors, options.max_mem = False, _PATTERN_BYTES
    try:
        if len(pattern) <= _MAX_PATTERN_CHARS:
            fullmatch: Callable[[str], object]
            fullmatch = re2.compile(re.sub(r"(non-)?persistent://", "", pattern, count=1), options).fullmatch
            return fullmatch
    except re2.error:
        pass
    raise NotAllowed(f"a watcher's pattern must be in RE2's syntax, with at most {_MAX_PATTERN_CHARS} characters")


class PatternMatches:
    """The topics of a listing that match one pattern. A partition matches if its topic does."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.names: list[str] = []
        """In the order in which Java sorts them."""
        self.hash = list_hash(self.names)
        self.listeners: dict[Callable[[Set[str], Set[str]], None], None] = {}
        """Each is told the names that were added and removed."""
        self._fullmatch = _matcher(pattern)

    async def apply(self, added: list[TopicName], removed: list[TopicName]) -> None:
        new, gone = await self._filter(added), await self._filter(removed)
        if len(new) + len(gone) > _FEW_CHANGES:
            self.names = sorted({*self.names, *new} - gone, key=_java_order)
        else:
            for name in gone:
                del self.names[bisect_left(self.names, _java_order(name), key=_java_order)]
            for name in new:
                insort(self.names, name, key=_java_order)
        if new or gone:
            self.hash = list_hash(self.names)
            for listener in self.listeners:
                listener(new, gone)

    async def _filter(self, topics: list[TopicName]) -> set[str]:
        return {
            str(topic)
            async for topic in time_sliced(topics)
            if self._fullmatch(f"{topic.namespace}/{topic.base.local}")
        }


class _Listing:
    """The persistent or the non-persistent topics of one namespace. Under the lock, every pattern is up to date."""

    def __init__(self, store: MetadataStore, namespace: NamespaceName, persistent: bool) -> None:
        self.lock = asyncio.Lock()
        self.topics: dict[str, TopicName] = {}
        """By their names in the metadata store. Apache Pulsar's own are left out."""
        self.full_names: dict[str, str] = {}
        self.patterns: dict[str, PatternMatches] = {}
        self.requests = 0
        self.watching: asyncio.Task[None] | None = None
        self._store = store
        self._namespace = namespace
        self._persistent = persistent
        self._path = paths.logs_of(namespace, persistent)
        self._children: set[str] = set()
        self._reads = 0
        """Those that have ended. The next to end may have begun before a caller came, and the one after cannot."""

    @asynccontextmanager
    async def fresh(self) -> AsyncIterator[None]:
        """Holds the lock, after a read that began after this call. Callers that wait together share that read."""
        reads = self._reads
        async with self.lock:
            if self._reads <= reads + 1:
                await self._read()
            yield

    async def watch(self) -> None:
        with self._store.watching(self._path) as changed:
            while True:
                await asyncio.sleep(_GATHER_S)  # A partitioned topic comes as many changes.
                try:
                    async with self.lock:
                        await self._read()
                except TurnoutError as error:
                    log.warning("cannot list the topics of %s for a watcher yet: %s", self._namespace, error)
                    await asyncio.sleep(1)
                else:
                    await wait_for_event(changed, _POLL_S)

    async def _read(self) -> None:
        children, added = set(await self._store.children(self._path)), dict[str, TopicName]()
        async for child in time_sliced(sorted(children - self._children)):
            if not (topic := TopicName(self._namespace, decode_segment(child), self._persistent)).is_system:
                added[child] = topic
        gone = [child for child in self._children - children if self.full_names.pop(child, None)]
        removed = [self.topics.pop(child) for child in gone]
        self.topics.update(added)
        self.full_names.update((child, str(topic)) for child, topic in added.items())
        self._children = children
        async for matches in time_sliced(list(self.patterns.values()) if added or removed else ()):
            await matches.apply(list(added.values()), removed)
        self._reads += 1


class TopicLists:
    """A listing is kept while a request or a watcher uses it. A namespace that does not exist has no topics."""

    def __init__(self, store: MetadataStore) -> None:
        self._store = store
        self._listings: dict[tuple[NamespaceName, bool], _Listing] = {}
        self._tasks = Tasks()

    async def names(self, namespace: NamespaceName, persistent: bool) -> list[str]:
        with self._using(namespace, persistent) as listing:
            async with listing.fresh():
                return sorted(listing.full_names.values())

    @asynccontextmanager
    async def matching(self, namespace: NamespaceName, pattern: str) -> AsyncIterator[PatternMatches]:
        """A caller that adds a listener inside must `release` the matches once it has removed the listener."""
        with self._using(namespace, True) as listing:
            async with listing.fresh():
                if not (matches := listing.patterns.get(pattern)):
                    matches = PatternMatches(pattern)
                    await matches.apply(list(listing.topics.values()), [])
                yield matches
                if matches.listeners:
                    listing.patterns[pattern] = matches
                    listing.watching = listing.watching or self._tasks.spawn(listing.watch())

    def release(self, namespace: NamespaceName, matches: PatternMatches) -> None:
        with self._using(namespace, True) as listing:
            if not matches.listeners:
                listing.patterns.pop(matches.pattern, None)

    @contextmanager
    def _using(self, namespace: NamespaceName, persistent: bool) -> Iterator[_Listing]:
        if (key := (namespace, persistent)) not in self._listings:
            self._listings[key] = _Listing(self._store, namespace, persistent)
        listing = self._listings[key]
        listing.requests += 1
        try:
            yield listing
        finally:
            listing.requests -= 1
            if not (listing.requests or listing.patterns):
                del self._listings[key]
                if listing.watching:
                    listing.watching.cancel()

"""One connection's topic watchers, which tell a pattern consumer at once of topics that come and go."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterable
from typing import Final

from turnout.cluster import paths
from turnout.cluster.context import Cluster
from turnout.model.errors import NotAllowed, NotFound, TurnoutError
from turnout.model.tasks import Tasks, wait_for_event
from turnout.protocol.entries import crc32c
from turnout.protocol.frames import encode
from turnout.protocol.names import NamespaceName, as_text
from turnout.protocol.pb import wire_pb2 as wire
from turnout.topics.client import Client
from turnout.wire.replies import success

log = logging.getLogger(__name__)

MAX_WATCHERS: Final = 1000
_MAX_PATTERN_CHARS: Final = 1000
_PATTERN_BYTES: Final = 2**18
_GATHER_S: Final = 0.05
_POLL_S: Final = 60.0


def list_hash(names: Iterable[str]) -> str:
    """As Java's client computes it, to tell whether its list is ours."""
    in_order = sorted(names, key=lambda name: name.encode("utf-16-be"))
    return crc32c(",".join(in_order).encode()).to_bytes(4, "little").hex()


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


class Watchers:
    def __init__(self, cluster: Cluster, client: Client) -> None:
        self._cluster = cluster
        self._client = client
        self._tasks = Tasks()
        self._watching: dict[int, asyncio.Task[None]] = {}
        self.namespaces: dict[int, NamespaceName] = {}
        """By watcher."""
        self._closed = False

    async def open(self, request: wire.WatchTopics) -> bytes:
        namespace, matches = NamespaceName.parse(request.namespace), _matcher(as_text(request.pattern))
        known = await self._list(namespace, matches)
        self.cancel(request.watcher_id)
        if self._closed or len(self._watching) >= MAX_WATCHERS:
            raise NotAllowed(f"a connection may have at most {MAX_WATCHERS} topic watchers")
        self._watching[request.watcher_id] = self._tasks.spawn(
            self._watch(request.watcher_id, namespace, matches, known)
        )
        self.namespaces[request.watcher_id] = namespace
        digest = list_hash(known)
        answer = wire.WatchSuccess(request_id=request.request_id, watcher_id=request.watcher_id, hash=digest)
        answer.topics.extend(() if digest == request.hash else sorted(known))
        return encode(watch_success=answer)

    async def close(self, request: wire.CloseWatcher) -> bytes:
        self.cancel(request.watcher_id)
        return success(request.request_id)

    def close_all(self) -> None:
        self._closed = True
        self._tasks.cancel()

    def cancel(self, watcher_id: int) -> None:
        self.namespaces.pop(watcher_id, None)
        if task := self._watching.pop(watcher_id, None):
            task.cancel()

    async def _list(self, namespace: NamespaceName, matches: Callable[[str], object]) -> set[str]:
        topics = await self._cluster.catalog.topics(namespace)
        return {str(each) for each in topics if not each.is_system and matches(f"{namespace}/{each.base.local}")}

    async def _watch(
        self, watcher_id: int, namespace: NamespaceName, matches: Callable[[str], object], known: set[str]
    ) -> None:
        with self._cluster.store.watching(paths.logs_of(namespace)) as changed:
            while True:
                await asyncio.sleep(_GATHER_S)  # A partitioned topic comes as many changes.
                if not self._client.writable:  # One update will say it all, once it reads again.
                    continue
                try:
                    found = await self._list(namespace, matches)
                except NotFound:
                    found = set()
                except TurnoutError as error:
                    log.warning("cannot list the topics of %s for a watcher yet: %s", namespace, error)
                    await asyncio.sleep(1)
                    continue
                if found != known:
                    update = wire.WatchUpdate(
                        watcher_id=watcher_id,
                        added=sorted(found - known),
                        removed=sorted(known - found),
                        hash=list_hash(found),
                    )
                    self._client.write(encode(watch_update=update))
                    known = found
                await wait_for_event(changed, _POLL_S)

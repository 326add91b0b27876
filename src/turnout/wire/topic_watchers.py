"""One connection's topic watchers, which tell a pattern consumer at once of topics that come and go."""

from collections.abc import Set
from typing import Final

from turnout.errors import NotAllowed
from turnout.protocol.frames import encode
from turnout.protocol.names import NamespaceName, as_text
from turnout.protocol.pb import wire_pb2 as wire
from turnout.topics.client import Client
from turnout.wire.replies import success
from turnout.wire.topic_list_cache import PatternMatches, TopicLists

MAX_WATCHERS: Final = 1000


class _Watcher:
    """Holds the changes that its client has not been told of, so that one which does not read is sent nothing."""

    def __init__(self, watcher_id: int, client: Client, matches: PatternMatches) -> None:
        self.matches = matches
        self._id = watcher_id
        self._client = client
        self._added: set[str] = set()
        self._removed: set[str] = set()

    def changed(self, added: Set[str], removed: Set[str]) -> None:
        self._added, self._removed = (
            (self._added - removed) | set(added - self._removed),
            (self._removed - added) | set(removed - self._added),
        )
        self.send_update()

    def send_update(self) -> None:
        if self._client.writable and (self._added or self._removed):
            update = wire.WatchUpdate(
                watcher_id=self._id, added=sorted(self._added), removed=sorted(self._removed), hash=self.matches.hash
            )
            self._client.write(encode(watch_update=update))
            self._added, self._removed = set(), set()


class TopicWatchers:
    """The watchers of one connection, by the client's ids: Pulsar's `TopicListService`."""

    def __init__(self, lists: TopicLists, client: Client) -> None:
        self._lists = lists
        self._client = client
        self._watching: dict[int, _Watcher] = {}
        self.namespaces: dict[int, NamespaceName] = {}
        """By watcher."""
        self._closed = False

    async def open(self, request: wire.WatchTopics) -> bytes:
        namespace = NamespaceName.parse(request.namespace)
        async with self._lists.matching(namespace, as_text(request.pattern)) as matches:
            self.cancel(request.watcher_id)
            if self._closed or len(self._watching) >= MAX_WATCHERS:
                raise NotAllowed(f"a connection may have at most {MAX_WATCHERS} topic watchers")
            watcher = self._watching[request.watcher_id] = _Watcher(request.watcher_id, self._client, matches)
            matches.listeners[watcher.changed] = None
        self.namespaces[request.watcher_id] = namespace
        answer = wire.WatchSuccess(request_id=request.request_id, watcher_id=request.watcher_id, hash=matches.hash)
        answer.topics.extend(() if matches.hash == request.hash else matches.names)
        return encode(watch_success=answer)

    async def close(self, request: wire.CloseWatcher) -> bytes:
        self.cancel(request.watcher_id)
        return success(request.request_id)

    def wake_all(self) -> None:
        for watcher in self._watching.values():
            watcher.send_update()

    def close_all(self) -> None:
        self._closed = True
        for watcher_id in list(self._watching):
            self.cancel(watcher_id)

    def cancel(self, watcher_id: int) -> None:
        if watcher := self._watching.pop(watcher_id, None):
            del watcher.matches.listeners[watcher.changed]
            self._lists.release(self.namespaces.pop(watcher_id), watcher.matches)

"""The one gate: every use of a topic on this broker starts with `acquire`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from turnout.cluster import paths
from turnout.cluster.context import Cluster
from turnout.cluster.membership import BrokerInfo, Membership
from turnout.cluster.ownership import Ownership
from turnout.log.cache import CacheBudget
from turnout.log.owned_record import Authority
from turnout.model.errors import PreconditionFailed, TurnoutError, Unavailable
from turnout.model.tasks import Tasks, for_each
from turnout.protocol.names import TopicName
from turnout.schemas.registry import SchemaRegistry
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

T = TypeVar("T")


class NotOwner(Unavailable):
    def __init__(self, topic: object, owner: BrokerInfo) -> None:
        super().__init__(f"{topic} is served by broker {owner.ref.id}. Please redo the lookup")
        self.owner = owner


class _TopicLocks:
    """A lock for each topic that someone is loading, unloading or deleting."""

    def __init__(self) -> None:
        self._locks: dict[TopicName, tuple[asyncio.Lock, list[None]]] = {}

    def __contains__(self, name: TopicName) -> bool:
        return name in self._locks

    @property
    def names(self) -> list[TopicName]:
        return list(self._locks)

    @asynccontextmanager
    async def hold(self, name: TopicName) -> AsyncIterator[None]:
        lock, users = self._locks.setdefault(name, (asyncio.Lock(), []))
        users.append(None)
        try:
            async with lock:
                yield
        finally:
            users.pop()
            if not users:
                del self._locks[name]


class Broker:
    def __init__(self, cluster: Cluster, membership: Membership) -> None:
        self.cluster = cluster
        self.membership = membership
        self.ownership = Ownership(cluster.store, cluster.directory, membership)
        self.schemas = SchemaRegistry(cluster)
        self.topics: dict[TopicName, Topic] = {}
        self.cache = CacheBudget(cluster.settings.cache_mb << 20)
        self.refusal: str | None = "the broker is starting"
        """Why no topic can be acquired just now."""
        self._locks = _TopicLocks()
        self._loading: set[Authority] = set()
        self._tasks = Tasks()
        self._changed_policies: set[str] = set()
        self._refreshing = asyncio.Lock()
        cluster.policies.listen(self._note_policy_change)

    async def lookup(self, name: TopicName) -> BrokerInfo:
        self._check_serving()
        return await self.ownership.owner_of(name)

    async def acquire(self, name: TopicName, *, may_create: bool = False) -> Topic:
        """Returns the topic, loaded, or raises `NotOwner`. A caller that comes during an unload waits for it."""
        if (topic := self.topics.get(name)) and name not in self._locks:
            return topic

        async def load() -> Topic:
            async with self._locks.hold(name):
                return await self._load(name, may_create)

        return await self._tasks.finish(load())

    async def with_topic(self, name: TopicName, may_create: bool, use: Callable[[Topic], Awaitable[T]]) -> T:
        """Acquires the topic again if it closes under `use`, since some clients never retry a refusal."""
        while True:
            topic = await self.acquire(name, may_create=may_create)
            try:
                return await use(topic)
            except Unavailable:
                if not topic.is_closing:
                    raise

    async def unload(self, name: TopicName) -> None:
        """Closes the topic if it is loaded. Its clients reconnect, and load it again."""

        async def close() -> None:
            async with self._locks.hold(name):
                if topic := self.topics.get(name):
                    try:
                        await topic.close()
                    finally:
                        self._forget(topic)

        await self._tasks.finish(close())

    async def delete(self, name: TopicName, *, force: bool) -> None:
        async def remove() -> None:
            async with self._locks.hold(name):
                topic = await self._load(name, may_create=False)
                if topic.has_clients and not force:
                    raise PreconditionFailed(f"cannot delete {name}: it has producers or consumers. Add --force")
                try:
                    await topic.delete()
                finally:
                    self._forget(topic)
                if name.partition_index < 0:
                    await self.forget_topic_data(name)

        await self._tasks.finish(remove())

    async def forget_topic_data(self, name: TopicName) -> None:
        """Deletes what a topic's partitions share."""
        await self.schemas.erase(name)
        await self.cluster.policies.forget_topic(name)

    async def settled_topics(self) -> list[Topic]:
        """The loaded topics, once every load that is under way has ended."""
        for name in self._locks.names:
            async with self._locks.hold(name):
                pass
        return list(self.topics.values())

    async def refresh_policies(self) -> None:
        """Applies to loaded topics every policy change that this broker has heard of."""

        async def refresh(topic: Topic) -> None:
            try:
                await topic.refresh_policies()
            except Unavailable:
                pass  # It is closing, and its next load reads them anew.
            except TurnoutError as error:
                log.warning("cannot apply the policies of %s yet: %s", topic.name, error)
                asyncio.get_running_loop().call_later(1, self._note_policy_change, paths.topic_policies(topic.name))

        def is_touched(topic: Topic) -> bool:
            return paths.namespace(topic.name.namespace) in changed or paths.topic_policies(topic.name) in changed

        async with self._refreshing:  # An earlier call may still be applying the change that this caller made.
            changed, self._changed_policies = self._changed_policies, set()
            await for_each(filter(is_touched, await self.settled_topics()), refresh)

    def abandon_all(self, reason: str) -> None:
        """For when the lease is lost: other brokers may own these topics already."""
        self.refusal = reason
        for authority in self._loading:
            authority.lose(reason)
        for topic in list(self.topics.values()):
            topic.log.authority.lose(reason)

    async def close(self) -> None:
        self.refusal = "the broker is shutting down"

        async def unload(topic: Topic) -> None:
            try:
                await self.unload(topic.name)
            except TurnoutError as error:
                log.warning("%s was not closed cleanly, and will be recovered: %s", topic.name, error)

        await for_each(await self.settled_topics(), unload, at_once=256)
        await self._tasks.join()

    def _check_serving(self) -> None:
        if self.refusal:
            raise Unavailable(self.refusal)

    async def _load(self, name: TopicName, may_create: bool) -> Topic:
        if topic := self.topics.get(name):
            return topic
        self._check_serving()
        self._loading.add(authority := Authority())
        try:
            if (owner := await self.ownership.owner_of(name)).ref != self.membership.me.ref:
                raise NotOwner(name, owner)
            await self.cluster.catalog.ensure(name, may_create=may_create)
            topic = await Topic.open(self.cluster, name, self.cache, authority)
        finally:
            self._loading.discard(authority)
        if authority.revoked:
            topic.abandon(authority.revoked)
            authority.check()
        authority.on_lost = lambda reason: self._abandon(topic, reason)
        self.topics[name] = topic
        return topic

    def _abandon(self, topic: Topic, reason: str) -> None:
        log.warning("dropping %s: %s", topic.name, reason)
        self._forget(topic)
        topic.abandon(reason)

    def _forget(self, topic: Topic) -> None:
        if self.topics.get(topic.name) is topic:
            del self.topics[topic.name]

    def _note_policy_change(self, path: str) -> None:
        if not self._changed_policies and not self.refusal:
            self._tasks.spawn(self.refresh_policies())
        if not self.refusal:
            self._changed_policies.add(path)

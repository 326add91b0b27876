"""Loads, seals and deletes the topics of the bundles that this broker owns."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Final, TypeVar

from prometheus_client import Counter

from turnout.broker.incoming_topics import IncomingTopics
from turnout.cluster import paths, restoring_topics, transaction_marks
from turnout.cluster.membership import BrokerInfo, Membership
from turnout.cluster.ownership.bundles import Bundle
from turnout.cluster.ownership.registry import OwnershipRegistry
from turnout.cluster.services import ClusterServices
from turnout.cluster.topic_locations import Placement
from turnout.config.settings import Settings
from turnout.errors import NotFound, PreconditionFailed, StorageError, TurnoutError, Unavailable
from turnout.log import shadow_topics
from turnout.log.cache import CacheBudget
from turnout.log.fenced_record import WriteFence
from turnout.metadata.store import Delete, Operation, retry_on_conflict
from turnout.model.migration_types import TopicMoved
from turnout.protocol.names import TopicName
from turnout.replication.outbound.remote_clusters import RemoteClusters
from turnout.replication.topic_replication import TopicReplication
from turnout.replication.topic_stats import check_not_replicated
from turnout.runtime.recent_failures import RecentFailures
from turnout.runtime.tasks import KeyedLocks, Tasks, for_each, wait_at_most
from turnout.schemas.registry import SchemaRegistry
from turnout.topics.non_persistent import NonPersistentTopic
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

T = TypeVar("T")
_LAST_WRITES_S: Final = 10.0
LOOKUPS: Final = Counter("pulsar_broker_lookup_answers", "Lookups that clients asked for and got.")
_FAILED_LOADS: Final = Counter("turnout_topic_load_failures", "Times that storage kept a topic from being loaded.")


class NotOwner(Unavailable):
    """Another broker serves the topic. The admin API redirects to it, and the binary protocol forwards to it."""

    def __init__(self, topic: object, owner: BrokerInfo) -> None:
        super().__init__(f"{topic} is served by broker {owner.ref.id}. Please redo the lookup")
        self.owner = owner


class Broker:
    """The loaded topics of one broker: Pulsar's `BrokerService`.

    A topic is loaded only while its bundle's record gives it to this broker, and at most once at a time. Loading,
    sealing and deleting hold the topic's lock, and run to their end even if their caller is cancelled. A topic leaves
    the map when it has closed, and the next `acquire` loads it anew or names its new owner.
    """

    def __init__(self, cluster: ClusterServices, membership: Membership) -> None:
        self.cluster = cluster
        self.membership = membership
        self.ownership = OwnershipRegistry(
            cluster.store, cluster.resources, membership, cluster.joining, cluster.live_settings
        )
        self.incoming = IncomingTopics(cluster.ledgers, cluster.policies)
        self.schemas = SchemaRegistry(cluster.ledger_services, cluster.topic_locations)
        self.remotes = RemoteClusters(cluster, self.schemas)
        self.topics: dict[TopicName, Topic] = {}
        self.non_persistent_topics: dict[TopicName, Topic] = {}
        """The non-persistent topics. They are kept apart, since no move has anything of theirs to carry."""
        self.on_loaded: list[Callable[[Topic], None]] = []
        self.remote_partition_count: Callable[[TopicMoved, bool, int], Awaitable[int]]
        """Asks the cluster that a topic has migrated to for its partitions."""
        self.cache = CacheBudget(cluster.settings.cache_mb << 20)
        self.not_ready_reason: str | None = "the broker is starting"
        """Why no topic can be acquired just now."""
        self.load_failures = RecentFailures[TopicName]()
        """Why topics could not be loaded, where their storage is at fault."""
        self._readiness_changed = asyncio.Event()
        self.is_closed = False
        self._locks = KeyedLocks[TopicName]()
        """Held while a topic is loaded, sealed or deleted."""
        self._loading: dict[TopicName, WriteFence] = {}
        self._tasks = Tasks()
        self._changed_policies: set[str] = set()
        self._refreshing = asyncio.Lock()
        cluster.policies.listen(self._note_policy_change)
        cluster.live_settings.listeners.append(self._follow_settings)

    @property
    def loaded(self) -> list[Topic]:
        return [*self.topics.values(), *self.non_persistent_topics.values()]

    def open(self) -> None:
        self.not_ready_reason = None
        self._readiness_changed.set()

    async def lookup(self, name: TopicName) -> BrokerInfo:
        """Waits, for a limited time, while this broker has no lease or the topic is on its way to another."""
        if self.not_ready_reason and not self.is_closed:
            self._readiness_changed.clear()
            await wait_at_most(self.cluster.settings.hold_ms / 1000, self._readiness_changed.wait())
        self._check_serving()
        return await self.ownership.owner_of(name)

    async def acquire(self, name: TopicName, *, may_create: bool = False) -> Topic:
        """Returns the topic, loaded, or raises `NotOwner`. A caller that comes during a move waits for it."""
        if (topic := self._topics_for(name).get(name)) and name not in self._locks:
            return topic

        async def load() -> Topic:
            async with self._holding(name, may_create) as topic:
                return topic

        return await self._tasks.run_uninterrupted(load())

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
                if topic := self._topics_for(name).get(name):
                    await self._seal(topic)
                    if name.persistent:
                        self.incoming.expect(topic.handover())
                    topic.release(None)
                    self.remotes.topics_changed.set()

        await self._tasks.run_uninterrupted(close())

    def names_in(self, bundle: Bundle) -> list[TopicName]:
        """The topics that are loaded or may be loading. Once the bundle is no longer owned, no other joins them."""
        known = dict.fromkeys((*self.topics, *self.non_persistent_topics, *self._locks.names))
        return [name for name in known if name in bundle]

    async def seal(self, names: Sequence[TopicName], at_once: int) -> list[Topic]:
        """For topics whose bundle is no longer owned. The caller must release them, as their clients still wait."""

        async def seal_one(name: TopicName) -> Topic | None:
            async with self._locks.hold(name):
                return await self.seal_and_remove(name)

        await for_each((name for name in names if not name.persistent), self.unload)
        return list(filter(None, await for_each(names, seal_one, at_once)))

    async def delete(self, name: TopicName, *, force: bool, check: Callable[[Topic], None] = lambda _: None) -> None:
        """Its schema and policies go in the same commit, so that a crash leaves them to no successor."""

        def check_unused(topic: Topic) -> None:
            check(topic)
            if topic.has_clients and not force:
                consumers = len(topic.consumers)
                raise PreconditionFailed(
                    f"Topic has {len(topic.publishers) + consumers} clients connected Including {consumers} consumers: "
                    f"cannot delete {name}, as it has producers or consumers. Add --force"
                )

        async def schema_and_policies() -> list[Operation]:
            mark = await transaction_marks.removal(self.cluster.store, name)
            if name.persistent and name.partition_index < 0:
                mark += await restoring_topics.removal(self.cluster.store, name)
                return [*await self.schemas.erasure(name), Delete(paths.topic_policies(name)), *mark]
            return [*mark]

        async def remove() -> None:
            async with self.exclusively(name):
                try:
                    topic = self._topics_for(name).get(name) or await self._load(name, may_create=False, to_delete=True)
                except shadow_topics.ShadowTopic:
                    await shadow_topics.delete(self.cluster, name, await schema_and_policies())
                    return
                location = (await self.cluster.topic_locations.of(name)).value
                if location and location.placement is Placement.EXPECTED:
                    raise PreconditionFailed(
                        f"cannot delete {name}: migration {location.migration} is bringing it here. Wait until the "
                        "topic has arrived"
                    )
                if location and topic.migration and not location.is_settled:  # The other cluster may lack its cursors.
                    raise PreconditionFailed(
                        f"cannot delete {name}: migration {location.migration} is handing it over. Wait, and then "
                        "delete it on the other cluster"
                    )
                if not force:
                    check_not_replicated(name, await topic.replication.stats())
                also = await schema_and_policies()
                try:
                    await topic.delete(check_unused, also)
                finally:
                    if topic.is_closing:
                        self._forget(topic)

        await retry_on_conflict(lambda: self._tasks.run_uninterrupted(remove()), paths.schema(name))
        if name.persistent and name.partition_index < 0 and self.cluster.joining.pulsar:
            await self.cluster.joining.pulsar.forget_topic_policies(name)

    async def forget_topic_data(self, name: TopicName) -> None:
        """Deletes what a topic's partitions share."""
        if name.persistent:
            await self.schemas.erase(name)
            await self.cluster.policies.forget_topic(name)
            if mark := await restoring_topics.removal(self.cluster.store, name):
                await self.cluster.store.commit(*mark)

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
            except NotFound as error:  # Its namespace is gone. We hear of it if it is created again.
                if topic.name.persistent:
                    log.warning("%s keeps the policies that it had: %s", topic.name, error)
                else:
                    await self.unload(topic.name)
            except TurnoutError as error:
                log.warning("cannot apply the policies of %s yet: %s", topic.name, error)
                asyncio.get_running_loop().call_later(1, self._note_policy_change, paths.topic_policies(topic.name))

        def is_touched(topic: Topic) -> bool:
            sources = paths.DYNAMIC_SETTINGS, paths.namespace(topic.name.namespace), paths.topic_policies(topic.name)
            return not changed.isdisjoint(sources)

        async with self._refreshing:  # An earlier call may still be applying the change that this caller made.
            changed, self._changed_policies = self._changed_policies, set()
            await self.settled_topics()
            await for_each(filter(is_touched, self.loaded), refresh)

    def abandon_all(self, reason: str) -> None:
        """For when the lease is lost: other brokers may own these topics already."""
        self.not_ready_reason = reason
        self.abandon(lambda _: True, reason)

    def abandon(self, is_lost: Callable[[TopicName], bool], reason: str) -> None:
        """Drops topics at once, and stores nothing more for them."""
        fences = [*self._loading.items(), *((topic.name, topic.log.write_fence) for topic in self.loaded)]
        for name, write_fence in fences:
            if is_lost(name):
                write_fence.lose(reason)

    async def close(self) -> None:
        self.not_ready_reason, self.is_closed = "the broker is shutting down", True
        self._readiness_changed.set()
        names = [*(topic.name for topic in await self.settled_topics()), *self.non_persistent_topics]
        await for_each(names, self.unload, at_once=256)
        await asyncio.wait([asyncio.create_task(self._tasks.join())], timeout=_LAST_WRITES_S)
        await self.incoming.close()
        await self.remotes.close()

    def _topics_for(self, name: TopicName) -> dict[TopicName, Topic]:
        return self.topics if name.persistent else self.non_persistent_topics

    def _check_serving(self) -> None:
        if self.not_ready_reason:
            raise Unavailable(self.not_ready_reason)

    @asynccontextmanager
    async def exclusively(self, name: TopicName) -> AsyncIterator[None]:
        """Inside, the topic is this broker's, and no one else loads, seals or deletes it. Raises `NotOwner`."""
        while True:
            # Not under the lock, which the transfer that this may wait for needs.
            if (owner := await self.lookup(name)).ref != self.membership.me.ref:
                raise NotOwner(name, owner)
            async with self._locks.hold(name):
                if not self.not_ready_reason and await self.ownership.is_mine(name):
                    yield
                    return

    async def seal_and_remove(self, name: TopicName) -> Topic | None:
        """Seals the topic if it is loaded. The caller holds it `exclusively`, and must release it."""
        if topic := self.topics.get(name):
            await self._seal(topic)
        return topic

    @asynccontextmanager
    async def _holding(self, name: TopicName, may_create: bool) -> AsyncIterator[Topic]:
        async with self.exclusively(name):
            yield self._topics_for(name).get(name) or await self._load(name, may_create)

    async def _seal(self, topic: Topic) -> None:
        """Never fails: a topic that cannot be sealed is left as after a crash, for the next load to recover."""
        sealing = self._tasks.spawn(topic.seal())
        try:
            if not (await asyncio.wait([sealing], timeout=self.cluster.settings.seal_ms / 1000))[0]:
                log.error("%s was not closed in time, so its next owner will recover its last ledger", topic.name)
                topic.fence(f"{topic.name} is being unloaded")
        finally:
            self._forget(topic)
        self._tasks.spawn(self._finish_after_release(topic))

    @staticmethod
    async def _finish_after_release(topic: Topic) -> None:
        await topic.released.wait()  # Its clients' pause comes first.
        await topic.log.appender.join()

    async def _load(self, name: TopicName, may_create: bool, *, to_delete: bool = False) -> Topic:
        prepared, handover = self.incoming.take(name)
        write_fence = self._loading[name] = WriteFence()
        try:
            self._check_serving()
            if not handover:
                await self.cluster.catalog.ensure(name, may_create=may_create)
                if not to_delete:
                    await transaction_marks.check_servable(self.cluster.store, name)
                    await restoring_topics.check_servable(self.cluster.store, name)
            replicate = partial(TopicReplication, self.remotes)
            topic = await (Topic if name.persistent else NonPersistentTopic).open(
                self.cluster, name, self.cache, write_fence, replicate, prepared, handover
            )
        except NotFound:
            if prepared:
                self._tasks.spawn(prepared.discard())
            raise
        except StorageError as error:
            _FAILED_LOADS.inc()
            self.load_failures.note(name, error)
            raise
        finally:
            del self._loading[name]
        self.load_failures.clear(name)
        if write_fence.revoked:
            topic.abort(write_fence.revoked)
            write_fence.check()
        write_fence.on_lost = lambda reason: self._abandon(topic, reason)
        for hook in self.on_loaded if name.persistent else ():
            hook(topic)
        self._topics_for(name)[name] = topic
        return topic

    def _abandon(self, topic: Topic, reason: str) -> None:
        log.warning("dropping %s: %s", topic.name, reason)
        self._forget(topic)
        topic.abort(reason)

    def _forget(self, topic: Topic) -> None:
        if self._topics_for(topic.name).get(topic.name) is topic:
            del self._topics_for(topic.name)[topic.name]

    def _follow_settings(self, _: Settings) -> None:
        self._note_policy_change(paths.DYNAMIC_SETTINGS)  # The settings have the defaults of the policies.
        self._tasks.spawn(self._resize_cache())

    async def _resize_cache(self) -> None:
        while self.cache.capacity_bytes != (wanted := self.cluster.settings.cache_mb << 20):
            self.cache.shrink_toward(wanted)
            await asyncio.sleep(0)

    def _note_policy_change(self, path: str) -> None:
        if not self._changed_policies and not self.not_ready_reason:
            self._tasks.spawn(self.refresh_policies())
        if not self.not_ready_reason:
            self._changed_policies.add(path)

"""Gathers the figures of topics from every broker and from the metadata store."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Final, NamedTuple, TypeVar

import msgspec

from turnout import errors
from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.broker.topic_overview import loaded
from turnout.broker.topic_overview.figures import (
    ClientFigures,
    LedgerFigures,
    Presence,
    TopicFigures,
    ledger_figures,
    whole_topic,
)
from turnout.broker.topic_overview.history import TICK_S, TICKS, RateHistory, RateSample, added_up
from turnout.broker.topic_overview.stored import UnloadedTopics, stored_ledgers
from turnout.cluster.membership import BrokerInfo
from turnout.errors import NotFound, TurnoutError, Unavailable
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks, for_each, time_sliced

Request = TypeVar("Request")
Answer = TypeVar("Answer")

MAX_LISTED: Final = 200
"""Of a topic's producers, of its consumers and of its ledgers."""
_BROKER_S: Final = 3.0
_RECORDS_S: Final = 1.5
_DEADLINE_S: Final = 8.0
_REUSE_S: Final = 0.5
_REUSE_PER_TOPIC_S: Final = 0.0004
"""A listing of 10,000 topics is reused for some seconds, so that a search does not gather it for each letter."""


class _LoadedTopic(msgspec.Struct, frozen=True, rename="camel"):
    """What one broker has of a topic, or of its partitions."""

    figures: list[TopicFigures]
    producers: list[ClientFigures]
    consumers: list[ClientFigures]
    ledgers: list[LedgerFigures]
    ledger_count: int
    history: dict[int, RateSample]


LOADED_TOPICS: Final = RpcMethod("overview-loaded-topics", bool, list[TopicFigures], _BROKER_S)
LOADED_TOPIC: Final = RpcMethod("overview-loaded-topic", str, _LoadedTopic, _BROKER_S)


class SilentBroker(msgspec.Struct, frozen=True):
    broker: str
    reason: str


class Completeness(NamedTuple):
    """What an answer lacks."""

    silent_brokers: list[SilentBroker]
    unread: frozenset[str]
    """The topics and partitions whose records are still being read."""


class ClusterTopics(NamedTuple):
    topics: list[TopicFigures]
    """By name, with one for all partitions of a topic."""
    namespaces: list[str]
    completeness: Completeness
    taken_at_ms: int


class TopicDetail(NamedTuple):
    figures: TopicFigures
    partitions: list[TopicFigures]
    producers: list[ClientFigures]
    consumers: list[ClientFigures]
    ledgers: list[LedgerFigures]
    ledger_count: int
    history: dict[int, RateSample]
    completeness: Completeness


class TopicOverview:
    """One broker's part in showing the cluster's topics: it answers for its own, and gathers those of all.

    It loads no topic and gives no bundle an owner. A broker that does not answer within seconds is left out and named.
    However many ask for the listing, it is gathered once at a time. It reads no record while no one asks.
    """

    def __init__(self, broker: Broker, rpc: BrokerRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._rpc = rpc
        self._history = RateHistory()
        self._stored = UnloadedTopics(broker.cluster)
        self._tasks = Tasks()
        self._gathering: asyncio.Task[ClusterTopics | TurnoutError] | None = None
        self._reused_until_s = 0.0
        rpc.serve(LOADED_TOPICS, self._loaded_topics)
        rpc.serve(LOADED_TOPIC, self._loaded_topic)

    async def run(self) -> None:
        """Takes a sample in each tick, for as long as the broker runs."""
        try:
            while True:
                await asyncio.sleep(TICK_S - clock.time() % TICK_S + 0.01)
                await self._history.sample(self._broker.loaded, tick := int(clock.time() // TICK_S))
                if tick % TICKS == 0:
                    self._stored.forget_older_than(TICKS * TICK_S)
                    self._drop_old_listing()
        finally:
            await self._tasks.stop()
            await self._stored.close()

    async def all_topics(self) -> ClusterTopics:
        self._drop_old_listing()
        self._gathering = self._gathering or self._tasks.spawn(self._gather())
        if isinstance(found := await asyncio.shield(self._gathering), TurnoutError):
            raise Unavailable(str(found))
        return found

    async def one_topic(self, name: TopicName) -> TopicDetail:
        async with _deadline():
            count = await self._cluster.catalog.partitions(name)
            if not count and not await self._cluster.catalog.exists(name):
                await self._cluster.topic_locations.guard_creation(name)  # Says where it went, if it did.
                raise errors.no_topic(name)
            parts = [name.partition(index) async for index in time_sliced(range(count))] or [name]
            answers, silent = await self._ask_all(LOADED_TOPIC, str(name))
            figures, completeness = await self._complete(parts, [each.figures for each in answers], silent)
            ledgers, ledger_count = next(((it.ledgers, it.ledger_count) for it in answers if it.ledgers), ([], 0))
            if name.persistent and not count and not ledgers:
                ledgers, ledger_count = await stored_ledgers(self._cluster, name, MAX_LISTED)
        history: dict[int, RateSample] = {}
        for tick, sample in (item for each in answers for item in each.history.items()):
            history[tick] = history[tick] + sample if tick in history else sample
        return TopicDetail(
            await whole_topic(str(name), figures) if count else figures[0],
            figures if count else [],
            [client for each in answers for client in each.producers][:MAX_LISTED],
            [client for each in answers for client in each.consumers][:MAX_LISTED],
            ledgers,
            ledger_count,
            history,
            completeness,
        )

    def _drop_old_listing(self) -> None:
        if self._gathering and self._gathering.done() and clock.monotonic() >= self._reused_until_s:
            self._gathering = None

    async def _gather(self) -> ClusterTopics | TurnoutError:
        """Returns an error that is for those who asked, and not for the log."""
        taken_at_ms = clock.time_ms()
        try:
            async with _deadline():
                namespaces = await self._namespaces()
                names = [name for each in await for_each(namespaces, self._topics_in) for name in each]
                answers, silent = await self._ask_all(LOADED_TOPICS, True)
                figures, completeness = await self._complete(names, answers, silent)
        except TurnoutError as error:
            return error
        rows: dict[str, TopicFigures] = {}
        partitions: dict[str, list[TopicFigures]] = {}
        async for name, each in time_sliced(zip(names, figures, strict=True)):
            if name.partition_index < 0:
                rows[each.topic] = each
            else:
                partitions.setdefault(each.topic.rpartition("-partition-")[0], []).append(each)
        async for text, own in time_sliced(partitions.items()):
            rows[text] = await whole_topic(text, own)
        self._reused_until_s = clock.monotonic() + _REUSE_S + _REUSE_PER_TOPIC_S * len(names)
        topics = [rows[text] for text in sorted(rows)]
        return ClusterTopics(topics, list(map(str, namespaces)), completeness, taken_at_ms)

    async def _namespaces(self) -> list[NamespaceName]:
        async def of_tenant(tenant: str) -> list[NamespaceName]:
            with suppress(NotFound):  # It has just been deleted.
                return await resources.namespaces(tenant)
            return []

        resources = self._cluster.resources
        return [name for each in await for_each(await resources.tenants(), of_tenant) for name in each]

    async def _topics_in(self, namespace: NamespaceName) -> list[TopicName]:
        with suppress(NotFound):
            topics = self._cluster.catalog.topics
            return [*await topics(namespace), *await topics(namespace, persistent=False)]
        return []

    async def _ask_all(
        self, call: RpcMethod[Request, Answer], request: Request
    ) -> tuple[list[Answer], list[SilentBroker]]:
        async def ask(broker: BrokerInfo) -> Answer | SilentBroker:
            try:
                return await self._rpc.to(broker, call, request)
            except TurnoutError as error:
                return SilentBroker(broker.ref.id, str(error))

        found = await asyncio.gather(*map(ask, await self._broker.membership.live()))
        answers = [each for each in found if not isinstance(each, SilentBroker)]
        return answers, [each for each in found if isinstance(each, SilentBroker)]

    async def _complete(
        self, names: list[TopicName], answers: Iterable[list[TopicFigures]], silent: list[SilentBroker]
    ) -> tuple[list[TopicFigures], Completeness]:
        """The figures for each name, in order: a broker's if one has the topic loaded, and else the stored ones."""
        found: dict[str, TopicFigures] = {}
        async for each in time_sliced(figures for answer in answers for figures in answer):
            found[each.topic] = each
            self._stored.forget(each.topic)
        by_text = {str(name): name async for name in time_sliced(names)}
        unloaded = {text: name async for text, name in time_sliced(by_text.items()) if text not in found}
        stored, unread = await self._stored.get(unloaded, _RECORDS_S), set()
        may_be_served = bool(silent or self._cluster.joining.pulsar)
        async for text in time_sliced(unloaded):
            if not (known := stored.get(text)):
                found[text] = TopicFigures(text, Presence.UNKNOWN)
                unread.add(text)
            elif known.may_be_loaded and may_be_served:
                found[text] = msgspec.structs.replace(known.figures, state=Presence.UNKNOWN)
            else:
                found[text] = known.figures
        return [found[text] for text in by_text], Completeness(silent, frozenset(unread))

    async def _loaded_topics(self, _: bool) -> list[TopicFigures]:
        broker_id = self._broker.membership.ref.id
        return [loaded.topic_figures(topic, broker_id) async for topic in time_sliced(self._broker.loaded)]

    async def _loaded_topic(self, text: str) -> _LoadedTopic:
        def is_part(other: TopicName) -> bool:
            return other.local.startswith(name.local) and name in (other, other.base)

        name, broker_id = TopicName.parse_any(text), self._broker.membership.ref.id
        topics = [topic async for topic in time_sliced(self._broker.loaded) if is_part(topic.name)]
        series = [each async for other, each in time_sliced(list(self._history.series.items())) if is_part(other)]
        whole = self._broker.topics.get(name)
        ledgers = whole.log.index.ledgers if whole else []
        return _LoadedTopic(
            [loaded.topic_figures(topic, broker_id) async for topic in time_sliced(topics)],
            list(islice((each for topic in topics for each in loaded.producers_of(topic)), MAX_LISTED)),
            list(islice((each for topic in topics for each in loaded.consumers_of(topic)), MAX_LISTED)),
            [ledger_figures(each, is_end_known=True) for each in ledgers[-MAX_LISTED:]],
            len(ledgers),
            await added_up(series, int(clock.time() // TICK_S) - TICKS + 1),
        )


@asynccontextmanager
async def _deadline() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_DEADLINE_S):
            yield
    except TimeoutError:
        raise Unavailable(
            f"cannot list topics: the metadata store gave no answer in {_DEADLINE_S:.0f} s. Run `turnout admin health`"
        ) from None

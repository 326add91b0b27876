"""Searches, sorts and pages the figures of topics and subscriptions. No I/O."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, TypeVar

from turnout.broker.topic_overview.figures import SubscriptionFigures, TopicFigures
from turnout.runtime.tasks import time_sliced

Row = TypeVar("Row")


class SubscriptionRow(NamedTuple):
    topic: TopicFigures
    subscription: SubscriptionFigures


TOPIC_ORDERS: Final[Mapping[str, Callable[[TopicFigures], Any]]] = {
    "backlog": lambda row: row.backlog.messages,
    "topic": lambda row: row.topic,
    "msgRateIn": lambda row: row.msg_rate_in,
    "msgRateOut": lambda row: row.msg_rate_out,
    "storageSize": lambda row: row.storage_size,
    "producers": lambda row: row.producers,
    "consumers": lambda row: row.consumers,
    "subscriptions": lambda row: len(row.subscriptions),
}
PARTITION_ORDERS: Final = {**TOPIC_ORDERS, "topic": lambda row: int(row.topic.rpartition("-")[2])}
SUBSCRIPTION_ORDERS: Final[Mapping[str, Callable[[SubscriptionRow], Any]]] = {
    "backlog": lambda row: row.subscription.backlog.messages,
    "topic": lambda row: row.topic.topic,
    "name": lambda row: row.subscription.name,
    "backlogSize": lambda row: row.subscription.backlog_size,
    "msgRateOut": lambda row: row.subscription.msg_rate_out,
    "consumers": lambda row: row.subscription.consumers,
    "unackedMessages": lambda row: row.subscription.unacked_messages,
    "lastActiveAt": lambda row: row.subscription.last_active_at,
}
"""Each table is by the name of a row's field in the answer."""


@dataclass(frozen=True)
class ListingFilter:
    tenants: frozenset[str] | None = None
    """Those that the caller may see. None stands for all."""
    namespace: str = ""
    words: tuple[str, ...] = ()
    """In lower case. A row must have each, in its topic's name after `://` or in its subscription's."""

    def shows_namespace(self, namespace: str) -> bool:
        return self.tenants is None or namespace.partition("/")[0] in self.tenants

    def matches(self, topic: str, subscription: str = "") -> bool:
        namespace = (path := topic.partition("://")[2]).rpartition("/")[0]
        if not self.shows_namespace(namespace) or self.namespace not in ("", namespace):
            return False
        return all(word in f"{path} {subscription}".lower() for word in self.words)


class PageRequest(NamedTuple):
    sort: str
    descending: bool
    offset: int
    limit: int


async def matching_topics(topics: Iterable[TopicFigures], wanted: ListingFilter) -> list[TopicFigures]:
    return [each async for each in time_sliced(topics) if wanted.matches(each.topic)]


async def matching_subscriptions(topics: Iterable[TopicFigures], wanted: ListingFilter) -> list[SubscriptionRow]:
    rows = (SubscriptionRow(topic, each) for topic in topics for each in topic.subscriptions)
    return [row async for row in time_sliced(rows) if wanted.matches(row.topic.topic, row.subscription.name)]


async def page_of(rows: Sequence[Row], orders: Mapping[str, Callable[[Row], Any]], page: PageRequest) -> list[Row]:
    """Rows that tie stay in the order in which they came, in either direction, so that no page repeats one."""
    keys = [orders[page.sort](row) async for row in time_sliced(rows)]
    order = sorted(range(len(rows)), key=keys.__getitem__, reverse=page.descending)
    return [rows[at] for at in order[page.offset : page.offset + page.limit]]

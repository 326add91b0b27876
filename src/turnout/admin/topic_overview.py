"""The routes that search and sort the whole cluster's topics and subscriptions, and show one topic. None loads one."""

from collections.abc import Iterable
from typing import Any, Final

import msgspec

from turnout.admin.http.routing import ADMIN, AdminRequest, Routes
from turnout.auth.principals import Access
from turnout.broker.topic_overview import listing
from turnout.broker.topic_overview.figures import TopicFigures
from turnout.broker.topic_overview.history import TICK_S, TICKS
from turnout.broker.topic_overview.listing import ListingFilter, PageRequest, SubscriptionRow
from turnout.broker.topic_overview.service import MAX_LISTED, ClusterTopics, Completeness
from turnout.errors import BadRequest
from turnout.protocol.names import NamespaceName
from turnout.runtime import clock
from turnout.runtime.tasks import time_sliced

routes = Routes(f"{ADMIN}/overview")

Json = dict[str, Any]
_DEFAULT_ROWS: Final = 50
_MAX_ROWS: Final = 500
_MAX_WORDS: Final = 10
_ASCENDING: Final = ("topic", "name")
"""Unless told otherwise, names are sorted from A to Z, and figures from the largest to the smallest."""


@routes.add("GET", "/topics", Access.CLIENT)
async def list_topics(call: AdminRequest) -> object:
    """A partitioned topic is one row. A tenant's admin gets the topics of that tenant."""
    wanted, page = await _filter(call), _page(call, listing.TOPIC_ORDERS)
    found = await call.topic_overview.all_topics()
    rows = await listing.matching_topics(found.topics, wanted)
    shown = await listing.page_of(rows, listing.TOPIC_ORDERS, page)
    return {"topics": list(map(_topic_row, shown)), "total": len(rows), **await _context(call, found, wanted)}


@routes.add("GET", "/subscriptions", Access.CLIENT)
async def list_subscriptions(call: AdminRequest) -> object:
    wanted, page = await _filter(call), _page(call, listing.SUBSCRIPTION_ORDERS)
    found = await call.topic_overview.all_topics()
    rows = await listing.matching_subscriptions(found.topics, wanted)
    if call.flag("withoutConsumers"):
        rows = [row async for row in time_sliced(rows) if not row.subscription.consumers]
    shown = map(_subscription_row, await listing.page_of(rows, listing.SUBSCRIPTION_ORDERS, page))
    return {"subscriptions": list(shown), "total": len(rows), **await _context(call, found, wanted)}


@routes.add("GET", "/non-persistent/{tenant}/{namespace}/{topic}", Access.TENANT_ADMIN)
@routes.add("GET", "/persistent/{tenant}/{namespace}/{topic}", Access.TENANT_ADMIN)
async def show_topic(call: AdminRequest) -> object:
    """The parameters that sort and page a listing here apply to the topic's partitions."""
    page = _page(call, listing.PARTITION_ORDERS)
    found = await call.topic_overview.one_topic(call.topic)
    rows = await listing.matching_subscriptions([found.figures], ListingFilter())
    behind = await listing.page_of(rows, listing.SUBSCRIPTION_ORDERS, PageRequest("backlog", True, 0, MAX_LISTED))
    partitions = await listing.page_of(found.partitions, listing.PARTITION_ORDERS, page)
    samples = [{"at": tick * TICK_S * 1000, **msgspec.to_builtins(it)} for tick, it in sorted(found.history.items())]
    return {
        "summary": _topic_row(found.figures),
        "partitions": list(map(_topic_row, partitions)),
        "subscriptions": list(map(_subscription_row, behind)),
        "producers": found.producers,
        "consumers": found.consumers,
        "ledgers": found.ledgers,
        "ledgerCount": found.ledger_count,
        "history": {"intervalSeconds": TICK_S, "spanSeconds": TICK_S * TICKS, "samples": samples},
        "takenAt": clock.time_ms(),
        **_lacking(call, found.completeness, len(found.completeness.unread)),
    }


async def _filter(call: AdminRequest) -> ListingFilter:
    tenants = await call.visible_tenants()
    if len(words := call.query.get("search", "").lower().split()) > _MAX_WORDS:
        raise BadRequest(f"search may have at most {_MAX_WORDS} words, not {len(words)}")
    namespace = str(NamespaceName.parse(text)) if (text := call.query.get("namespace")) else ""
    return ListingFilter(tenants, namespace, tuple(word.rpartition("://")[2] for word in words))


def _page(call: AdminRequest, orders: Iterable[str]) -> PageRequest:
    if (sort := call.query.get("sort", "backlog")) not in orders:
        raise BadRequest(f"sort must be one of {', '.join(orders)}, not {sort[:40]!r}")
    if (order := call.query.get("order", "asc" if sort in _ASCENDING else "desc")) not in ("asc", "desc"):
        raise BadRequest(f"order must be asc or desc, not {order[:40]!r}")
    if (limit := call.number("limit", low=1) if "limit" in call.query else _DEFAULT_ROWS) > _MAX_ROWS:
        raise BadRequest(f"limit may be at most {_MAX_ROWS}, not {limit}. Ask for the next rows with offset")
    return PageRequest(sort, order == "desc", call.number("offset") if "offset" in call.query else 0, limit)


async def _context(call: AdminRequest, found: ClusterTopics, wanted: ListingFilter) -> Json:
    visible = ListingFilter(wanted.tenants)
    unread = sum([visible.matches(topic) async for topic in time_sliced(found.completeness.unread)])
    namespaces = list(filter(wanted.shows_namespace, found.namespaces))
    return {"namespaces": namespaces, "takenAt": found.taken_at_ms, **_lacking(call, found.completeness, unread)}


def _lacking(call: AdminRequest, completeness: Completeness, unread: int) -> Json:
    joined = bool(call.cluster.joining.pulsar)
    return {"silentBrokers": completeness.silent_brokers, "unreadTopics": unread, "joinedWithPulsar": joined}


def _topic_row(topic: TopicFigures) -> Json:
    behind = topic.furthest_behind
    return {
        "topic": topic.topic,
        "state": topic.state,
        "partitions": topic.partitions,
        "brokers": topic.brokers,
        "producers": topic.producers,
        "consumers": topic.consumers,
        "subscriptions": len(topic.subscriptions),
        "msgRateIn": topic.msg_rate_in,
        "msgRateOut": topic.msg_rate_out,
        "msgThroughputIn": topic.msg_throughput_in,
        "backlog": topic.backlog,
        "furthestBehind": behind.name if behind and behind.backlog.messages else None,
        "storageSize": topic.storage_size,
        "endUnknown": topic.end_unknown,
        "entriesByStorage": topic.entries_by_storage,
        "problem": topic.problem or next((each.problem for each in topic.subscriptions if each.problem), None),
    }


def _subscription_row(row: SubscriptionRow) -> Json:
    return {"topic": row.topic.topic, "state": row.topic.state, **msgspec.to_builtins(row.subscription)}

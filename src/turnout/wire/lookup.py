"""Requests that belong to no producer or consumer: lookups and topic lists."""

from typing import Final

from turnout.broker import peer_lookup
from turnout.broker.broker import LOOKUPS, Broker
from turnout.errors import NotAllowed
from turnout.net.urls import split_hosts
from turnout.protocol.frames import encode
from turnout.protocol.names import NamespaceName, TopicName, as_text
from turnout.protocol.pb import wire_pb2 as wire
from turnout.wire.topic_list_cache import TopicLists

_DOMAINS: Final = {0: (True,), 1: (False,)}
"""By a listing's mode: whether its topics are persistent. Any other mode has both."""
_COORDINATORS: Final = TopicName.parse("pulsar/system/transaction_coordinator_assign")
"""The first thing that a client with transactions asks about."""
NO_TRANSACTIONS: Final = "Turnout does not support transactions"


async def lookup(broker: Broker, request: wire.Lookup) -> bytes:
    if urls := await peer_lookup.peer_urls(broker, topic := TopicName.parse_any(request.topic)):
        url, url_tls = (split_hosts(each)[0] or None for each in urls)
        redirect = wire.LookupResponse(
            request_id=request.request_id, answer=wire.LookupResponse.REDIRECT, url=url, url_tls=url_tls
        )
        return encode(lookup_response=redirect)
    owner = (found := await broker.lookup(topic)).listener(as_text(request.listener))
    LOOKUPS.inc(not found.is_pulsar)
    answer = wire.LookupResponse(
        request_id=request.request_id,
        answer=wire.LookupResponse.REDIRECT if found.is_pulsar else wire.LookupResponse.CONNECT,
        url=owner.url or owner.url_tls,
        url_tls=owner.url_tls,
        authoritative=not found.is_pulsar,
    )
    return encode(lookup_response=answer)


async def partitions(broker: Broker, request: wire.Partitions) -> bytes:
    if (topic := TopicName.parse_any(request.topic)) == _COORDINATORS and not broker.cluster.joining.pulsar:
        raise NotAllowed(NO_TRANSACTIONS)
    count = await peer_lookup.describe(
        broker, topic, may_create=request.may_create_topic, may_ask=not request.from_broker
    )
    answer = wire.PartitionsResponse(request_id=request.request_id, partitions=count, failed=False)
    return encode(partitions_response=answer)


async def list_topics(lists: TopicLists, request: wire.ListTopics) -> bytes:
    namespace, names = NamespaceName.parse(request.namespace), list[str]()
    for persistent in _DOMAINS.get(request.mode, (True, False)):
        names += await lists.names(namespace, persistent)
    return encode(list_topics_response=wire.ListTopicsResponse(request_id=request.request_id, topics=names))


async def refuse_transactions(broker: Broker, request: wire.Request) -> bytes:
    raise NotAllowed(NO_TRANSACTIONS)

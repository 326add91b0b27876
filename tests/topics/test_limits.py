"""Each policy, set on a topic under its clients."""

import time
from datetime import timedelta

import pulsar
import pytest

from tests.support.messaging import numbers, path, publish, receive, stored, subscribe, subscription_stats, texts
from tests.support.peer import entry, ids, said, send_frame
from turnout.client.admin import AdminError
from turnout.protocol.pb import wire_pb2 as wire

SETTINGS = {"backlogQuotaCheckIntervalInSeconds": 0.05, "brokerDeleteInactiveTopicsFrequencySeconds": 0.1}


@pytest.fixture
def policy(cluster, topic):
    cluster.admin.put(path(topic))
    return lambda route, value, **query: cluster.admin.post(f"{path(topic)}/{route}", value, **query)


def test_producers_consumers_and_subscriptions_are_counted(cluster, client, topic, policy):
    for route, limit in {"maxProducers": 1, "maxConsumers": 3, "maxConsumersPerSubscription": 2}.items():
        policy(route, limit)
    held = [client.create_producer(topic), *(subscribe(client, topic, "Shared", name) for name in "aa")]
    with pytest.raises(pulsar.ProducerBusy):
        client.create_producer(topic)
    with pytest.raises(pulsar.ConsumerBusy):
        subscribe(client, topic, "Shared", "a")
    held.append(subscribe(client, topic, name="b"))
    with pytest.raises(pulsar.ConsumerBusy):
        subscribe(client, topic, name="c")
    held.pop().close()
    policy("maxSubscriptionsPerTopic", 2)
    with pytest.raises(pulsar.NotAllowedError):
        subscribe(client, topic, name="c")
    assert cluster.admin.get(f"{path(topic)}/subscriptions") == ["a", "b"]


def test_a_namespace_can_limit_its_topics(cluster, client):
    cluster.admin.put("/namespaces/public/small", {"max_topics_per_namespace": 3})
    cluster.admin.put("/persistent/public/small/pair/partitions", 2)
    client.create_producer("public/small/third")
    with pytest.raises(pulsar.NotAllowedError):
        client.create_producer("public/small/fourth")
    with pytest.raises(AdminError, match="may have 3 topics"):
        cluster.admin.post("/persistent/public/small/pair/partitions", 3)


def test_subscriptions_can_be_limited_to_those_that_exist_and_to_some_types(cluster, client, connect, topic, policy):
    policy("autoSubscriptionCreation", {"allowAutoSubscriptionCreation": False})
    policy("subscriptionTypesEnabled", ["Shared"])
    peer_request = {"topic": topic, "subscription": "sub", "type": 1, "consumer_id": 0}
    assert connect().ask("subscribe", "error", **peer_request).code == wire.SUBSCRIPTION_NOT_FOUND
    cluster.admin.put(f"{path(topic)}/subscription/sub")
    with pytest.raises(pulsar.NotAllowedError):
        subscribe(client, topic)
    subscribe(client, topic, "Shared")


def test_a_message_that_is_too_large_or_too_late_fails_alone(client, connect, topic, policy):
    policy("maxMessageSize", 1000)
    policy("delayedDelivery", {"active": True, "maxDeliveryDelayInMillis": 60_000})
    subscribe(client, topic).close()
    producer = client.create_producer(topic)
    for refused in ({"content": bytes(2000)}, {"content": b"", "deliver_after": timedelta(hours=1)}):
        with pytest.raises(pulsar.ChecksumError):
            producer.send(**refused)
    producer.send(b"fits")
    (peer := connect()).produce(topic)
    peer.write(send_frame(entry("x" * 2000)))
    error = peer.expect("send_error")
    assert (error.code, "maxMessageSize is 1000" in error.reason) == (wire.NOT_ALLOWED, True)
    assert stored(client, topic) == ["fits"]
    with pytest.raises(AdminError, match="broker's own maxMessageSize"):
        policy("maxMessageSize", 2**30)


def test_turning_delays_off_releases_what_waits(cluster, client, topic, policy):
    consumer = subscribe(client, topic, "Shared")
    client.create_producer(topic).send(b"tomorrow", deliver_after=timedelta(days=1))
    cluster.wait_until(lambda: subscription_stats(cluster, topic)["msgDelayed"])
    policy("delayedDelivery", {"active": False})
    assert texts(receive(consumer, 1)) == ["tomorrow"]


def test_a_subscription_waits_when_its_consumers_hold_too_much(client, connect, topic, policy):
    policy("maxUnackedMessagesOnSubscription", 4)
    peers = [connect().subscribe(topic, "Shared") for _ in range(2)]
    publish(client, topic, numbers(10))
    held = [peer.take_all() for peer in peers]
    assert sorted(said(held[0] + held[1])) == numbers(4)
    peer, taken = max(zip(peers, held, strict=True), key=lambda pair: len(pair[1]))
    peer.ack(ids(taken[:1]))
    assert said(peers[0].take_all() + peers[1].take_all()) == ["4"]


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
@pytest.mark.parametrize("route", ["dispatchRate", "subscriptionDispatchRate"])
def test_a_dispatch_rate_is_shared_by_a_topic_and_not_by_subscriptions(
    cluster, client, connect, topic, policy, route, kind
):
    policy(route, {"dispatchThrottlingRateInMsg": 3, "ratePeriodInSecond": 10**6})
    peers = [connect().subscribe(topic, kind, subscription=name) for name in "ab"]
    publish(client, topic, numbers(10))
    first = [peer.take_all() for peer in peers]
    assert sum(map(len, first)) == (3 if route == "dispatchRate" else 6)
    policy(route, {"dispatchThrottlingRateInByte": 300})
    for peer, taken in zip(peers, first, strict=True):
        assert said(taken + peer.take(10 - len(taken))) == numbers(10)


def test_a_relative_dispatch_rate_keeps_up_with_what_is_published(client, connect, topic, policy):
    policy(
        "dispatchRate", {"dispatchThrottlingRateInMsg": 1, "ratePeriodInSecond": 10**6, "relativeToPublishRate": True}
    )
    peer = connect().subscribe(topic)
    peer.take_all()
    publish(client, topic, numbers(20))
    assert said(peer.take(20)) == numbers(20)


def test_a_publish_rate_holds_receipts_back_but_not_the_connection_or_an_unload(
    cluster, client, connect, topic, policy
):
    policy("publishRate", {"publishThrottlingRateInByte": 1})
    subscribe(client, topic).close()
    (peer := connect()).produce(topic)
    peer.write(b"".join(send_frame(entry(text.ljust(500), n), n) for n, text in enumerate(numbers(5))))
    assert peer.expect("send_receipt").sequence_id == 0
    peer.ask("lookup", "lookup_response", topic=topic)
    assert len(stored(client, topic)) == 1
    cluster.admin.put(f"{path(topic)}/unload")
    assert [peer.expect("send_receipt").sequence_id for _ in range(4)] == [1, 2, 3, 4]
    assert "was not closed in time" not in cluster.brokers[0].log()


def test_a_publish_rate_lets_everything_through_in_order_and_no_sooner(client, topic, policy):
    policy("publishRate", {"publishThrottlingRateInMsg": 100})
    subscribe(client, topic).close()
    began = time.monotonic()
    publish(client, topic, numbers(150), batch=5)
    assert time.monotonic() - began > 0.4
    assert stored(client, topic) == numbers(150)


def test_a_full_backlog_holds_a_producer_until_it_is_consumed(cluster, client, topic, policy):
    policy("backlogQuota", {"limitSize": 1000, "policy": "producer_request_hold"})
    consumer, producer = subscribe(client, topic), client.create_producer(topic)
    producer.send(bytes(2000))
    cluster.wait_until(lambda: not cluster.admin.get(f"{path(topic)}/stats")["publishers"])
    with pytest.raises(pulsar.ProducerBlockedQuotaExceededError):
        client.create_producer(topic)
    producer.send_async(b"held", None)
    consumer.acknowledge(receive(consumer, 1)[0])
    assert texts(receive(consumer, 1)) == ["held"]


def test_an_old_backlog_can_refuse_producers(cluster, client, connect, topic, policy):
    subscribe(client, topic).close()
    (peer := connect()).produce(topic)
    peer.send("old", publish_time_ms=1000)
    policy("backlogQuota", {"limitTime": 3600, "policy": "producer_exception"}, backlogQuotaType="message_age")
    peer.expect("close_producer")
    with pytest.raises(pulsar.ProducerBlockedQuotaExceededException):
        client.create_producer(topic)


def test_eviction_drops_the_oldest_and_no_more(cluster, client, connect, topic, policy):
    subscribe(client, topic).close()
    (peer := connect()).produce(topic)
    for text in numbers(20):
        peer.send(text.ljust(977), publish_time_ms=1000 if int(text) < 3 else 2 * 10**12)
    policy("backlogQuota", {"limitTime": 60, "policy": "consumer_backlog_eviction"}, backlogQuotaType="message_age")
    cluster.wait_until(lambda: subscription_stats(cluster, topic)["msgBacklog"] == 17)
    policy("backlogQuota", {"limitSize": 10_500, "policy": "consumer_backlog_eviction"})
    cluster.wait_until(lambda: subscription_stats(cluster, topic)["msgBacklog"] == 9)
    assert said(connect().subscribe(topic).take(1))[0].strip() == "11"


def test_only_topics_that_nobody_needs_are_deleted_as_inactive(cluster, client):
    def topic(name):
        return f"persistent://public/idle/{name}"

    cluster.admin.put(namespace := "/namespaces/public/idle")
    producer = client.create_producer(topic("written"))
    for name in ("behind", "caught-up"):
        subscribe(client, topic(name)).close()
    for name in ("behind", "retained", "compacted", "unwanted"):
        publish(client, topic(name), ["kept"], key=str)
    cluster.admin.put("/persistent/public/idle/never-loaded")
    cluster.admin.put("/persistent/public/idle/compacted/compaction")
    cluster.admin.post(
        "/persistent/public/idle/retained/retention", {"retentionTimeInMinutes": 9, "retentionSizeInMB": 9}
    )
    left = {"written", "behind", "retained", "compacted"}
    for mode, also in (("delete_when_no_subscriptions", {"caught-up"}), ("delete_when_subscriptions_caught_up", set())):
        cluster.admin.post(
            f"{namespace}/inactiveTopicPolicies", {"deleteWhileInactive": True, "inactiveTopicDeleteMode": mode}
        )
        cluster.wait_until(
            lambda also=also: set(cluster.admin.get(f"{namespace}/topics")) == set(map(topic, left | also))
        )
    producer.send(b"never disturbed")

import pulsar
import pytest

from tests.support.messaging import numbers, publish, receive, subscribe, texts
from tests.support.refusals import refusal
from tests.support.regions import held, new_namespace, send, settle, topics_in
from turnout.testing import wait_until

REGIONS = {"names": ("us", "eu", "ap"), "settings": {"replicatedSubscriptionsSnapshotFrequencyMillis": 50}}


def consume(cluster, topic, kind="Exclusive", **options):
    return subscribe(cluster.shared_client, topic, kind, replicate_subscription_state_enabled=True, **options)


def take(consumer, count):
    for message in (taken := receive(consumer, count)):
        consumer.acknowledge(message)
    return texts(taken)


def stats(cluster, topic, name="sub"):
    if topic.rpartition("/")[2] not in topics_in(cluster, topic.rpartition("/")[0]):
        return {}
    return cluster.admin.get(f"/persistent/{topic}/stats")["subscriptions"].get(name, {})


def wait_for_backlog(cluster, topic, entries, name="sub"):
    wait_until(lambda: stats(cluster, topic, name).get("msgBacklog") == entries)


def wait_for_reports(source, cluster, topic):
    """Reports go in rounds, and in order. So when two new subscriptions have appeared, earlier ones have been heard."""
    for _ in range(2):
        name = f"probe-{len(cluster.admin.get(f'/persistent/{topic}/subscriptions'))}"
        source.admin.put(f"/persistent/{topic}/subscription/{name}", replicated=True)
        wait_until(lambda name=name: stats(cluster, topic, name))


def after_failover(cluster, topic):
    """What a consumer gets there."""
    consumer = consume(cluster, topic, initial_position=pulsar.InitialPosition.Latest)
    send(cluster, topic, ["end"], disable_replication=True)
    found = list(iter(lambda: texts(receive(consumer, 1))[0], "end"))
    consumer.close()
    return found


def test_a_consumer_goes_on_where_it_stopped(regions, topic):
    us, eu, ap = regions
    consumer = consume(us, topic)
    send(us, topic, numbers(10))
    assert take(consumer, 6) == numbers(6)
    consumer.close()
    settle(us, topic)
    for cluster in (eu, ap):
        wait_for_backlog(cluster, topic, 4)
        assert stats(cluster, topic)["isReplicated"]
    assert after_failover(eu, topic) == numbers(6, 10)


def test_an_idle_subscription_that_acked_all_sees_nothing_again_and_stores_nothing(regions, namespace, topic):
    us, eu, _ = regions
    consumer = consume(us, topic)
    for cluster in regions:
        publish(cluster.shared_client, topic, numbers(20), batch=10)
    take(consumer, 60)
    consumer.close()
    for cluster in regions:
        settle(cluster, topic)
    wait_for_backlog(eu, topic, 0)
    wait_for_reports(us, eu, topic)
    assert [each.admin.get(f"/persistent/{topic}/internalStats")["numberOfEntries"] for each in regions] == [6, 6, 6]
    assert after_failover(eu, topic) == []


def test_regions_that_store_in_different_orders_skip_and_repeat_nothing(regions, topic):
    us, eu, ap = regions
    consumer = consume(us, topic)
    wait_for_backlog(eu, topic, 0)
    regions.link("eu", "us").cut()
    regions.link("ap", "eu").cut()
    send(eu, topic, ["eu, which us never got"])
    send(ap, topic, ["ap, which eu gets late"])
    send(us, topic, ["us"])
    assert sorted(take(consumer, 2)) == ["ap, which eu gets late", "us"]
    wait_for_backlog(us, topic, 0)
    wait_for_reports(us, eu, topic)
    regions.link("us", "eu").cut()
    eu.admin.put(f"/persistent/{topic}/unload")
    regions.link("ap", "eu").heal()
    settle(ap, topic)
    wait_for_backlog(eu, topic, 1)
    assert after_failover(eu, topic) == ["eu, which us never got"]


def test_a_message_that_stayed_in_the_other_region_is_not_skipped(regions, topic):
    us, eu, _ = regions
    consumer = consume(us, topic)
    wait_for_backlog(eu, topic, 0)
    send(eu, topic, ["first"])
    send(eu, topic, ["local"], disable_replication=True)
    send(eu, topic, ["for ap"], replication_clusters=["ap"])
    send(eu, topic, ["for us"], replication_clusters=["us"])
    assert take(consumer, 2) == ["first", "for us"]
    wait_for_backlog(eu, topic, 2)
    assert after_failover(eu, topic) == ["local", "for ap"]


def test_what_predates_the_replication_is_owed_only_to_a_subscription_that_was_there(regions):
    us, eu, _ = regions
    topic = f"{(namespace := new_namespace(us, eu))}/orders"
    subscribe(eu.shared_client, topic).close()
    send(eu, topic, ["old"])
    regions.replicate(namespace, among=["us", "eu"])
    consumers = [consume(us, topic), consume(us, topic, name="new")]
    send(eu, topic, ["shared"])
    assert [take(consumer, 1) for consumer in consumers] == [["shared"], ["shared"]]
    wait_for_backlog(eu, topic, 0, "new")
    wait_for_backlog(eu, topic, 1)
    assert after_failover(eu, topic) == ["old"]


def test_acks_behind_a_hole_come_again_and_the_hole_is_not_skipped(regions, topic):
    us, eu, _ = regions
    consumer = consume(us, topic, "Shared")
    send(us, topic, numbers(5))
    for message in receive(consumer, 5):
        if message.data() != b"2":
            consumer.acknowledge(message)
    consumer.close()
    settle(us, topic)
    wait_for_backlog(eu, topic, 3)
    assert after_failover(eu, topic) == ["2", "3", "4"]


def test_the_position_advances_for_a_consumer_far_behind_its_producers(regions, topic):
    us, eu, _ = regions
    consumer = consume(us, topic, receiver_queue_size=10)
    for _ in range(2):
        for cluster in (us, eu):
            publish(cluster.shared_client, topic, numbers(1000))
            settle(cluster, topic)
    us.admin.put(f"/persistent/{topic}/unload")
    for left in (3300, 2600, 1900):
        take(consumer, 700)
        wait_until(lambda left=left: stats(us, topic)["msgBacklog"] <= left + 20)
        wait_until(lambda: stats(eu, topic)["msgBacklog"] == stats(us, topic)["msgBacklog"])


def test_a_consumer_fails_over_and_back(regions, topic):
    us, eu, ap = regions
    consume(us, topic).close()
    send(us, topic, numbers(9))
    settle(us, topic)
    for done, cluster in enumerate((us, eu, us)):
        wait_for_backlog(cluster, topic, 9 - 3 * done)
        consumer = consume(cluster, topic)
        assert take(consumer, 3) == numbers(3 * done, 3 * done + 3)
        consumer.close()
    wait_for_backlog(ap, topic, 0)


def test_old_news_from_another_region_does_not_undo_a_seek(regions, topic):
    us, eu, _ = regions
    consumer = consume(us, topic)
    send(us, topic, numbers(5))
    take(consumer, 5)
    consumer.close()
    settle(us, topic)
    wait_for_backlog(eu, topic, 0)
    eu.admin.post(f"/persistent/{topic}/subscription/sub/resetcursor", {"ledgerId": -1, "entryId": -1})
    eu.admin.put(f"/persistent/{topic}/unload")
    wait_for_reports(us, eu, topic)
    assert after_failover(eu, topic) == numbers(5)


def test_a_subscription_that_was_turned_off_in_one_region_is_left_alone(regions, topic):
    us, eu, ap = regions
    path = f"/persistent/{topic}/subscription/sub/replicatedSubscriptionStatus"
    consumer = consume(us, topic)
    wait_for_backlog(eu, topic, 0)
    eu.admin.post(path, False)
    send(us, topic, ["one"])
    settle(us, topic)
    take(consumer, 1)
    wait_for_backlog(ap, topic, 0)
    wait_for_reports(us, eu, topic)
    assert stats(eu, topic)["msgBacklog"] == 1
    assert [list(each.admin.get(path).values()) for each in (us, eu)] == [[True], [False]]


def test_a_deleted_subscription_stays_deleted_and_the_idle_topic_can_go(regions, namespace, topic):
    us, eu, _ = regions
    consumer = consume(us, topic)
    send(us, topic, ["one"])
    settle(us, topic)
    take(consumer, 1)
    wait_for_backlog(eu, topic, 0)
    consumer.unsubscribe()
    eu.admin.put(f"/persistent/{topic}/unload")
    wait_for_reports(eu, us, topic)
    assert not stats(us, topic)
    assert held(us, topic) == ["one"]
    for cluster in regions:
        cluster.admin.post(f"/namespaces/{namespace}/replication", [cluster.name])
    wait_until(lambda: not us.admin.get(f"/persistent/{topic}/stats")["replication"])
    us.admin.delete(f"/persistent/{topic}")
    assert topics_in(us, namespace) == []


def test_each_partition_and_each_new_one_is_replicated(regions, topic):
    us, eu, _ = regions
    us.admin.put(f"/persistent/{topic}/partitions", 1)
    us.admin.put(f"/persistent/{topic}/subscription/sub", replicated=True)
    us.admin.post(f"/persistent/{topic}/partitions", 2)
    status = us.admin.get(f"/persistent/{topic}/subscription/sub/replicatedSubscriptionStatus")
    assert status == {f"persistent://{topic}-partition-{index}": True for index in range(2)}
    wait_until(lambda: stats(eu, f"{topic}-partition-1").get("isReplicated"))


@pytest.mark.parametrize(("name", "status"), [("none", 404), ("reader", 405)])
def test_only_a_durable_subscription_can_be_replicated(regions, topic, name, status):
    us = regions["us"]
    reader = us.shared_client.create_reader(topic, pulsar.MessageId.earliest)
    [readers] = us.admin.get(f"/persistent/{topic}/subscriptions")
    path = f"/persistent/{topic}/subscription/{readers if name == 'reader' else name}/replicatedSubscriptionStatus"
    assert refusal(us.admin.post, path, True).status == status
    reader.close()

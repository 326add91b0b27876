"""A bundle with many topics in use goes a group at a time."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest

from tests.support.freezing import pause_outside_sqlite
from tests.support.peer import Peer, entry, send_frame
from turnout.client.admin import AdminError
from turnout.cluster import paths
from turnout.moves.transfer.grouping import GROUP_SIZE, MAX_GROUPS, PATIENCE_S, in_groups, rest_after
from turnout.protocol.names import TopicName
from turnout.testing import standalone, traffic, wait_until
from turnout.testing.operations import metric, owners_of, transfer

ONE_BUNDLE = {"defaultNumberOfNamespaceBundles": 1}
PARTITIONS = 3 * GROUP_SIZE
PAUSES, LOOKUPS = "turnout_lb_transfer_pause_seconds_count", "pulsar_broker_lookup_answers_total"
TOPICS = [f"persistent://public/default/topic-{number}" for number in range(PARTITIONS)]


@pytest.mark.parametrize("count", [0, 1, GROUP_SIZE, GROUP_SIZE + 1, 100, GROUP_SIZE * MAX_GROUPS + 1, 10_000])
def test_every_topic_is_in_one_of_a_bounded_number_of_groups(count):
    groups = in_groups(topics := list(range(count)))
    assert list(itertools.chain(*groups)) == topics
    assert len(groups) <= MAX_GROUPS
    assert (len(groups) > 1) == (count > GROUP_SIZE)


def test_a_group_and_the_rest_after_it_hold_up_the_next_only_so_long():
    assert [rest_after(share * PATIENCE_S) / PATIENCE_S for share in (0.25, 0.75, 2)] == pytest.approx([0.25, 0.25, 0])


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_transfers_in_a_row_cost_no_anomaly_no_error_and_no_lookup(stores):
    subscriptions = {kind.lower(): kind for kind in ("Exclusive", "Failover", "Shared", "Key_Shared")}
    with standalone(brokers=3, settings=stores | ONE_BUNDLE) as cluster:
        cluster.admin.put("/persistent/public/default/orders/partitions", PARTITIONS)
        with traffic(cluster, "orders", subscriptions=subscriptions, readers=1, rate=100, keys=100) as history:
            lookups, first = metric(cluster, LOOKUPS), cluster.brokers.index(*owners_of(cluster, "orders"))
            for number in range(1, 13):
                transfer(cluster, "orders", to=(broker := cluster.brokers[(first + number) % 3]))
                assert owners_of(cluster, "orders") == [broker]
                if number % 2:  # The others follow at once, and meet clients that are still on their way.
                    history.wait_for_progress(1)
            history.wait_for_progress()
            assert metric(cluster, LOOKUPS) == lookups
            assert metric(cluster, PAUSES) == 12 * PARTITIONS / GROUP_SIZE
        assert history.reread() == history.receipts
        assert history.anomalies() == history.client_errors == []
        assert not any("Traceback" in broker.log() for broker in cluster.brokers)


@contextmanager
def producers_on_first_broker(cluster):
    """One for each topic, in the order in which the topics will go."""
    transfer(cluster, TOPICS[0], to=cluster.brokers[0])
    peers = [Peer(cluster.brokers[0].service_url) for _ in TOPICS]
    try:
        for peer, topic in zip(peers, TOPICS, strict=True):
            peer.produce(topic)
        yield peers
    finally:
        for peer in peers:
            peer.close()


def test_topics_are_served_on_while_the_bundle_is_being_accepted(breakpoints):
    with standalone(brokers=2, settings=ONE_BUNDLE) as cluster, producers_on_first_broker(cluster) as producers:
        breakpoints.hold_after(paths.OWNERS, '"isAccepted":true')
        with ThreadPoolExecutor() as background:
            moving = background.submit(transfer, cluster, TOPICS[0], new := cluster.brokers[1])
            breakpoints.wait_until_held()
            for producer in producers:
                producer.write(send_frame(entry("stored")))
                producer.expect("send_receipt")
            breakpoints.release()
            moving.result()
        assert {producer.expect("close_producer").assigned_url for producer in producers} == {new.service_url}


def test_a_topic_that_is_slow_to_seal_holds_up_only_its_own_group(breakpoints):
    with standalone(brokers=2, settings=ONE_BUNDLE) as cluster, producers_on_first_broker(cluster) as producers:
        old, new = cluster.brokers
        breakpoints.hold_after(paths.log(TopicName.parse(TOPICS[0])), "")
        with ThreadPoolExecutor() as background, closing(Peer(new.service_url)) as early:
            moving = background.submit(transfer, cluster, TOPICS[0], new)
            breakpoints.wait_until_held()
            early.write(early.subscription_request(TOPICS[0]))
            for producer, topic in zip(producers[GROUP_SIZE:], TOPICS[GROUP_SIZE:], strict=True):
                assert producer.expect("close_producer").assigned_url == new.service_url
                assert producer.ask("lookup", "lookup_response", topic=topic).url == new.service_url
                with closing(Peer(new.service_url)) as returned:
                    returned.produce(topic)
                    returned.write(send_frame(entry("stored")))
                    returned.expect("send_receipt")
            assert owners_of(cluster, TOPICS[0]) == [old]
            assert metric(cluster, "pulsar_topics_count") == PARTITIONS - GROUP_SIZE + 1
            breakpoints.release()
            moving.result()
            early.expect("success")
        assert {each.expect("close_producer").assigned_url for each in producers[:GROUP_SIZE]} == {new.service_url}
        assert owners_of(cluster, TOPICS[0]) == [new]


@pytest.mark.slow
@pytest.mark.parametrize("cure", ["resume", "kill"])
def test_a_destination_that_freezes_is_given_no_more_topics(breakpoints, cure):
    with standalone(brokers=2, settings=ONE_BUNDLE) as cluster, producers_on_first_broker(cluster) as producers:
        old, new = cluster.brokers
        breakpoints.hold_after(paths.OWNERS, '"isAccepted":true')
        with ThreadPoolExecutor() as background:
            moving = background.submit(transfer, cluster, TOPICS[0], new)
            breakpoints.wait_until_held()
            pause_outside_sqlite(cluster, new)
            breakpoints.release()
            wait_until(lambda: "waits until its destination answers" in old.log(), 60)
            for producer in producers[GROUP_SIZE:]:
                producer.write(send_frame(entry("stored")))
                producer.expect("send_receipt")
            getattr(new, cure)()
            error = moving.exception()
        assert (owners_of(cluster, TOPICS[0]), bool(error)) == (([new], False) if cure == "resume" else ([old], True))


def test_a_bundle_with_no_clients_goes_all_at_once():
    with standalone(brokers=2, settings=ONE_BUNDLE) as cluster:
        with producers_on_first_broker(cluster):
            pass
        wait_until(lambda: metric(cluster, "pulsar_producers_count") == 0)
        transfer(cluster, TOPICS[0], to=cluster.brokers[1])
        assert metric(cluster, PAUSES) == 1


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("role", ["source", "destination"])
def test_a_broker_that_is_killed_halfway_leaves_the_bundle_to_the_other(stores, breakpoints, role):
    def ask_for_transfer():
        with suppress(AdminError):
            transfer(cluster, "orders", to=destination)

    settings = ONE_BUNDLE | {"metadataStoreSessionTimeoutMillis": 3000, "brokerDeduplicationEnabled": True}
    checked = {"crashes": True, "deduplication": True, "rate": 100, "keys": 100, "send_timeout_s": 120}
    with standalone(brokers=3, settings=stores | settings) as cluster, ThreadPoolExecutor() as background:
        cluster.admin.put("/persistent/public/default/orders/partitions", PARTITIONS)
        transfer(cluster, "orders", to=(source := cluster.brokers[1]))
        destination = cluster.brokers[2]
        victim, survivor = (source, destination) if role == "source" else (destination, source)
        with traffic(cluster, "orders", **checked) as history:
            # Only a seal writes a list of ledgers now, and no cursor's record has the log's identity.
            breakpoints.hold_after(paths.LOGS, "turnout.logId")
            background.submit(ask_for_transfer)
            breakpoints.wait_until_held()
            wait_until(lambda: metric(cluster, PAUSES) == PARTITIONS / GROUP_SIZE - 1)
            victim.kill()
            breakpoints.release()
            wait_until(lambda: owners_of(cluster, "orders") == [survivor], 60)
            history.wait_for_progress(2 * PARTITIONS, 120)
        assert history.reread() == history.receipts
        assert history.anomalies() == []
        assert not any("Traceback" in broker.log() for broker in cluster.brokers)

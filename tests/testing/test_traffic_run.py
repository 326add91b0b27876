"""The checker around real clients and a real broker."""

import time

import pulsar
import pytest

from turnout.testing import standalone, traffic, wait_until
from turnout.testing.history_checker import AnomalyKind
from turnout.testing.traffic_run import TrafficFailed

EVERY_TYPE = {"one": "Exclusive", "spare": "Failover", "any": "Shared", "keyed": pulsar.ConsumerType.KeyShared}


@pytest.fixture(scope="module")
def cluster():
    with standalone() as cluster:
        yield cluster


def kinds(history):
    return {anomaly.kind for anomaly in history.anomalies()}


@pytest.mark.parametrize(("batching", "schema", "partitions"), [(False, None, 0), (True, "avro", 3)])
def test_an_undisturbed_run_is_clean(cluster, batching, schema, partitions):
    topic = f"clean-{partitions}"
    if partitions:
        cluster.admin.put(f"/persistent/public/default/{topic}/partitions", partitions)
    with traffic(
        cluster, topic, subscriptions=EVERY_TYPE, readers=1, batching=batching, schema=schema, rate=1000
    ) as run:
        run.wait_for_progress(100)
    assert run.reread() == run.receipts >= 200
    assert {send.id.partition for send in run.events.sends} == set(range(partitions or 1))
    assert any(send.id.batch for send in run.events.sends) == batching
    assert (run.anomalies(), run.client_errors, run.reconnects) == ([], [], 0)


def test_a_crash_shows_as_reconnects_errors_and_a_pause_but_no_anomaly(cluster):
    with traffic(cluster, "crashed", subscriptions=EVERY_TYPE, readers=1, crashes=True) as history:
        cluster.brokers[0].kill()
        wait_until(lambda: history.client_errors)
        down_s = time.monotonic()
        cluster.brokers[0].start()
        history.wait_for_progress()
    history.reread()
    assert history.anomalies() == []
    assert history.reconnects > 0
    assert history.longest_pause_s >= history.longest_send_pause_s(down_s, down_s) > 0


def test_a_cursor_that_is_set_back_is_a_forgotten_ack(cluster):
    with traffic(cluster, "rewound") as history:
        wait_until(lambda: any(cursor.through.entry > 0 for cursor in history.events.cursors))
        history.wait_for_progress()
        cluster.admin.post("/persistent/public/default/rewound/subscription/sub/resetcursor/0")
        history.wait_for_progress()
    assert kinds(history) == {AnomalyKind.FORGOTTEN_ACK}


def test_a_deleted_topic_has_lost_every_message_and_ack(cluster):
    with traffic(cluster, "deleted") as history:
        pass
    cluster.admin.delete("/persistent/public/default/deleted", force=True)
    assert history.reread() == 0
    assert kinds(history) == {AnomalyKind.LOST, AnomalyKind.FORGOTTEN_ACK}
    assert sum(anomaly.kind == AnomalyKind.LOST for anomaly in history.anomalies()) == history.receipts


def test_clients_that_are_refused_fail_the_run_with_the_reason(cluster):
    cluster.client().subscribe("taken", "sub")
    with pytest.raises(TrafficFailed, match="ConsumerBusy"), traffic(cluster, "taken"):
        pass

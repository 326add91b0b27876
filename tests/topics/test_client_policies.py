"""The policies on how clients subscribe and encrypt, and on how long an unused subscription or snapshot lasts."""

import pulsar
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.messaging import path, publish, receive, subscribe, subscription_stats, texts
from tests.support.peer import entry, send_frame
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import wait_until

SETTINGS = {"retentionCheckIntervalInSeconds": 0.1}


@pytest.fixture
def keys(tmp_path):
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    (tmp_path / "private").write_bytes(private)
    (tmp_path / "public").write_bytes(
        key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    return pulsar.CryptoKeyReader(str(tmp_path / "public"), str(tmp_path / "private"))


def test_a_namespace_that_requires_encryption_takes_nothing_else(cluster, client, connect, keys):
    cluster.admin.put("/namespaces/public/secret")
    topic, earlier, liar = "public/secret/orders", connect(), connect()
    consumer = subscribe(client, topic, crypto_key_reader=keys)
    earlier.produce(topic)
    cluster.admin.post("/namespaces/public/secret/encryptionRequired", True)
    earlier.expect("close_producer")
    with pytest.raises(pulsar.NotAllowedError):
        client.create_producer(topic)
    liar.produce(topic, is_encrypted=True)
    liar.write(send_frame(entry("in the clear")))
    assert "must be encrypted" in liar.expect("send_error").reason
    publish(client, topic, ["hidden"], encryption_key="key", crypto_key_reader=keys)
    assert texts(receive(consumer, 1)) == ["hidden"]


def test_one_consumer_may_subscribe_only_as_often_as_the_rate_allows(cluster, client, connect, topic):
    cluster.admin.put(path(topic))
    cluster.admin.post(
        f"{path(topic)}/subscribeRate", {"subscribeThrottlingRatePerConsumer": 2, "ratePeriodInSecond": 600}
    )
    for _ in range(2):
        connect().subscribe(topic, consumer_name="restless").leave()
    (third := connect()).write(third.subscription_request(topic, consumer_name="restless"))
    assert third.expect("error").reason.startswith("Subscribe limited by subscribe rate")
    assert subscribe(client, topic, consumer_name="another").is_connected()


def test_sequence_ids_are_saved_at_the_snapshot_interval(cluster, client, topic):
    def mark():
        return cluster.admin.get(f"{path(topic)}/internalStats")["cursors"]["pulsar.dedup"]["properties"]

    cluster.admin.put(path(topic))
    cluster.admin.post(f"{path(topic)}/deduplicationEnabled", True)
    cluster.admin.post(f"{path(topic)}/deduplicationSnapshotInterval", 3600)
    publish(client, topic, ["a", "b"], producer_name="p")
    assert mark() == {}
    cluster.admin.post(f"{path(topic)}/deduplicationSnapshotInterval", 1)
    wait_until(lambda: mark() == {"p": 1})


def test_a_reader_keeps_its_subscription_properties(cluster, connect, topic):
    connect().subscribe(topic, durable=False, properties=[wire.Pair(key="team", value="billing")])
    assert subscription_stats(cluster, topic)["subscriptionProperties"] == {"team": "billing"}


def test_a_subscription_that_exists_cannot_be_told_to_start_at_a_time(connect, topic):
    connect().subscribe(topic, start_seconds_ago=60).leave()
    (again := connect()).write(again.subscription_request(topic, start_seconds_ago=60))
    assert "cannot be given a start time" in again.expect("error").reason


def test_the_log_says_once_that_a_consumer_discards_messages(cluster, connect, topic):
    consumer = connect().subscribe(topic)
    for _ in range(2):
        consumer.ask("ack", "ack_response", consumer_id=0, cumulative=False, validation_error=1)
    assert cluster.brokers[0].log().count(f"{topic} at {consumer.address} has discarded a message") == 1

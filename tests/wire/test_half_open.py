"""A client whose connection has died unnoticed keeps no one out, and one that lives keeps its place."""

import pulsar
import pytest

from tests.support.messaging import path, publish, receive, subscribe, texts
from turnout.testing.fault_proxy import FaultProxy

SETTINGS = {"connectionLivenessCheckTimeoutMillis": 1000}
LOW_KEYS = pulsar.ConsumerKeySharedPolicy(pulsar.KeySharedMode.Sticky, sticky_ranges=[(0, 65535)])
MODES = pulsar.ProducerAccessMode
pytestmark = pytest.mark.slow


def consuming(kind, **options):
    return lambda client, topic: subscribe(client, topic, kind, **options)


def producing(**options):
    return lambda client, topic: client.create_producer(topic, **options)


@pytest.fixture
def far(cluster):
    """A client, and the link by which it reaches the broker."""
    link = FaultProxy(cluster)
    client = cluster.client(link.service_url, operation_timeout_seconds=2)
    yield client, link
    link.close()
    client.shutdown()


@pytest.mark.parametrize(
    ("holder", "newcomer", "policy", "refusal"),
    [
        (consuming("Exclusive"), consuming("Exclusive"), None, "ConsumerBusy"),
        (consuming("Shared"), consuming("Failover"), None, "ConsumerBusy"),
        (*[consuming("KeyShared", key_shared_policy=LOW_KEYS)] * 2, None, "ConsumerAssignError"),
        (consuming("Shared", name="other"), consuming("Shared"), "maxConsumers", "ConsumerBusy"),
        (producing(producer_name="one"), producing(producer_name="one"), None, "ProducerBusy"),
        (producing(access_mode=MODES.Exclusive), producing(access_mode=MODES.Exclusive), None, "ProducerFenced"),
    ],
    ids=["exclusive", "other type", "sticky", "limit", "named producer", "exclusive producer"],
)
def test_the_holder_is_pinged_and_gives_way_only_if_it_is_dead(
    cluster, client, far, topic, holder, newcomer, policy, refusal
):
    held = holder(far[0], topic)
    if policy:
        cluster.admin.post(f"{path(topic)}/{policy}", 1)
    with pytest.raises(pulsar.PulsarException, match=refusal):
        newcomer(client, topic)
    assert held.is_connected()
    far[1].stall()
    admitted = newcomer(client, topic)
    if isinstance(admitted, pulsar.Producer):
        assert admitted.send(b"hello").entry_id() == 0
    else:
        publish(client, topic, ["hello"])
        assert texts(receive(admitted, 1)) == ["hello"]

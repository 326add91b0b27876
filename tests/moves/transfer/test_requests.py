"""The routes for bundles and brokers."""

import http.client
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import official_client
from tests.support.messaging import path, publish, stored, subscribe
from tests.support.refusals import refusal
from turnout.client.admin import AdminClient
from turnout.testing import standalone, wait_until
from turnout.testing.operations import bundle_of, metric, owners_of, transfer

WHOLE = "0x00000000_0xffffffff"


@pytest.fixture(scope="module")
def cluster():
    with standalone(brokers=2) as running:
        yield running
        assert not any("Traceback" in broker.log() for broker in running.brokers)


@pytest.fixture
def namespace(cluster, request):
    name = f"public/n{abs(hash(request.node.name))}"
    cluster.admin.put(f"/namespaces/{name}", {"bundles": {"numBundles": 1}})
    return name


def owned(cluster, broker):
    return list(cluster.admin.get(f"/brokers/standalone/{broker.id}/ownedNamespaces"))


def test_a_namespace_s_bundles_spread_over_the_brokers(cluster):
    cluster.admin.put("/namespaces/public/spread", {"bundles": {"numBundles": 6}})
    for number in range(60):
        cluster.admin.get(f"/lookup/v2/topic/persistent/public/spread/t{number}")
    assert [sum("/spread/" in bundle for bundle in owned(cluster, broker)) for broker in cluster.brokers] == [3, 3]


def test_an_admin_call_at_another_broker_is_redirected_to_the_owner(cluster):
    owner, other = cluster.brokers
    publish(cluster.client(), "redirected", "a")
    transfer(cluster, "redirected", to=owner)
    for method, route in (
        ("GET", f"{path('redirected')}/stats"),
        ("PUT", f"/namespaces/{bundle_of(cluster, 'redirected')}/unload"),
    ):
        connection = http.client.HTTPConnection(other.id)
        connection.request(method, f"/admin/v2{route}")
        answer = connection.getresponse()
        assert (answer.status, answer.headers["Location"]) == (307, f"{owner.admin_url}/admin/v2{route}")
        connection.close()


def test_a_policy_set_at_one_broker_takes_effect_at_the_owner(cluster, namespace):
    owner, other = cluster.brokers
    topic = f"persistent://{namespace}/t"
    transfer(cluster, topic, to=owner)
    producer = cluster.client().create_producer(topic)
    other.admin.post(f"/namespaces/{namespace}/deduplication", True)
    wait_until(lambda: owner.admin.get(f"/persistent/{namespace}/t/stats")["deduplicationStatus"] == "Enabled")
    producer.close()


def test_an_idle_bundle_is_freed_and_one_in_use_moves(cluster, namespace):
    topic, route = f"persistent://{namespace}/t", f"/namespaces/{namespace}/{WHOLE}/unload"
    cluster.admin.put(route)
    assert owners_of(cluster, topic) == []
    consumer = subscribe(client := cluster.client(), topic)
    publish(client, topic, "a")
    before = owners_of(cluster, topic)
    cluster.admin.put(route)
    assert owners_of(cluster, topic) == [broker for broker in cluster.brokers if broker not in before]
    assert consumer.receive(30_000).data() == b"a"
    client.close()
    cluster.admin.put(route, destinationBroker=before[0].admin_url)
    assert owners_of(cluster, topic) == before
    cluster.admin.put(route)
    assert owners_of(cluster, topic) == []
    assert stored(cluster.client(), topic) == ["a"]


@pytest.mark.parametrize(
    ("route", "query", "status", "reason"),
    [
        ("0x00000000_0x12345678/unload", {}, 412, "has no bundle"),
        ("nonsense/unload", {}, 412, "a bundle looks like"),
        (f"{WHOLE}/unload", {"destinationBroker": "../leader"}, 409, "no such broker is live"),
        ("0x00000000_0x12345678/split", {}, 412, "has no bundle"),
        (f"{WHOLE}/split", {"splitAlgorithmName": "guess"}, 412, "range_equally_divide"),
        (f"{WHOLE}/split", {"splitAlgorithmName": "specified_positions_divide"}, 412, "positions"),
    ],
)
def test_a_mistaken_request_says_what_is_wrong(cluster, namespace, route, query, status, reason):
    refused = refusal(cluster.admin.put, f"/namespaces/{namespace}/{route}", **query)
    assert refused[0] == status
    assert reason in refused[1]
    assert refusal(cluster.admin.put, f"/namespaces/public/missing/{WHOLE}/unload").status == 404


def test_every_broker_sees_a_split(cluster, namespace):
    cluster.admin.put(
        f"/namespaces/{namespace}/{WHOLE}/split", [16, 32], splitAlgorithmName="specified_positions_divide"
    )
    cluster.admin.put(f"/namespaces/{namespace}/0x00000020_0xffffffff/split")
    boundaries = ["0x00000000", "0x00000010", "0x00000020", "0x8000000f", "0xffffffff"]
    route = f"/namespaces/{namespace}/bundles"
    wait_until(lambda: [each.admin.get(route)["boundaries"] for each in cluster.brokers] == [boundaries] * 2)
    assert refusal(cluster.admin.put, f"/namespaces/{namespace}/{WHOLE}/split").status == 412
    assert metric(cluster, "pulsar_lb_bundles_split_total") >= 2


def test_a_drained_broker_takes_nothing_even_after_a_restart():
    with standalone(brokers=2) as cluster:
        drained, other = cluster.brokers
        transfer(cluster, "t", to=drained)
        other.admin.post(f"/brokers/{drained.id}/drain")
        assert (owned(cluster, drained), owners_of(cluster, "t")) == ([], [other])
        assert "no other broker" in refusal(other.admin.post, f"/brokers/{other.id}/drain").reason
        drained.stop()
        drained.start()
        for number in range(20):
            drained.admin.get(f"/lookup/v2/topic{path(number)}")
        assert "Undrain it first" in refusal(transfer, cluster, "t", drained).reason
        assert owned(cluster, drained) == []
        other.admin.post(f"/brokers/{drained.id}/undrain")
        transfer(cluster, "t", to=drained)
        assert owners_of(cluster, "t") == [drained]
        assert [refusal(other.admin.post, f"/brokers/nowhere:1/{verb}").status for verb in ("drain", "undrain")] == [
            404
        ] * 2


@pytest.mark.slow
def test_the_balancer_splits_a_bundle_with_too_many_topics():
    settings = {
        "defaultNumberOfNamespaceBundles": 1,
        "loadBalancerNamespaceBundleMaxTopics": 4,
        "loadBalancerReportUpdateMinIntervalMillis": 50,
        "loadBalancerSheddingIntervalMinutes": 0.002,
    }
    with standalone(brokers=2, settings=settings) as cluster:
        cluster.admin.put(f"{path('t')}/partitions", 8)
        cluster.client().create_producer("t")
        wait_until(lambda: cluster.admin.get("/namespaces/public/default/bundles")["numBundles"] == 2)
        bundles = [bundle_of(cluster, f"t-partition-{number}") for number in range(8)]
        assert bundles.count(bundles[0]) == 4


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_standalone_runs_several_brokers_which_end_with_it(tmp_path, ending):
    arguments = ["standalone", f"--data-dir={tmp_path}", "--port=0", "--web-port=0", "--brokers=3"]
    with subprocess.Popen([sys.executable, "-m", "turnout", *arguments], stdout=subprocess.PIPE, text=True) as first:
        try:
            service_url, admin_url = first.stdout.readline().split()[-2:]
            others = psutil.Process(first.pid).children()
            assert len(AdminClient(admin_url).get("/brokers")) == len(others) + 1 == 3
            client = official_client.connect(service_url)
            for number in range(8):
                client.create_producer(f"t{number}").send(b"x")
            client.close()
        finally:
            first.send_signal(ending)
        assert first.stdout.read() == ""
    wait_until(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in others))

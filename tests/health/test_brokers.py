"""Health of brokers and of the metadata store, and the command that prints it."""

import json

import pytest

from tests.support import faults
from tests.support.faults import cure, findings, run, wait_for_finding, wait_until_healthy
from tests.support.refusals import refusal
from turnout.testing import standalone, wait_until


@pytest.fixture(scope="module")
def cluster(injected):
    with standalone(brokers=2) as running:
        yield running


def states(cluster):
    return {each["id"]: each["state"] for each in cluster.admin.get("/overview/brokers")["brokers"]}


def test_a_healthy_cluster_has_no_findings_and_asking_loads_no_topic(cluster):
    faults.leave_backlog(cluster, "idle")
    cluster.admin.put("/namespaces/public/default/unload")
    for broker in cluster.brokers:
        wait_until_healthy(broker)
        for page in ("moves", "storage", "clusters"):
            broker.admin.get(f"/overview/{page}")
    assert run(cluster, "turnout admin health") == "Nothing needs attention in cluster standalone.\n"
    assert [cluster.admin.get(f"/brokers/{each.id}/stats")["topics"] for each in cluster.brokers] == [0, 0]
    listed = cluster.admin.get("/overview/brokers")["brokers"]
    assert [each["state"] for each in listed] == ["serving"] * 2
    assert sum(each["leader"] for each in listed) == 1


@pytest.mark.slow
def test_a_frozen_broker_is_named_by_the_other_until_it_resumes(cluster):
    sleeper = cluster.brokers[1]
    with faults.frozen(cluster, sleeper):
        [finding] = findings(cluster)
        assert (finding["kind"], finding["subject"]) == ("broker-unresponsive", f"broker {sleeper.id}")
        assert states(cluster) == {cluster.brokers[0].id: "serving", sleeper.id: "unresponsive"}
        assert run(cluster, "turnout admin health", 1).startswith(f"CRITICAL: broker {sleeper.id}\n  Cause: ")
        assert json.loads(run(cluster, "turnout admin --json health", 1))["findings"][0]["kind"] == finding["kind"]
    wait_until_healthy(cluster)


def test_a_killed_broker_is_reported_until_it_is_forgotten_or_started_and_a_stopped_one_never(cluster):
    victim = cluster.brokers[1]
    assert refusal(cluster.admin.post, f"/brokers/{victim.id}/forget").status == 409
    victim.kill()
    finding = wait_for_finding(cluster, "broker-dead")
    assert (finding["subject"], states(cluster)[victim.id]) == (f"broker {victim.id}", "dead")
    assert "health is unknown: nothing listens at" in run(victim, "turnout admin health", 1)
    victim.start()
    wait_until_healthy(cluster)
    victim.kill()
    cure(cluster, wait_for_finding(cluster, "broker-dead"))
    wait_until_healthy(cluster)
    assert "has died" in run(cluster, finding["command"], 1)
    victim.start()
    assert victim.stop() == 0
    assert [each["kind"] for each in findings(cluster) if each["kind"].startswith("broker")] == []
    victim.start()


@pytest.mark.soak
def test_a_metadata_store_that_takes_no_writes_is_the_only_finding(cluster):
    wait_until_healthy(cluster)
    with faults.metadata_locked(cluster):
        assert [each["kind"] for each in findings(cluster)] == ["metadata-unavailable"]
    wait_until_healthy(cluster)


@pytest.mark.soak
def test_a_stalling_broker_is_reported_and_the_cure_empties_it(cluster, injected):
    slow = cluster.brokers[1]
    with injected(f"stall-{slow.pid}"):
        finding = wait_for_finding(cluster, "loop-lag")
    assert finding["subject"] == f"broker {slow.id}"
    cure(cluster, finding)
    assert states(cluster)[slow.id] == "drained"
    wait_until_healthy(cluster)
    cluster.admin.post(f"/brokers/{slow.id}/undrain")


@pytest.mark.soak
def test_a_stuck_connection_is_reported_with_its_reason(cluster):
    with faults.stuck_connection(cluster.brokers[1]):
        assert "does not read what it is sent" in wait_for_finding(cluster, "connections-stuck")["cause"]
    wait_until_healthy(cluster)


@pytest.mark.soak
@pytest.mark.jvm
def test_on_zookeeper_too_few_bookies_and_a_frozen_zookeeper_are_findings(bookkeeper_settings, zookeeper, bookies):
    with standalone(brokers=2, settings=bookkeeper_settings | {"metadataStoreSessionTimeoutMillis": 6000}) as cluster:
        wait_until_healthy(cluster)
        try:
            for bookie in bookies.bookies[1:]:
                bookie.kill()
                bookie.unregister()
            assert "needs 2 writable bookies" in wait_for_finding(cluster, "too-few-bookies")["cause"]
        finally:
            bookies.start()
        wait_until_healthy(cluster)
        zookeeper.pause()
        try:
            assert findings(cluster)[0]["kind"] == "metadata-unavailable"
            overview = cluster.admin.get("/overview/brokers")
            assert (len(overview["brokers"]), overview["problem"][:18]) == (2, "The metadata store")
            assert refusal(cluster.admin.get, "/overview/moves").status == 503
            wait_until(lambda: set(states(cluster).values()) == {"not-ready"}, 60)
            wait_for_finding(cluster, "broker-not-ready")
        finally:
            zookeeper.resume()
        wait_until_healthy(cluster)

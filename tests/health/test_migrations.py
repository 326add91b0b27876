"""A migration as both of its clusters show it, and whether the source can be turned off."""

import pytest

from tests.support import faults
from tests.support.credentials import found_tenant
from tests.support.faults import cure, findings, run, wait_for_finding, wait_until_healthy
from tests.support.messaging import receive, subscribe
from turnout.client.admin import AdminError
from turnout.testing import clusters, wait_until


@pytest.fixture
def both(injected):
    with clusters(settings={"bookieClusterSwitch.copyNiceness": 0}) as running:
        found_tenant(running[0], "acme", "boss")
        yield running


def move(cluster, name):
    return cluster.admin.get(f"/overview/moves/{name}")


def reach(cluster, name, phase):
    wait_until(lambda: cluster.admin.get(f"/migrations/{name}")["phase"] == phase, 120)


def verdict(cluster):
    return cluster.admin.get("/overview/clusters", fresh=True)["clusters"][0]["turnOff"]


def test_a_drain_that_waits_shows_its_reason_its_cure_and_an_empty_bar_on_both_clusters(both):
    blue, green = both
    faults.leave_backlog(blue, "acme/shop/orders", "night's shift")
    faults.leave_backlog(blue, "acme/shop/returns")
    name = faults.migrate(blue, green, "acme", "drain")
    reach(blue, name, "DRAIN")
    finding = wait_for_finding(blue, "move-waiting")
    assert (finding["subject"], finding["link"]["name"]) == (f"migration {name}", name)
    assert 'orders waits for subscription "night\'s shift" to ack 10 entries, with no consumer' in finding["cause"]
    wait_until(lambda: move(blue, name)["progress"])
    for cluster, direction in ((blue, "outgoing"), (green, "incoming")):
        shown = move(cluster, name)
        assert (shown["direction"], shown["state"], shown["topicCount"]) == (direction, "waiting", 2)
        assert shown["progress"] == {"done": 0, "total": 2, "unit": "topics"}
        assert [each["state"] for each in shown["steps"]] == ["done", "done", "waiting", "pending"]
        assert "with no consumer" in run(cluster, f"turnout admin migrations status {name}")
    assert f"{name}: drain of acme from blue: DRAIN" in run(green, "turnout admin migrations list")
    with pytest.raises(AdminError, match=f"run by its source.*--admin-url {blue.admin_url}"):
        green.admin.post(f"/migrations/{name}/rollback")

    consumer = subscribe(blue.client(), "acme/shop/returns")
    consumer.acknowledge_cumulative(receive(consumer, 10)[-1])
    wait_until(lambda: move(blue, name)["progress"]["done"] == 1)
    cure(green, move(green, name))  # Its command names blue.
    reach(blue, name, "DONE")
    wait_until_healthy(blue, green)
    assert "A drain has left a backlog of" in verdict(blue)["summary"]


def test_a_carry_is_not_finished_and_its_source_stays_on_until_the_target_has_copied(both, injected):
    blue, green = both
    faults.leave_backlog(blue, "acme/shop/orders")
    size_bytes = blue.admin.get("/persistent/acme/shop/orders/stats")["storageSize"]
    assert verdict(blue)["summary"] == "Keep it running. It serves 1 topic."
    with injected("in-BUILD"):
        name = faults.migrate(blue, green, "acme", "carry")
        reach(blue, name, "EVACUATE")
        wait_until(lambda: move(blue, name)["progress"])
        for cluster in both:
            shown = move(cluster, name)
            assert (shown["state"], shown["phase"], shown["progress"]["done"]) == ("running", "EVACUATE", 0)
            assert findings(cluster) == []
        [lent] = blue.admin.get("/overview/storage", fresh=True)["storage"]
        assert lent["lentBytes"] == size_bytes
        assert f"({size_bytes} B) of carried topics" in str(verdict(blue)["reasons"])
        assert "Cluster blue: Keep it running." in run(blue, f"turnout admin migrations status {name}")
    reach(blue, name, "DONE")
    assert verdict(blue)["safe"]
    blue.client().create_producer("acme/shop/orders").close()
    assert "A client came here for a migrated topic" in verdict(blue)["summary"]
    blue.stop()
    assert (move(green, name)["state"], move(green, name)["reason"], findings(green)) == ("done", None, [])


def test_the_target_of_a_carry_does_not_call_the_storage_of_its_source_safe_to_turn_off(both):
    blue, green = both
    faults.leave_backlog(blue, "acme/shop/orders")
    faults.leave_backlog(blue, "stays-on-blue")
    reach(blue, faults.migrate(blue, green, "acme", "carry"), "DONE")
    run(green, "turnout admin bookie-clusters cleanup --force")
    wait_until(lambda: green.admin.get("/bookie-clusters/status")["phase"] == "DONE")
    storage = {each["name"]: each for each in green.admin.get("/overview/storage", fresh=True)["storage"]}
    found = storage["blue-default"]["turnOff"]
    assert not found["safe"]
    assert "it came from cluster 'blue', which may still use it" in found["summary"]
    cure(green, found["reasons"][0])


@pytest.mark.soak
def test_a_copy_that_fails_on_the_target_is_cured_from_the_source(both):
    blue, green = both
    with faults.moved_away(faults.sealed_ledger(blue, "acme/shop/orders")):
        name = faults.migrate(blue, green, "acme", "carry")
        finding = wait_for_finding(blue, "move-failed")
        assert move(green, name)["state"] == "failed"
    cure(blue, finding)
    reach(blue, name, "DONE")
    run(blue, f"turnout admin migrations rollback {name} --wait")
    assert [move(each, name)["phase"] for each in both] == ["ROLLED_BACK"] * 2
    assert [move(each, f"{name}-back")["state"] for each in both] == ["done"] * 2
    wait_until_healthy(blue, green)


def test_a_drain_that_is_cancelled_for_a_lost_target_leaves_a_backlog_for_which_the_source_stays_on(both):
    blue, green = both
    faults.leave_backlog(blue, "acme/shop/orders")
    reach(blue, name := faults.migrate(blue, green, "acme", "drain"), "DRAIN")
    green.brokers[0].kill()
    run(blue, f"turnout admin migrations force {name} --cluster green")
    run(blue, f"turnout admin migrations cancel {name}")
    reach(blue, name, "CANCELLED")
    assert "A drain has left a backlog of 10 entries" in verdict(blue)["summary"]
    assert not blue.admin.get("/overview/clusters")["clusters"][1]["turnOff"]["safe"]
    run(blue, "turnout admin topics clear-backlog acme/shop/orders --subscription sub")
    wait_until(lambda: "A drain has left a backlog" not in verdict(blue)["summary"], 20)


@pytest.mark.soak
def test_the_cures_for_a_target_that_is_gone_end_the_migration(both):
    blue, green = both
    faults.leave_backlog(blue, "acme/shop/orders")
    reach(blue, name := faults.migrate(blue, green, "acme", "drain"), "DRAIN")
    green.brokers[0].pause()
    assert "Cluster 'green' cannot be asked" in wait_for_finding(blue, "move-waiting")["cause"]
    green.brokers[0].kill()
    for _ in ("force", "cancel"):
        cure(blue, wait_for_finding(blue, "move-waiting"))
    reach(blue, name, "CANCELLED")
    assert (move(blue, name)["state"], findings(blue)) == ("cancelled", [])


@pytest.mark.soak
def test_the_cure_for_a_source_that_is_gone_stops_the_target_waiting(both, injected):
    blue, green = both
    faults.leave_backlog(blue, "acme/shop/orders")
    with injected("created"):
        name = faults.migrate(blue, green, "acme", "carry")
        reach(blue, name, "MOVE")
        assert move(green, name)["progress"] == {"done": 0, "total": 1, "unit": "topics"}
        blue.brokers[0].kill()
    cure(green, wait_for_finding(green, "move-waiting"))
    wait_until_healthy(green)

"""Findings about storage, its moves and backups, and whether storage can be turned off."""

import shlex
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from tests.support import faults, switching
from tests.support.faults import cure, findings, run, wait_for_finding, wait_until_healthy
from tests.support.messaging import numbers, publish, receive, subscribe, texts
from turnout.testing import standalone, wait_until

_ROOT = "/bookie-clusters"


@pytest.fixture
def cluster(injected):
    settings = {"bookieClusterSwitch.copyNiceness": 0, "offloadCheckIntervalSeconds": 0.2}
    with standalone(settings=settings) as running:
        switching.register(running, "ssd", (running.data_dir / "ssd").as_uri())
        yield running


def storage(cluster, name):
    return next(each for each in cluster.admin.get("/overview/storage", fresh=True)["storage"] if each["name"] == name)


def move(cluster, name="storage"):
    return cluster.admin.get(f"/overview/moves/{name}")


def test_following_the_verdicts_empties_the_old_storage_until_it_can_be_unregistered(cluster, injected):
    faults.leave_backlog(cluster, "orders")
    size_bytes = cluster.admin.get("/persistent/public/default/orders/stats")["storageSize"]
    wait_until(lambda: storage(cluster, "default")["bytes"] == size_bytes > 0)
    assert [storage(cluster, name)["turnOff"]["safe"] for name in ("default", "ssd")] == [False, True]

    with injected("in-BUILD"):
        cluster.admin.post(f"{_ROOT}/switch", {"target": "ssd", "advanceIds": True})
        switching.settle(cluster, "BUILD")
        assert (move(cluster)["state"], findings(cluster)) == ("running", [])
        assert [each["state"] for each in move(cluster)["steps"]] == ["done"] * 2 + ["running"] + ["pending"] * 3
    switching.settle(cluster)
    cluster.admin.post(f"{_ROOT}/cleanup", {"force": True})
    verdict = storage(cluster, "default")["turnOff"]
    assert verdict["summary"] == f"Keep it running. It holds the only copy of 1 ledger ({size_bytes} B)."
    assert (move(cluster)["state"], "still holds the only copy" in move(cluster)["summary"]) == ("done", True)
    for verb in ("status", "list"):
        assert f"Storage default: {verdict['summary']}" in run(cluster, f"turnout admin bookie-clusters {verb}")

    cure(cluster, verdict["reasons"][0])
    [reason] = storage(cluster, "default")["turnOff"]["reasons"]
    assert "kept for a rollback" in reason["cause"]
    assert (move(cluster)["state"], findings(cluster)) == ("waiting", [])
    cure(cluster, reason)
    assert storage(cluster, "default")["turnOff"]["safe"]
    assert move(cluster)["summary"].endswith("Nothing is left on 'default'.")

    with faults.moved_away(cluster.data_dir / "ledgers"):
        finding = wait_for_finding(cluster, "storage-unavailable")
        assert finding["severity"] == "warning"
        cure(cluster, finding)
        wait_until_healthy(cluster)
    assert texts(receive(subscribe(cluster.client(), "orders"), 10)) == numbers(10)


def test_a_failed_and_a_cancelled_evacuation_say_so_and_lost_storage_says_what_it_holds(cluster, injected):
    ledger = faults.sealed_ledger(cluster, "orders")
    switching.run(cluster, "switch", target="ssd", advanceIds=True)
    with faults.moved_away(cluster.data_dir / "ledgers"):
        wait_until(lambda: "only copy of 1 ledger" in wait_for_finding(cluster, "storage-unavailable")["cause"])
        assert (findings(cluster)[0]["severity"], storage(cluster, "default")["reachable"]) == ("critical", False)
    with injected("in-BUILD"):
        cluster.admin.post(f"{_ROOT}/evacuate", {"source": "default"})
        cluster.admin.post(f"{_ROOT}/cancel")
    switching.settle(cluster)
    assert move(cluster)["state"] == "cancelled"
    wait_until_healthy(cluster)

    with faults.moved_away(ledger):
        cluster.admin.post(f"{_ROOT}/evacuate", {"source": "default"})
        finding = wait_for_finding(cluster, "move-failed")
    assert f"ledger {ledger.name} of persistent://public/default/orders" in finding["cause"]
    assert (move(cluster)["state"], [each["state"] for each in move(cluster)["topics"]]) == ("failed", ["failed"])
    cure(cluster, finding)
    wait_until_healthy(cluster)


@pytest.mark.soak
def test_the_cures_lead_all_the_way_out_of_old_storage_that_is_lost_for_good(cluster):
    faults.leave_backlog(cluster, "orders")
    switching.run(cluster, "switch", target="ssd", advanceIds=True)
    shutil.rmtree(cluster.data_dir / "ledgers")
    wait_until(lambda: "only copy" in wait_for_finding(cluster, "storage-unavailable")["cause"])
    run(cluster, findings(cluster)[0]["cure"].split("`")[1], 1)
    run(cluster, wait_for_finding(cluster, "move-failed")["cure"].split("`")[-2])
    for verb in ("cleanup", "unregister"):
        cure(cluster, wait_until(lambda verb=verb: [it for it in findings(cluster) if verb in str(it["command"])])[0])
    wait_until_healthy(cluster)


@pytest.mark.soak
def test_a_disk_that_is_nearly_full_or_full_says_so(cluster, injected):
    with injected("nearly-full"):
        assert wait_for_finding(cluster, "disk-full")["severity"] == "warning"
    with injected("full"):
        wait_until(lambda: wait_for_finding(cluster, "disk-full")["severity"] == "critical")
    wait_until_healthy(cluster)


@pytest.mark.soak
def test_the_cure_for_storage_that_hangs_is_a_forced_switch_whose_gap_is_then_reported(injected, tmp_path):
    with standalone(settings={"bookkeeperMetadataServiceUri": (tmp_path / "old").as_uri()}) as cluster:
        switching.register(cluster, "ssd", (tmp_path / "ssd").as_uri())
        faults.leave_backlog(cluster, "orders")
        cluster.brokers[0].kill()
        cluster.brokers[0].start()
        with injected("hang-old"):
            [finding] = findings(cluster)
            assert (finding["kind"], finding["severity"]) == ("storage-unavailable", "critical")
        with injected("fail-old"):
            cure(cluster, finding)
            publish(cluster.client(), "orders", ["after"])
            assert wait_for_finding(cluster, "ledger-gap")["subject"].endswith("/orders")
        wait_until_healthy(cluster)
        assert texts(receive(subscribe(cluster.client(), "orders"), 11)) == [*numbers(10), "after"]


@pytest.mark.soak
def test_a_switch_that_a_broker_holds_up_names_that_broker_and_can_be_rolled_back(cluster, injected):
    other = cluster.add_broker()
    with injected(f"deaf-{other.pid}"):
        cluster.admin.post(f"{_ROOT}/switch", {"target": "ssd", "advanceIds": True})
        finding = wait_for_finding(cluster, "move-waiting")
        assert other.id in finding["cause"]
        cure(cluster, finding)
    assert switching.settle(cluster)["activeCluster"] == "default"
    wait_until_healthy(cluster)


@pytest.mark.soak
def test_an_offload_to_an_archive_that_is_gone_fails_until_it_is_back(cluster):
    faults.sealed_ledger(cluster, "orders")
    archive = cluster.data_dir / "cold"
    cluster.admin.post(f"{_ROOT}/cold", {"metadataServiceUri": archive.as_uri(), "status": "ARCHIVE"})
    assert not storage(cluster, "cold")["turnOff"]["safe"]
    with faults.moved_away(archive):
        cluster.admin.put("/namespaces/public/default/offloadThreshold", 0)
        assert "could not be offloaded" in wait_for_finding(cluster, "move-failed")["cause"]
        assert wait_for_finding(cluster, "storage-unavailable")["subject"] == "storage cold"
    wait_until(lambda: not findings(cluster), 120)
    wait_until(lambda: "Topics read 1 ledger" in storage(cluster, "cold")["turnOff"]["summary"])
    wait_until(lambda: move(cluster, "offload")["state"] == "done")


def test_backups_that_are_no_longer_taken_can_be_forgotten(cluster):
    for kind, hours_ago, missing in (("backup-old", 27, 0), ("backup-incomplete", 0, 2)):
        note_backup(cluster, hours_ago, missing)
        [finding] = findings(cluster)
        assert finding["kind"] == kind
        run(cluster, finding["cure"].split("`")[-2])
        assert findings(cluster) == []


@pytest.mark.soak
@pytest.mark.jvm
def test_the_cure_for_an_old_backup_takes_one_whose_failed_restore_can_be_cured_too(cluster, injected):
    faults.leave_backlog(cluster, "orders")
    note_backup(cluster, 27, 0)
    subprocess.run(
        [sys.executable, "-m", *shlex.split(findings(cluster)[0]["command"]), "--master=local[1]"], check=True
    )
    assert findings(cluster) == []
    vault = cluster.data_dir / "vault"
    with standalone() as other, ExitStack() as losses:
        with injected("in-BUILD"):
            run(other, f"turnout pipeline restore --from {vault.as_uri()} --target {other.admin_url}")
            switching.settle(other, "BUILD")
            assert "still holds the only copy of 1 ledger" in run(other, "turnout admin backups status")
            assert findings(other) == []
            losses.enter_context(faults.moved_away(vault))
        [finding] = wait_until(lambda: [it for it in findings(other) if it["subject"].startswith("restore")])
        losses.close()
        cure(other, finding)
        wait_until(lambda: move(other, finding["link"]["name"])["state"] == "done")
        wait_until_healthy(other)


def note_backup(cluster, hours_ago, missing):
    """As `turnout pipeline backup` does at its end."""
    at_ms = int((time.time() - hours_ago * 3600) * 1000)
    backup = {"id": "20260101T000000Z-0a0b0c", "scope": "public", "location": (cluster.data_dir / "vault").as_uri()}
    amounts = {"startedAtMs": at_ms, "finishedAtMs": at_ms, "topics": 3, "bytes": 100, "missingTopics": missing}
    cluster.admin.post("/backups/finished", backup | amounts)

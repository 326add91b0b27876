"""What the switch refuses, and what it does without Spark."""

import pytest

from tests.support.refusals import refusal
from tests.support.switching import (
    ROOT,
    SMALL_LEDGERS,
    homes,
    internals,
    on_storage,
    produce,
    read_all,
    register,
    retire,
    run,
    settle,
    status,
)
from turnout.testing import standalone
from turnout.testing.traffic_run import traffic


@pytest.fixture
def cluster(folders):
    with standalone(settings=folders.settings | SMALL_LEDGERS) as started:
        register(started, "ssd", folders.uri("ssd"))
        yield started


def test_one_storage_cluster_cannot_be_registered_twice(cluster, folders, tmp_path):
    (tmp_path / "alias").symlink_to(folders.folder("ssd"))
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "notes.txt").touch()
    for name, uri, cause in [
        ("ssd", folders.uri("other"), "already registered"),
        ("twin", f"file://{tmp_path}/alias", "already registered as 'ssd'"),
        ("status2", "ftp://host/dir", "'ftp'"),
        ("precheck", folders.uri("other"), "name of a route"),
        ("home", f"file://{tmp_path}/home", "holds other files"),
    ]:
        code, reason = refusal(register, cluster, name, uri)
        assert (code, cause in reason) == (400, True), reason
    listed = {each["name"]: each["status"] for each in cluster.admin.get(ROOT)}
    assert listed == {"default": "ACTIVE", "ssd": "STANDBY"}


def test_a_target_with_low_ids_fails_the_precheck_which_spends_none(cluster, folders):
    produce(cluster, "orders", [b"a"] * 50)

    check = cluster.admin.get(f"{ROOT}/precheck/ssd")
    code, reason = refusal(cluster.admin.post, f"{ROOT}/switch", {"target": "ssd"})

    assert (check["ok"], check["nextLedgerId"], code) == (False, 0, 409)
    assert "--advance-ids" in reason
    assert "--remap-ids" in reason
    assert on_storage(folders.uri("ssd"), lambda storage: storage.next_id()) == 0
    assert list((folders.folder("ssd") / "ledgers").iterdir()) == []
    assert status(cluster)["phase"] == "IDLE"


def test_a_target_that_has_gone_is_refused(cluster, folders):
    folders.destroy("ssd")
    code, reason = refusal(cluster.admin.post, f"{ROOT}/switch", {"target": "ssd", "advanceIds": True})
    assert code == 409
    assert "no ledger store" in reason
    cluster.admin.delete(f"{ROOT}/ssd")
    assert not folders.folder("ssd").exists()


def test_requests_out_of_turn_name_their_cure(cluster):
    post, delete = cluster.admin.post, cluster.admin.delete
    produce(cluster, "orders", [b"a"] * 50)
    before = [
        (refusal(post, f"{ROOT}/switch", {"target": "nvme"}), 404, "no storage cluster"),
        (refusal(post, f"{ROOT}/switch", {"target": "default"}), 409, "active storage already"),
        (refusal(post, f"{ROOT}/switch", {"target": "ssd", "advanceIds": True, "remapIds": True}), 400, "not both"),
        (refusal(post, f"{ROOT}/evacuate", {"source": "default"}), 409, "Switch to other storage first"),
        (refusal(post, f"{ROOT}/rollback"), 409, "no switch"),
        (refusal(post, f"{ROOT}/cancel"), 409, "no evacuation"),
        (refusal(post, f"{ROOT}/cleanup", {"dryrun": True}), 400, "dryrun"),
        (refusal(delete, f"{ROOT}/default"), 409, "active"),
    ]
    run(cluster, "switch", target="ssd", advanceIds=True)
    after = [
        (refusal(post, f"{ROOT}/cleanup"), 409, "--force"),
        (refusal(post, f"{ROOT}/retry"), 409, "no ledger has failed"),
        (refusal(delete, f"{ROOT}/default"), 409, "Run `turnout admin bookie-clusters evacuate --source default`"),
    ]
    for (code, reason), expected_code, cure in before + after:
        assert (code, cure in reason) == (expected_code, True), reason


def test_the_registry_outranks_the_settings_after_a_restart_and_unloaded_topics_move(cluster):
    sent = produce(cluster, "orders", [b"%d" % n for n in range(30)])
    cluster.restart()
    assert run(cluster, "switch", target="ssd", remapIds=True)["epoch"] == 1
    assert cluster.admin.get(f"{ROOT}/ssd")["ledgers"] == 1
    cluster.restart()
    sent += produce(cluster, "orders", [b"later"])

    assert read_all(cluster, "orders") == sent
    assert [each["bookieCluster"] for each in internals(cluster, "orders")["ledgers"]] == ["default", "default", "ssd"]


def test_consumed_data_ages_out_so_the_old_storage_goes_without_a_copy(cluster, folders):
    with traffic(cluster, "orders", hold=False) as history:
        run(cluster, "switch", target="ssd", remapIds=True)
        history.wait_for_progress()
        cluster.wait_until(lambda: homes(cluster, "orders") == {"ssd"})
        retire(cluster, "default")
        assert list((folders.folder("default") / "ledgers").iterdir()) == []
    assert history.anomalies() == []


def test_ids_rise_from_a_to_b_and_back_and_on_to_c(cluster, folders):
    register(cluster, "nvme", folders.uri("nvme"))
    with traffic(cluster, "orders", subscriptions={"a": "Failover", "b": "Shared"}, readers=1) as history:
        for verb, body, active in [
            ("switch", {"target": "ssd", "advanceIds": True}, "ssd"),
            ("rollback", {}, "default"),
            ("switch", {"target": "ssd", "remapIds": True}, "ssd"),
            ("switch", {"target": "nvme", "remapIds": True}, "nvme"),
        ]:
            assert run(cluster, verb, **body)["activeCluster"] == active
            history.wait_for_progress(30)
            assert internals(cluster, "orders")["ledgers"][-1]["bookieCluster"] == active
    assert history.reread() == history.receipts
    assert (history.anomalies(), history.client_errors, history.reconnects) == ([], [], 0)


def test_cleanup_comes_by_itself_when_the_window_ends(folders):
    with standalone(settings=folders.settings | {"bookieClusterSwitch.rollbackWindowHours": 0.0001}) as cluster:
        register(cluster, "ssd", folders.uri("ssd"))
        assert cluster.admin.post(f"{ROOT}/switch", {"target": "ssd"})["phase"] != "IDLE"
        settle(cluster, "DONE")
        assert cluster.admin.get(f"{ROOT}/default")["status"] == "DEPRECATED"
        assert refusal(cluster.admin.post, f"{ROOT}/rollback").status == 409


def test_a_missing_java_is_named_before_anything_changes(folders, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with standalone(settings=folders.settings) as cluster:
        register(cluster, "ssd", folders.uri("ssd"))
        cluster.admin.post("/schemas/public/default/orders/schema", {"type": "STRING"})
        code, reason = refusal(cluster.admin.post, f"{ROOT}/switch", {"target": "ssd", "advanceIds": True})
        assert (code, status(cluster)["phase"]) == (409, "IDLE")
        assert "Spark needs Java 17 or newer, and none is on PATH. Install it" in reason

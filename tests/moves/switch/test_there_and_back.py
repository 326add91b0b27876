"""Switches that follow one another, with writes and acks at each stage."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.refusals import refusal
from tests.support.switching import (
    ROOT,
    SLOWLY,
    SUBSCRIPTIONS,
    addresses,
    assert_untroubled,
    homes,
    internals,
    ledgers,
    register,
    retire,
    run,
    settle,
    status,
    stored_ledgers,
)
from turnout.testing import standalone
from turnout.testing.traffic_run import traffic

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(600)]

SEE_STATUS = "See `turnout admin bookie-clusters status`"


def stage(cluster, history, active):
    history.wait_for_progress(15)
    assert ledgers(cluster, "orders")[-1]["bookieCluster"] == status(cluster)["activeCluster"] == active
    return addresses(cluster, "orders")


@pytest.mark.soak
def test_a_rollback_keeps_new_writes_and_whichever_of_it_and_cleanup_comes_second_is_refused(site, faults):
    with standalone(settings=site.settings) as cluster, ThreadPoolExecutor() as meanwhile:
        post = cluster.admin.post
        register(cluster, "ssd", site.uri("ssd"))
        with traffic(cluster, "orders", subscriptions=SUBSCRIPTIONS, readers=1, rate=SLOWLY) as history:
            on_a = dict(list(stage(cluster, history, "default").items())[:-1])
            run(cluster, "switch", target="ssd", advanceIds=True)
            run(cluster, "evacuate", source="default")
            post("/schemas/public/default/invoices/schema", {"type": "STRING"})
            on_b = stage(cluster, history, "ssd")
            assert homes(cluster, "orders") == {"ssd"}

            faults.begin("before-CLEANUP")
            cleanup = meanwhile.submit(refusal, post, f"{ROOT}/cleanup", {"force": True})
            faults.wait_until_reached("before-CLEANUP")
            post(f"{ROOT}/rollback")
            faults.end("before-CLEANUP")
            assert cleanup.result() == (409, f"cannot clean up: a rollback or another request came first. {SEE_STATUS}")
            assert settle(cluster)["failedLedgers"] == []
            back = stage(cluster, history, "default")
            assert on_a
            assert on_a.items() <= back.items(), "the old copies were not revived"
            assert back[max(on_b)] == on_b[max(on_b)]

            faults.begin("before-ROLLBACK")
            rollback = meanwhile.submit(refusal, post, f"{ROOT}/rollback")
            faults.wait_until_reached("before-ROLLBACK")
            assert post(f"{ROOT}/cleanup", {"force": True})["phase"] == "DONE"
            faults.end("before-ROLLBACK")
            assert rollback.result() == (409, f"cannot roll back: cleanup or another request came first. {SEE_STATUS}")
            stage(cluster, history, "default")

        assert_untroubled(history)
        assert stored_ledgers(site.uri("ssd"), [on_b[each][1] for each in on_a]) == {}
        assert "holds the only copy" in refusal(cluster.admin.delete, f"{ROOT}/ssd").reason
        assert cluster.admin.get("/schemas/public/default/invoices/schema")["type"] == "STRING"
        assert cluster.admin.get(f"{ROOT}/default")["retiredLedgers"] == 0


@pytest.mark.soak
def test_a_switch_to_c_inside_the_window_keeps_every_old_copy_until_its_own_window_ends(site):
    with standalone(settings=site.settings) as cluster:
        for name in ("ssd", "nvme"):
            register(cluster, name, site.uri(name))
        with traffic(cluster, "orders", subscriptions=SUBSCRIPTIONS, rate=SLOWLY) as history:
            on_a = [stored_id for _, stored_id in stage(cluster, history, "default").values()][:-1]
            run(cluster, "switch", target="ssd", remapIds=True)
            first_window = run(cluster, "evacuate", source="default")["windowEndsAt"]
            stage(cluster, history, "ssd")
            assert run(cluster, "switch", target="nvme", advanceIds=True)["windowEndsAt"] >= first_window
            stage(cluster, history, "nvme")

            plan = cluster.admin.post(f"{ROOT}/cleanup", {"dryRun": True, "force": True})
            assert plan["phase"] == "ROLLBACK_WINDOW"
            assert set(on_a) <= {each["storedLedgerId"] for each in plan["targets"]}
            assert {each["bookieCluster"] for each in plan["targets"]} == {"default"}
            assert list(stored_ledgers(site.uri("default"), on_a)) == on_a != []
            assert "kept for a rollback" in refusal(cluster.admin.delete, f"{ROOT}/default").reason

            cluster.admin.post(f"{ROOT}/cleanup", {"force": True})
            listed = {each["name"]: each["status"] for each in cluster.admin.get(ROOT)}
            assert listed == {"default": "DEPRECATED", "ssd": "DEPRECATED", "nvme": "ACTIVE"}
            retire(cluster, "default")
            assert stored_ledgers(site.uri("default"), on_a) == {}
            site.destroy("default")
            stage(cluster, history, "nvme")
        cursors = internals(cluster, "orders")["cursors"]
        assert {each["bookieCluster"] for each in cursors.values()} <= {"nvme", None}
        assert_untroubled(history)

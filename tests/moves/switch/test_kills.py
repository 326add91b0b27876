"""One process is killed in every phase that it has a part in, and the move finishes all the same."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.switching import (
    ROOT,
    SLOWLY,
    SUBSCRIPTIONS,
    homes,
    leader_of,
    ledgers,
    level_ids,
    on_storage,
    produce,
    read_all,
    register,
    run,
    settle,
    stored_ledgers,
)
from turnout.cluster import paths
from turnout.testing import standalone, wait_until
from turnout.testing.operations import owners_of, transfer
from turnout.testing.traffic_run import traffic

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(900)]
SETTINGS = {"brokerDeduplicationEnabled": True, "metadataStoreSessionTimeoutMillis": 6000}
PHASES = ("SWITCH_TRIGGERED", "ROLLBACK", "LIVE_DUAL_READ", "BUILD", "PROMOTE", "ROLLBACK_WINDOW", "CLEANUP")
HALFWAY = {"BUILD": (paths.COPIES, '"digest":"'), "PROMOTE": (paths.LOGS, "_pulsar.retiredCopies")}
"""A write that comes when some of the phase's work is done, and some is not."""


class Killer:
    def __init__(self, cluster, history, faults, breakpoints, victim):
        self._cluster, self._history, self._faults, self._breakpoints = cluster, history, faults, breakpoints
        self._victim = victim
        self.killed_in = set()

    def during(self, phases, verb, halfway=False, **body):
        self._faults.begin(*(f"in-{phase}" for phase in phases))
        self._cluster.admin.post(f"{ROOT}/{verb}", body)
        for phase in phases:
            self.strike(phase, halfway)

    def strike(self, phase, halfway=False):
        cluster, hold = self._cluster, f"in-{phase}"
        self._faults.wait_until_reached(hold)
        leader = leader_of(cluster)
        (owner,) = (each for each in cluster.brokers if each is not leader)
        if owners_of(cluster, "orders") != [owner]:
            transfer(cluster, "orders", owner)
        if halfway := halfway and HALFWAY.get(phase):
            self._breakpoints.hold_after(*halfway)
            self._faults.end(hold)
            self._breakpoints.wait_until_held()
        if self._victim == "spark":
            # The JVM in one phase, and the Python process that drives it in the other.
            (driver,) = psutil.Process(leader.pid).children()
            (driver.children()[0] if phase == "BUILD" else driver).kill()
        else:
            (victim := leader if self._victim == "leader" else owner).kill()
        self._breakpoints.release() if halfway else self._faults.end(hold)
        if self._victim != "spark":
            victim.start()
        self._history.wait_for_progress(2, 120)
        self.killed_in.add(phase)


def matrix():
    for kind in ("files", "bookies"):
        for victim in ("leader", "owner", "spark"):
            yield kind, victim


@pytest.mark.parametrize(("site", "victim"), list(matrix()), indirect=["site"])
@pytest.mark.soak
def test_the_switch_finishes_whoever_is_killed_in_each_phase(site, faults, breakpoints, victim):
    with standalone(brokers=2, settings=site.settings | SETTINGS) as cluster:
        register(cluster, "ssd", site.uri("ssd"))
        level_ids(site.uri("default"), site.uri("ssd"))
        first_id = on_storage(site.uri("default"), lambda storage: storage.next_id())
        sent = produce(cluster, "archive", [b"%01000d" % n for n in range(100)])
        options = {"crashes": True, "deduplication": True, "send_timeout_s": 120, "rate": SLOWLY}
        with traffic(cluster, "orders", subscriptions=SUBSCRIPTIONS, **options) as history:
            killer = Killer(cluster, history, faults, breakpoints, victim)
            if victim != "spark":
                killer.during(["SWITCH_TRIGGERED", "LIVE_DUAL_READ"], "switch", target="ssd", advanceIds=True)
                settle(cluster)
                killer.during(["ROLLBACK"], "rollback")
                assert settle(cluster)["activeCluster"] == "default"
            run(cluster, "switch", target="ssd", advanceIds=True)
            phases = ["BUILD", "PROMOTE"] + ["ROLLBACK_WINDOW"] * (victim != "spark")
            killer.during(phases, "evacuate", halfway=True, source="default", maxBytesPerSecond=40_000)
            assert settle(cluster)["failedLedgers"] == []
            if victim == "spark":
                cluster.admin.post(f"{ROOT}/cleanup", {"force": True})
            else:
                faults.begin("in-CLEANUP")
                with ThreadPoolExecutor() as meanwhile:  # It waits for the end, and its broker may be the victim.
                    meanwhile.submit(cluster.admin.post, f"{ROOT}/cleanup", {"force": True})
                    killer.strike("CLEANUP")
            assert settle(cluster, "DONE")["failedLedgers"] == []
            assert killer.killed_in == ({"BUILD", "PROMOTE"} if victim == "spark" else set(PHASES))
            assert homes(cluster, "orders") == homes(cluster, "archive") == {"ssd"}
            archived = ledgers(cluster, "archive")[:5]
            assert all(each["storedLedgerId"] == each["ledgerId"] >= first_id for each in archived)
            assert stored_ledgers(site.uri("default"), [each["ledgerId"] for each in archived]) == {}
            cluster.admin.delete(f"{ROOT}/default")
            site.destroy("default")
        assert history.reread() == history.receipts
        assert history.anomalies() == []
        assert read_all(cluster, "archive") == sent
        wait_until(lambda: not any(psutil.Process(each.pid).children() for each in cluster.brokers))

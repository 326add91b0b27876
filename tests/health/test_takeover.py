"""A takeover from a real Apache Pulsar, as health and the list of moves show it."""

import pytest

from tests.support.faults import cure, findings, wait_for_finding, wait_until_healthy
from tests.support.joined_site import JoinedSite

pytestmark = [pytest.mark.compat, pytest.mark.jvm, pytest.mark.timeout(600)]


def test_a_blocked_namespace_is_a_finding_until_it_is_left_on_pulsar(zookeeper, bookies, tmp_path):
    with JoinedSite(zookeeper, bookies, tmp_path, brokers=1) as site:
        pulsar = site.start_pulsar().pulsar_admin
        pulsar.put("/tenants/acme", {"allowedClusters": ["east"]})
        for name in ("free", "blocked"):
            pulsar.put(f"/namespaces/acme/{name}", {"replication_clusters": ["east"]})
        pulsar.put("/namespaces/acme/blocked/offloadThreshold", 2**30)
        turnout = site.join()
        assert (findings(turnout), turnout.admin.get("/overview/moves/takeover")["state"]) == ([], "waiting")
        turnout.admin.post("/takeover", {"scope": "acme"})
        site.wait_until_served_by("turnout", "acme/free")
        finding = wait_for_finding(turnout, "move-waiting")
        assert "acme/blocked is blocked" in finding["cause"]
        cure(turnout, finding)
        wait_until_healthy(turnout)
        assert turnout.admin.get("/overview/moves/takeover")["progress"]["done"] > 0

from tests.support.messaging import publish
from tests.support.refusals import refusal
from turnout.testing import clusters, wait_until
from turnout.testing.operations import owners_of


def test_any_broker_answers_for_another_with_its_links_summed_over_topics():
    with clusters(names=("us", "eu"), linked=True) as running:
        us = running["us"]
        running.replicate("public/default")
        running.link("us", "eu").cut()
        for topic in ("orders", "events"):
            publish(us.client(), topic, "abc")
        [owner], other = owners_of(us, "orders"), us.add_broker()

        def link():
            stats = other.admin.get(f"/brokers/{owner.id}/stats")
            assert (stats["topics"], stats["drained"]) == (2, False)
            [found] = stats["replication"]
            return [found[key] for key in ("remoteCluster", "connected", "disconnected", "replicationBacklog")]

        assert link() == ["eu", 0, 2, 6]
        running.link("us", "eu").heal()
        wait_until(lambda: link() == ["eu", 2, 0, 0])
        assert owner.admin.get(f"/brokers/{other.id}/stats")["replication"] == []
        assert refusal(owner.admin.get, "/brokers/nowhere:1/stats").status == 404

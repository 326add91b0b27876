"""A region is lost, and comes back from its backup with `--replicate`."""

import pytest

from tests.support import regions
from tests.support.archiving import FOR_EVER, assert_no_crash, settings_for
from tests.support.messaging import numbers, publish, stored
from turnout.testing import clusters, standalone

pytestmark = [pytest.mark.jvm, pytest.mark.soak, pytest.mark.timeout(600)]
TOPIC = "shop/global/orders"


def urls(cluster):
    return {"serviceUrl": cluster.admin_url, "brokerServiceUrl": cluster.service_url}


def test_the_other_region_gets_what_it_was_owed_once_and_both_go_on_replicating(new_store, master, commands):
    store, settings = new_store("folder"), settings_for(master)
    with clusters(names=("us", "eu"), settings=settings, linked=True) as live:
        (us, eu), link = live, live.link("us", "eu")
        live.replicate("shop/global")
        for region in live:
            region.admin.post("/namespaces/shop/global/retention", FOR_EVER)
        client = us.client()
        publish(client, TOPIC, numbers(10))
        regions.settle(us, TOPIC)
        link.cut()
        publish(client, TOPIC, numbers(10, 20))
        commands.result("backup", "--source", us.admin_url, "--to", store.url)
        link.heal()
        regions.settle(us, TOPIC)  # The backup's replicator will send these again.
        publish(client, TOPIC, ["lost in us"])
        regions.settle(us, TOPIC)
        client.close()
        us.brokers[0].kill()
        with standalone(settings=settings | {"clusterName": "us"}) as new:
            restore = ("restore", "--from", store.url, "--target", new.admin_url, "--replicate", "--wait")
            assert "Add those with `clusters create` first" in commands.failure(*restore)
            new.admin.put("/clusters/eu", urls(eu))
            commands.result(*restore)
            eu.admin.post("/clusters/us", urls(new))
            publish(new.client(), TOPIC, ["new in us"])
            regions.settle(new, TOPIC)
            publish(eu.client(), TOPIC, ["new in eu"])
            regions.settle(eu, TOPIC)
            assert stored(eu.client(), TOPIC) == [*numbers(20), "lost in us", "new in us", "new in eu"]
            assert stored(new.client(), TOPIC) == [*numbers(20), "new in us", "new in eu"]
            assert_no_crash(new)

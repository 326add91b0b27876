from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.breakpoints import breakpoints
from turnout.client.admin import AdminError
from turnout.testing import standalone

__all__ = ["breakpoints"]

SETTINGS = {"forceDeleteTenantAllowed": True}


def test_a_crash_just_after_a_deletion_leaves_a_successor_no_schema_or_policy(breakpoints):
    topic, schema = "/persistent/public/default/t", "/schemas/public/default/t/schema"
    with standalone() as cluster, ThreadPoolExecutor() as pool:
        cluster.admin.put(topic)
        cluster.admin.post(f"{topic}/messageTTL", 60)
        cluster.admin.post(schema, {"type": "STRING"})
        breakpoints.hold_after_deleting("/managed-ledgers/public/default/persistent/t")
        pool.submit(cluster.admin.delete, topic)
        breakpoints.wait_until_held()
        cluster.brokers[0].kill()
        cluster.brokers[0].start()
        cluster.admin.put(topic)
        assert cluster.admin.get(f"{topic}/messageTTL") is None
        with pytest.raises(AdminError, match="has no schema"):
            cluster.admin.get(schema)


def test_force_deletes_what_is_inside_only_where_a_setting_allows_it(cluster, client):
    cluster.admin.put("/tenants/acme", {"allowedClusters": ["standalone"]})
    cluster.admin.put("/namespaces/acme/shop")
    cluster.admin.put("/persistent/acme/shop/orders/partitions", 2)
    client.create_producer("acme/shop/notes").close()
    with pytest.raises(AdminError, match="set forceDeleteNamespaceAllowed"):
        cluster.admin.delete("/namespaces/acme/shop", force=True)
    assert len(cluster.admin.get("/namespaces/acme/shop/topics")) == 3
    cluster.admin.delete("/tenants/acme", force=True)
    assert cluster.admin.get("/tenants") == ["public"]

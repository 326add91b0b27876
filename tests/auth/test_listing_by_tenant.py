"""The cluster-wide lists of topics and subscriptions show a tenant's admin only that tenant."""

from turnout.testing import wait_until


def test_a_tenants_admin_sees_no_other_tenants_names(cluster, vault, namespace, topic):
    for name in (topic, "public/default/not-for-tenants"):
        cluster.admin.put(f"/persistent/{name}/subscription/sub")
    wait_until(lambda: cluster.admin.get("/overview/subscriptions", search="not-for-tenants")["total"])
    boss, stranger = vault.admin(cluster, "boss"), vault.admin(cluster, "stranger")
    for kind in ("topics", "subscriptions"):
        route = f"/overview/{kind}"
        assert [row["topic"] for row in boss.get(route, namespace=namespace)[kind]] == [f"persistent://{topic}"]
        assert "public/" not in str(boss.get(route, limit=500))
        assert boss.get(route, namespace="public/default")["total"] == 0
        assert namespace not in str(stranger.get(route, limit=500))

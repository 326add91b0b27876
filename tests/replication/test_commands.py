"""The commands of the runbook, on two clusters that have never heard of each other."""

from tests.cli.conftest import Admin
from tests.support.messaging import subscribe
from tests.support.regions import held, send, settle

REGIONS = {
    "linked": False,
    "settings": {"replicationStartAt": "earliest", "defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1},
}


def test_one_command_joins_two_clusters_and_may_be_repeated(regions):
    us, eu = regions
    admin, topic = Admin(us.admin_url), "shop/global/orders"
    assert admin(f"namespaces join shop/global --to {eu.admin_url}")[-1].endswith("both ways between us and eu")
    assert admin.json(f"namespaces join shop/global --to {eu.admin_url}") == {"us": [], "eu": []}
    for cluster in regions:
        send(cluster, topic, [cluster.name])
        settle(cluster, topic)
    assert held(us, topic) == held(eu, topic) == ["us", "eu"]


def test_joining_a_namespace_in_use_widens_its_lists_and_can_send_its_history(regions):
    us, eu = regions
    admin, topic = Admin(us.admin_url), "public/old/orders"
    admin("namespaces create public/old --allowed-clusters us")
    send(us, topic, ["history"])
    assert "us: allowed namespace public/old on both clusters" in admin(
        f"namespaces join public/old --to {eu.admin_url}"
    )
    assert (
        admin("namespaces get-allowed-clusters public/old")
        == admin("namespaces get-clusters public/old")
        == ["eu", "us"]
    )
    settle(us, topic)
    assert held(eu, topic) == ["history"]


def test_joining_says_what_is_wrong_with_the_other_end(regions):
    us, eu = regions
    admin = Admin(us.admin_url)
    assert "both ends are named 'us'" in admin.fails(f"namespaces join a/b --to {us.admin_url}")
    assert "invalid admin URL" in admin.run(f"namespaces join a/b --to {eu.service_url}", 2).stderr
    assert "a" not in admin("tenants list")


def test_the_lists_and_the_subscription_status_have_verbs(regions):
    us, eu = regions
    admin, topic = Admin(us.admin_url), "public/lists/orders"
    admin(f"namespaces join public/lists --to {eu.admin_url}")
    admin("namespaces set-clusters public/lists -c us")
    admin("namespaces set-allowed-clusters public/lists -c us,eu")
    assert admin("namespaces get-allowed-clusters public/lists") == ["eu", "us"]
    assert "must include" in admin.fails("namespaces set-allowed-clusters public/lists -c eu")
    admin("namespaces remove-allowed-clusters public/lists")
    assert admin("namespaces get-allowed-clusters public/lists") == ["us"]

    subscribe(us.shared_client, topic)
    admin(f"topicPolicies set-replication-clusters {topic} -c us,eu")
    assert admin(f"topicPolicies get-replication-clusters {topic}") == ["eu", "us"]
    admin(f"topicPolicies remove-replication-clusters {topic}")
    assert admin(f"topicPolicies get-replication-clusters {topic} --applied") == ["us"]

    admin(f"topics create-subscription {topic} -s billing --replicated")
    assert admin.json(f"topics get-replicated-subscription-status {topic} -s billing") == {
        f"persistent://{topic}": True
    }

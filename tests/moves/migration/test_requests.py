"""Plans, blockers, cancelling, and what blue does for a scope that has gone."""

import json
import socket
import subprocess
import sys

import pytest

from tests.moves.migration.conftest import assert_no_crash
from tests.support.messaging import publish, receive, stored, subscribe, texts
from tests.support.peer import Peer
from tests.support.refusals import refusal
from tests.support.reloading import delete_all, set_everywhere
from turnout.cluster import paths
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import clusters, operations, wait_until


def plan(blue, url, scope, mode="carry"):
    return blue.admin.post("/migrations", {"targetAdminUrl": url, "scope": scope, "mode": mode, "dryRun": True})


def turnout(cluster, *arguments):
    command = [sys.executable, "-m", "turnout", "admin", "--admin-url", cluster.admin_url, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def old_client(cluster, topic):
    peer = Peer(cluster.admin.get(f"/lookup/v2/topic/{topic.replace('://', '/')}")["brokerUrl"], greet=False)
    peer.write(encode(connect=wire.Connect(client_version="Pulsar-Java-v3.0.4", protocol_version=21)))
    peer.expect("connected")
    return peer


def test_a_dry_run_gives_topics_bytes_and_backlog_and_changes_nothing(blue, green, topic, namespace):
    for name in (topic, f"{topic}-idle"):
        subscribe(blue.client(), name).close()
        publish(blue.client(), name, ["x" * 1000] * 3)
    blue.admin.put(f"/persistent/{namespace}/orders-idle/unload")
    planned = plan(blue, green.admin_url, namespace)
    assert [(each["topic"], each["backlog"], each["bytes"] // 1000) for each in planned["topics"]] == [
        (topic, 3, 3),
        (f"{topic}-idle", 3, 3),
    ]
    assert (planned["backlog"], planned["target"], planned["blockers"]) == (6, "green", [])
    assert namespace not in green.admin.get("/namespaces/public")


def test_every_blocker_is_named(blue, green, topic, namespace):
    peer = old_client(blue, topic)
    peer.produce(topic)
    green.admin.put(f"/namespaces/{namespace}", {"message_ttl_in_seconds": 5})
    publish(green.client(), topic, "a")
    old, there, ttl = plan(blue, green.admin_url, topic)["blockers"]
    assert "Pulsar-Java-v3.0.4" in old
    assert "is on the target already" in there
    assert "another TTL" in ttl
    status, reason = refusal(operations.start, blue, green, topic)
    assert status == 409
    assert all(blocker in reason for blocker in (old, there, ttl))
    peer.close()
    assert "this very cluster" in plan(blue, blue.admin_url, topic)["blockers"][-1]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        url = f"http://127.0.0.1:{taken.getsockname()[1]}"
    assert "does not answer" in plan(blue, url, topic)["blockers"][-1]


def test_storage_that_green_cannot_reach_blocks_a_carry_but_not_a_drain():
    with clusters() as (blue, green):
        publish(blue.client(), "orders", "a")
        (blue.data_dir / "ledgers").rename(blue.data_dir / "elsewhere")  # Blue has it open; green finds nothing there.
        (blocker,) = plan(blue, green.admin_url, None)["blockers"]
        assert "is out of reach" in blocker
        assert plan(blue, green.admin_url, None, "drain")["blockers"] == []


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"targetAdminUrl": "pulsar://127.0.0.1:1"}, 400),
        ({"targetAdminUrl": "http://user:secret@127.0.0.1:1"}, 400),
        ({"targetAdminUrl": "http://127.0.0.1:1/path"}, 400),
        ({"mode": "copy"}, 400),
        ({"scop": "public"}, 400),
        ({"scope": "../x/y/z"}, 412),
        ({"scope": "persistent://public/default/t-partition-0"}, 412),
        ({"scope": "nobody"}, 404),
        ({"scope": "persistent://public/default/missing"}, 404),
    ],
)
def test_a_mistaken_request_is_refused(blue, green, body, status):
    assert refusal(blue.admin.post, "/migrations", {"targetAdminUrl": green.admin_url} | body).status == status
    assert refusal(blue.admin.get, "/migrations/none").status == 404


def test_new_topics_of_a_scope_that_has_gone_are_made_on_green(blue, green, topic, namespace):
    publish(blue.client(), topic, "a")
    migration = operations.migrate(blue, green, namespace)
    consumer = subscribe(blue.client(), f"{topic}-new")
    publish(blue.client(), f"{topic}-new", "b")
    assert texts(receive(consumer, 1)) == ["b"]
    blue.admin.put(f"/persistent/{namespace}/wide/partitions", 2)
    assert len(blue.client().get_topic_partitions(f"{namespace}/wide")) == 2
    assert blue.admin.get(f"/persistent/{namespace}") == []
    assert len(green.admin.get(f"/persistent/{namespace}")) == 4
    status, reason = refusal(blue.admin.delete, f"/persistent/{namespace}/orders", force=True)
    assert status == 404
    assert green.admin_url in reason
    assert "too old to follow" in old_client(blue, topic).ask("producer", "error", topic=topic, producer_id=0).reason

    operations.roll_back(blue, migration)
    publish(green.client(), f"{topic}-newer", "c")
    assert (len(blue.admin.get(f"/persistent/{namespace}")), green.admin.get(f"/persistent/{namespace}")) == (5, [])
    assert stored(blue.client(), f"{topic}-new") == ["b"]


def test_a_rollback_leaves_green_s_own_topics_there(blue, green, topic, namespace):
    green.admin.put(f"/namespaces/{namespace}")
    subscribe(green.client(), f"{topic}-of-green").close()
    publish(blue.client(), topic, "a")
    migration = operations.migrate(blue, green, namespace)
    assert green.admin.get(f"/namespaces/{namespace}/retention") is None
    green.admin.put(f"/persistent/{namespace}/orders/unload")
    assert stored(green.client(), topic) == ["a"]  # It has kept blue's retention, as a policy of its own.
    operations.roll_back(blue, migration)
    assert green.admin.get(f"/persistent/{namespace}") == [f"{topic}-of-green"]
    assert blue.admin.get(f"/persistent/{namespace}") == [topic]


@pytest.mark.slow
def test_cancel_finishes_the_topics_that_have_begun_and_leaves_the_rest(breakpoints, tmp_path):
    with clusters(settings={"bookkeeperMetadataServiceUri": f"file://{tmp_path}/ledgers"}) as (blue, green):
        client = blue.client()
        for name in ("begun", "left"):
            subscribe(client, name).close()
            publish(client, name, "a")
        breakpoints.hold_after(paths.SCOPES, '"site"')
        migration = operations.start(blue, green)
        breakpoints.wait_until_held()
        publish(green.client(), "left", "b")  # Reserved there, so it is sent back here.
        publish(client, "new", "a")
        blue.admin.post(f"/migrations/{migration}/cancel")
        breakpoints.release()
        status = operations.reach(blue, migration, "CANCELLED")
        assert [each["state"] for each in status["topics"]] == ["stayed", "stayed", "moved"]
        assert stored(client, "left") == ["a", "b"]
        for name in ("new", "newer"):
            publish(client, name, "b")
        assert [name.rpartition("/")[2] for name in green.admin.get("/persistent/public/default")] == ["new"]

        breakpoints.hold_after(paths.TOPIC_LOCATIONS, '"away"')
        migration = operations.start(blue, green, "persistent://public/default/begun")
        breakpoints.wait_until_held()
        blue.admin.post(f"/migrations/{migration}/cancel")
        breakpoints.release()
        assert operations.reach(blue, migration, "CANCELLED")["movedCount"] == 1
        assert stored(green.client(), "begun") == ["a"]
        assert refusal(blue.admin.post, f"/migrations/{migration}/cancel").status == 409
        assert_no_crash(blue, green)


@pytest.mark.slow
def test_a_whole_cluster_drains_by_pulsar_s_flag_and_stays_healthy():
    with clusters() as (blue, green):
        blue.admin.put("/tenants/acme", {"adminRoles": ["boss"], "allowedClusters": ["blue"]})
        blue.admin.put("/namespaces/acme/shop")
        blue.admin.put("/tenants/pulsar", {"allowedClusters": ["blue"]})
        blue.admin.put("/namespaces/pulsar/system")
        for name in ("acme/shop/orders", "pulsar/system/heartbeat"):
            blue.admin.put(f"/persistent/{name}")
        assert refusal(blue.admin.get, "/clusters/blue/migrate").status == 404
        assert refusal(blue.admin.post, "/clusters/blue/migrate", {}, migrated=True).status == 400
        done = turnout(
            blue, "clusters", "update-cluster-migration", "blue", "--migrated", "--service-url", green.admin_url
        )
        assert done.returncode == 0, done.stderr
        wait_until(lambda: [each["phase"] for each in blue.admin.get("/migrations")] == ["DONE"])
        assert green.admin.get("/tenants/acme") == {"adminRoles": ["boss"], "allowedClusters": ["green"]}
        assert green.admin.get("/persistent/acme/shop") == ["persistent://acme/shop/orders"]
        blue.client().create_producer("pulsar/system/heartbeat").send(b"stays")
        assert green.admin.get("/tenants") == ["acme", "public"]
        assert blue.admin.exchange("GET", "/brokers/health")[1] == b"ok"


@pytest.mark.slow
def test_the_commands(blue, green, topic):
    publish(blue.client(), topic, "a")
    start = ("migrations", "start", "--to", green.admin_url, "--scope", topic)
    planned = turnout(blue, *start, "--dry-run")
    assert (planned.returncode, topic in planned.stdout) == (0, True)
    blocked = turnout(blue, "migrations", "start", "--to", blue.admin_url, "--scope", topic, "--dry-run")
    assert (blocked.returncode, "blocked: " in blocked.stdout) == (1, True)
    status = json.loads(turnout(blue, "--json", *start, "--wait").stdout)
    assert status["phase"] == "DONE"
    assert status["id"] in turnout(blue, "migrations", "list").stdout
    assert "complete, with 1 topic on green" in turnout(blue, "migrations", "status", status["id"]).stdout
    rolled_back = turnout(blue, "migrations", "rollback", status["id"], "--wait").stdout
    assert "ROLLED_BACK" in rolled_back
    assert "The rollback is complete" in rolled_back
    assert turnout(blue, "migrations", "force", status["id"]).returncode == 2


def test_a_target_that_would_delete_inactive_topics_by_a_dynamic_setting_blocks_a_migration(
    blue, green, topic, namespace
):
    def blockers():
        return plan(blue, green.admin_url, namespace)["blockers"]

    publish(blue.client(), topic, "a")
    try:
        set_everywhere(green, brokerDeleteInactiveTopicsMaxInactiveDurationSeconds=3600)
        assert blockers() == []
        set_everywhere(green, brokerDeleteInactiveTopicsEnabled=True)
        assert [each for each in blockers() if f"{topic} would get another policy for inactive topics" in each]
        set_everywhere(blue, brokerDeleteInactiveTopicsMaxInactiveDurationSeconds=3600)
        set_everywhere(blue, brokerDeleteInactiveTopicsEnabled=True)
        assert blockers() == []
        delete_all(blue)
        blue.admin.post(f"/namespaces/{namespace}/inactiveTopicPolicies", {"deleteWhileInactive": False})
        assert blockers() == []
    finally:
        delete_all(blue)
        delete_all(green)

"""Findings about topics, their cures, and who may see them."""

import pulsar
import pytest

from tests.support import faults
from tests.support.credentials import SampleCredentials, found_tenant
from tests.support.faults import cure, findings, rest_path, wait_for_finding, wait_until_healthy
from tests.support.messaging import numbers, publish, receive, subscribe, texts
from tests.support.refusals import refusal
from turnout.testing import clusters, standalone, wait_until


@pytest.fixture(scope="module")
def cluster(injected):
    with standalone(brokers=2) as running:
        yield running


def test_the_cure_for_a_backlog_quota_admits_producers_whatever_the_topic_is_called(cluster):
    topic = "persistent://public/default/it's $(a) `topic`; é"
    faults.exceed_backlog_quota(cluster, topic, "slow one")
    finding = wait_for_finding(cluster, "backlog-quota")
    assert (finding["subject"], finding["link"]) == (f"topic {topic}", {"type": "topic", "name": topic})
    assert "Subscription 'slow one'" in finding["cause"]
    cure(cluster, finding)
    wait_until_healthy(cluster)
    publish(cluster.client(), topic, ["more"])


@pytest.mark.soak
def test_the_cure_for_an_age_quota_admits_producers(cluster):
    faults.leave_backlog(cluster, "aged")
    quota = {"limitTime": 1, "policy": "producer_exception"}
    cluster.admin.post(f"{rest_path('aged')}/backlogQuota", quota, backlogQuotaType="message_age")
    client = cluster.client()

    def is_refused():
        try:
            client.create_producer("aged").close()
        except pulsar.ProducerBlockedQuotaExceededException:
            return True

    wait_until(is_refused)
    cure(cluster, wait_for_finding(cluster, "backlog-quota"))
    wait_until_healthy(cluster)
    assert not is_refused()


@pytest.mark.soak
def test_the_cures_for_both_limits_of_unacked_messages_let_the_rest_through(cluster):
    routes = ("maxUnackedMessagesOnConsumer", "maxUnackedMessagesOnSubscription")
    consumers = [faults.exceed_unacked_limit(cluster, route, route) for route in routes]
    for finding in wait_until(lambda: len(found := findings(cluster)) == 2 and found):
        assert finding["kind"] == "unacked-limit"
        cure(cluster, finding)
    assert [texts(receive(each, 7)) for each in consumers] == [numbers(3, 10)] * 2
    wait_until_healthy(cluster)


def test_a_lost_ledger_is_reported_and_the_cure_lets_its_consumer_go_on(cluster):
    faults.sealed_ledger(cluster, "holed").unlink()
    publish(client := cluster.client(), "holed", ["after"])
    consumer = subscribe(client, "holed")
    finding = wait_for_finding(cluster, "ledger-unreadable")
    assert (finding["subject"], finding["losesData"]) == ("topic persistent://public/default/holed", True)
    cure(cluster, finding)
    assert texts(receive(consumer, 1)) == ["after"]
    wait_until_healthy(cluster)


def test_a_compacted_ledger_that_cannot_be_read_is_reported_until_it_is_back(cluster, tmp_path):
    (producer := (client := cluster.client()).create_producer("prices")).send(b"7", partition_key="tea")
    producer.close()
    cluster.admin.put(compaction := f"{rest_path('prices')}/compaction")
    wait_until(lambda: cluster.admin.get(compaction)["status"] == "SUCCESS")
    ledger = cluster.admin.get(f"{rest_path('prices')}/internalStats")["compactedLedger"]
    cluster.admin.put(f"{rest_path('prices')}/unload")
    file = cluster.data_dir / "ledgers" / "ledgers" / str(ledger["storedLedgerId"])
    aside = file.rename(tmp_path / "aside")
    consumer = subscribe(client, "prices", is_read_compacted=True)
    finding = wait_for_finding(cluster, "reads-failing")
    assert finding["subject"] == "topic persistent://public/default/prices"
    assert finding["cause"].startswith("Subscription 'sub' waits for a message that cannot be read")
    aside.rename(file)
    assert texts(receive(consumer, 1)) == ["7"]
    wait_until_healthy(cluster)


@pytest.mark.soak
def test_a_lost_schema_is_reported_and_can_be_given_up():
    with standalone() as cluster:
        cluster.client().create_producer("typed", schema=pulsar.schema.StringSchema()).close()
        [ledger] = cluster.admin.get(f"{rest_path('typed')}/internalStats")["schemaLedgers"]
        cluster.restart()
        (cluster.data_dir / "ledgers" / "ledgers" / str(ledger["storedLedgerId"])).unlink()
        assert refusal(cluster.admin.get, "/schemas/public/default/typed/schema").status == 503
        cure(cluster, wait_for_finding(cluster, "ledger-unreadable"))
        wait_until_healthy(cluster)


def test_failing_storage_shows_with_the_topics_that_cannot_be_written_or_loaded(cluster, injected):
    cluster.admin.put(rest_path("unloaded"))
    cluster.admin.put(f"{rest_path('unloaded')}/unload")
    producer, receipts = cluster.client().create_producer("written"), []
    with injected("fail-ledgers"):
        producer.send_async(b"held", lambda result, _: receipts.append(result))
        assert refusal(cluster.admin.get, f"{rest_path('unloaded')}/stats").status == 503
        assert wait_for_finding(cluster, "writes-failing")["subject"].endswith("/written")
        not_loading = wait_for_finding(cluster, "topic-not-loading")
        wait_for_finding(cluster, "storage-unavailable")
        assert findings(cluster)[0]["subject"] == "storage default"
    cure(cluster, not_loading)
    wait_until_healthy(cluster)
    assert wait_until(lambda: receipts) == [pulsar.Result.Ok]


def test_a_tenants_admin_sees_that_tenant_and_no_name_of_another(tmp_path):
    vault = SampleCredentials(tmp_path)
    with clusters(settings=vault.settings) as (cluster, green):
        for tenant in ("acme", "rival"):
            faults.exceed_backlog_quota(cluster, f"{found_tenant(cluster, tenant, f'{tenant}-boss')}/orders")
            faults.leave_backlog(cluster, f"{tenant}/shop/returns")
        ids = {
            it: faults.migrate(cluster, green, f"persistent://{it}/shop/returns", "drain") for it in ("acme", "rival")
        }
        wait_until(lambda: len(findings(cluster)) == 4)
        boss, nobody = vault.admin(cluster, "acme-boss"), vault.admin(cluster, "nobody")
        seen = boss.get("/health")
        assert [(it["kind"], it["tenant"]) for it in seen["findings"]] == [
            ("backlog-quota", "acme"),
            ("move-waiting", "acme"),
        ]
        assert [each["id"] for each in boss.get("/overview/moves")["moves"]] == [ids["acme"]]
        assert "rival" not in str([seen, boss.get(f"/overview/moves/{ids['acme']}")])
        assert refusal(boss.get, f"/overview/moves/{ids['rival']}").status == 404
        assert [each.get("/overview/caller")["tenants"] for each in (boss, nobody, cluster.admin)] == [
            ["acme"],
            [],
            None,
        ]
        assert {refusal(boss.get, f"/overview/{page}").status for page in ("brokers", "storage", "clusters")} == {403}
        assert {refusal(nobody.get, path).status for path in ("/health", "/overview/moves")} == {403}


@pytest.mark.soak
def test_a_cut_link_is_one_finding_for_its_namespace_and_the_cure_stops_replication():
    with clusters(names=("east", "west"), linked=True) as both:
        east, _ = both
        both.replicate("acme/shop")
        for name in ("a", "b"):
            faults.leave_backlog(east, f"acme/shop/{name}")
        wait_until_healthy(*both)
        both.link("east", "west").cut()
        wait_until(lambda: "down for 2 topics" in wait_for_finding(east, "replication-down")["cause"])
        [finding], west = findings(east), east.admin.get("/overview/clusters")["clusters"][1]
        assert (west["relations"], west["replication"]["disconnected"]) == (["replication"], 2)
        assert not west["turnOff"]["safe"]
        cure(east, finding)
        wait_until_healthy(east)
        wait_until(lambda: east.admin.get("/overview/clusters")["clusters"][1]["turnOff"]["safe"])

"""The current broker opens the data folders that the release wrote. `write_archive.py` tells how they came about."""

import pulsar
import pytest

from tests.released.archive import Unpacked, stored_records
from tests.released.pins import differences
from tests.support.messaging import position, publish, receive, subscribe, texts
from tests.support.refusals import refusal
from tests.support.switching import ROOT, run
from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList
from turnout.testing import wait_until

SHOP = ["orders", "batches", "invoices", "prices", *(f"visits-partition-{number}" for number in range(3))]
SUBSCRIPTIONS = [
    *(("orders", name) for name in ("few-holes", "many-holes", "done")),
    ("batches", "partly"),
    *((f"visits-partition-{number}", "counting") for number in range(3)),
]
CARRIED, DRAINED = "acme/carried/orders", "acme/drained/orders"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that neither publish nor ack."""
    unpacked = Unpacked(tmp_path_factory.mktemp("released"))
    with unpacked.running("green") as green, unpacked.running("blue") as blue:
        yield unpacked.expected, blue, green


def seen(messages):
    return [[list(position(each.message_id())), each.partition_key(), each.data().decode()] for each in messages]


def read_all(cluster, topic, **options):
    reader, found = cluster.client().create_reader(topic, pulsar.MessageId.earliest, **options), []
    while reader.has_message_available():
        found += receive(reader, 1)
    reader.close()
    return found


def backlog(cluster, topic, name):
    return cluster.admin.get(f"/persistent/{topic}/stats")["subscriptions"][name]["msgBacklog"]


def entries_of(messages):
    return len({(ledger, entry) for (ledger, entry, _), _, _ in messages})


def homes(cluster, topic):
    stats = cluster.admin.get(f"/persistent/{topic}/internalStats")
    return {each["bookieCluster"] for each in stats["ledgers"] if each["entries"]}


def ledger_files(unpacked, storage):
    return {int(each.name) for each in (unpacked.folder / "blue" / storage / "ledgers").iterdir()}


def assert_the_shop_is_whole(blue, expected):
    for topic in (f"acme/shop/{name}" for name in SHOP):
        assert seen(read_all(blue, topic)) == expected["messages"][topic]
    assert texts(read_all(blue, "acme/shop/prices", is_read_compacted=True)) == ["3", "4", "5"]
    schemas = "/schemas/acme/shop/invoices/schemas"
    assert differences(expected["answers"]["blue"][schemas], blue.admin.get(schemas)) == []
    assert backlog(blue, "acme/shop/orders", "many-holes") == 1200


def test_the_admin_api_answers_as_the_release_did(shared):
    expected, *clusters = shared
    for cluster in clusters:
        answers = expected["answers"][cluster.name]
        assert differences(answers, {route: cluster.admin.get(route) for route in answers}) == []


@pytest.mark.parametrize("topic", [*(f"acme/shop/{name}" for name in SHOP), "acme/late/orders"])
def test_every_message_is_there_under_its_id(shared, topic):
    expected, blue, _ = shared
    assert seen(read_all(blue, topic)) == expected["messages"][topic]
    assert homes(blue, topic) == {"ssd"}


@pytest.mark.parametrize(("topic", "name"), SUBSCRIPTIONS)
def test_a_subscription_has_its_backlog(shared, topic, name):
    expected, blue, _ = shared
    assert backlog(blue, f"acme/shop/{topic}", name) == entries_of(expected["unacked"][f"acme/shop/{topic}"][name])


def test_a_compacted_topic_gives_the_latest_values_and_what_came_since(shared):
    expected, blue, _ = shared
    sent = expected["messages"]["acme/shop/prices"]
    assert seen(read_all(blue, "acme/shop/prices", is_read_compacted=True)) == [sent[2], sent[3], sent[5]]


def test_each_message_names_its_version_of_the_schema(shared):
    _, blue, _ = shared
    versions = [int.from_bytes(each.schema_version().encode()) for each in read_all(blue, "acme/shop/invoices")]
    assert versions == [0, 1]
    schemas = [blue.admin.get(f"/schemas/acme/shop/invoices/schema/{version}")["data"] for version in versions]
    assert ["tax" in each for each in schemas] == [False, True]


def test_a_carried_topic_is_on_green_with_its_history_and_blue_says_so(shared):
    expected, blue, green = shared
    assert seen(read_all(green, CARRIED)) == expected["messages"][CARRIED]
    assert backlog(green, CARRIED, "billing") == len(expected["unacked"][CARRIED]["billing"])
    status, reason = refusal(blue.admin.get, f"/persistent/{CARRIED}/stats")
    assert (status, green.admin_url in reason) == (404, True)


def test_a_drained_topic_has_its_history_on_blue_and_the_rest_on_green(shared):
    expected, blue, green = shared
    sent = expected["messages"][DRAINED]
    assert [backlog(blue, DRAINED, name) for name in ("billing", "forced")] == [0, 2]
    assert [backlog(green, DRAINED, name) for name in ("billing", "forced")] == [2, 2]
    assert seen(read_all(green, DRAINED)) == sent[6:]
    reader = blue.client().create_reader(DRAINED, pulsar.MessageId.earliest)
    assert seen(receive(reader, len(sent))) == sent
    reader.close()


def test_each_subscription_gets_what_it_had_not_acked_and_then_a_new_message(unpacked):
    cursor = stored_records(unpacked.folder / "blue")["/managed-ledgers/acme/shop/persistent/orders/many-holes"]
    assert CursorRecord.FromString(cursor).ledger >= 0, "this cursor should live in a ledger"
    with unpacked.running("blue") as blue:
        client, new = blue.client(), {}
        for topic in (f"acme/shop/{name}" for name in SHOP):
            (new[topic],) = publish(client, topic, ["new"])
            assert list(new[topic]) > unpacked.expected["messages"][topic][-1][0]
        for name, subscription in SUBSCRIPTIONS:
            topic = f"acme/shop/{name}"
            due = [*unpacked.expected["unacked"][topic][subscription], [list(new[topic]), "", "new"]]
            consumer = subscribe(client, topic, "Shared", subscription, batch_index_ack_enabled=True)
            messages = receive(consumer, len(due))
            assert seen(messages) == due
            for message in messages:
                consumer.acknowledge(message)
            consumer.close()
        blue.restart()
        assert {backlog(blue, f"acme/shop/{topic}", name) for topic, name in SUBSCRIPTIONS} == {0}


def test_a_topic_keeps_the_identity_that_other_regions_know_it_by(unpacked):
    def ledger_list():
        data = stored_records(unpacked.folder / "blue")["/managed-ledgers/acme/shop/persistent/orders"]
        return LedgerList.FromString(data)

    before = ledger_list()
    with unpacked.running("blue") as blue:
        publish(blue.client(), "acme/shop/orders", ["new"])
    assert (after := ledger_list()) != before
    (identity,) = (each for each in before.properties if each.key == "turnout.logId")
    assert identity in after.properties


def test_clients_that_come_to_blue_follow_both_migrations_to_green(unpacked):
    with unpacked.running("green") as green, unpacked.running("blue") as blue:
        client = blue.client()
        for topic, name in ((CARRIED, "billing"), (DRAINED, "forced")):
            (new,) = publish(client, topic, ["new"])
            assert seen(read_all(green, topic))[-1] == [list(new), "", "new"]
            consumer = subscribe(client, topic, name=name)
            for due in [*unpacked.expected["unacked"][topic][name], [list(new), "", "new"]]:
                messages = receive(consumer, 1)
                assert seen(messages) == [due]
                consumer.acknowledge(*messages)
        publish(client, "acme/carried/created-later", ["new"])
        assert "persistent://acme/carried/created-later" in green.admin.get("/persistent/acme/carried")


def test_the_queued_deletions_are_carried_out_and_cleanup_deletes_the_old_copies(unpacked):
    expected = unpacked.expected
    queued = {int(each.removeprefix("ssd:")) for each in expected["queued"]}
    retired = {each["storedLedgerId"] for each in expected["answers"]["blue"][f"{ROOT}/cleanup-targets"]}
    assert queued & ledger_files(unpacked, "ssd")
    with unpacked.running("blue") as blue:
        wait_until(lambda: not queued & ledger_files(unpacked, "ssd"))
        assert "the rollback window is open" in refusal(blue.admin.post, f"{ROOT}/cleanup", {}).reason
        assert retired & ledger_files(unpacked, "ledgers")
        assert blue.admin.post(f"{ROOT}/cleanup", {"force": True})["phase"] == "DONE"
        assert not retired & ledger_files(unpacked, "ledgers")
        blue.admin.delete(f"{ROOT}/default")
        assert_the_shop_is_whole(blue, expected)


@pytest.mark.jvm
def test_a_rollback_revives_the_old_copies(unpacked):
    with unpacked.running("blue") as blue:
        assert run(blue, "rollback")["activeCluster"] == "default"
        assert {home for name in SHOP for home in homes(blue, f"acme/shop/{name}")} == {"default"}
        assert_the_shop_is_whole(blue, unpacked.expected)
        assert seen(read_all(blue, "acme/late/orders")) == unpacked.expected["messages"]["acme/late/orders"]

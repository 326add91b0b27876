"""What PIP-477 promises of the stored records. README.md maps each invariant, and each hole in it, to a test."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from google.protobuf.empty_pb2 import Empty

from tests.support.refusals import refusal
from tests.support.switching import (
    ROOT,
    SMALL_LEDGERS,
    addresses,
    internals,
    level_ids,
    produce,
    read_all,
    register,
    run,
    settle,
    status,
    stored_ledgers,
    wait_until_deleted,
    write_strangers,
)
from turnout.cluster import paths
from turnout.cluster.ledgers.listed_copy_changes import AddressChange, Promotion
from turnout.metadata.backends import open_metadata
from turnout.metadata.store import Check
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, erase_stamp
from turnout.moves.switch.state import AT_REST, NEXT, SwitchPhase
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList, SchemaList
from turnout.testing import standalone, wait_until
from turnout.testing.operations import metric

ORDERS = TopicName.parse("orders")
STAMP = "_pulsar.bookieClusterName"


def on_metadata(cluster, work):
    async def opened():
        store = await open_metadata(cluster.settings["metadataStoreUrl"], 30)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(opened())


def record(cluster, kind, path):
    return kind.FromString(on_metadata(cluster, lambda store: store.get(path)).value)


def stamps(properties):
    return {each.key: each.value for each in properties}


def test_each_invariant_and_each_hole_names_a_test_that_exists():
    rows = re.findall(r"^\| ([IH]\d+) \|.*\| (.*) \|$", Path(__file__).with_name("README.md").read_text(), re.MULTILINE)
    assert [name for name, _ in rows] == [f"I{n}" for n in range(1, 18)] + [f"H{n}" for n in range(1, 20)]
    source = "".join(path.read_text() for path in Path(__file__).parents[2].rglob("test_*.py"))
    for name, tests in rows:
        named = re.findall(r"`(test_\w+)`", tests)
        assert named, name
        assert [each for each in named if f"def {each}" not in source] == []


def test_a_ledger_created_before_the_switch_and_recorded_after_it_is_thrown_away(site, faults):
    with standalone(settings=site.settings) as cluster, ThreadPoolExecutor() as meanwhile:
        register(cluster, "ssd", site.uri("ssd"))
        faults.begin("created")
        sending = meanwhile.submit(produce, cluster, "orders", [b"one"])
        faults.wait_until_reached("created")
        cluster.admin.post(f"{ROOT}/switch", {"target": "ssd", "remapIds": True})
        faults.end("created")
        sent = sending.result(60)

        settle(cluster)
        assert [stamps(each.properties)[STAMP] for each in record(cluster, LedgerList, paths.log(ORDERS)).ledgers] == [
            "ssd"
        ]
        assert read_all(cluster, "orders") == sent


def test_an_unstamped_ledger_is_read_recovered_and_deleted_on_the_first_cluster(site):
    level_ids(site.uri("default"), site.uri("ssd"))
    ids = write_strangers(site.uri("ssd"), 5)
    strangers = stored_ledgers(site.uri("ssd"), ids)
    with standalone(settings=site.settings | {"metadataStoreSessionTimeoutMillis": 6000}) as cluster:
        register(cluster, "ssd", site.uri("ssd"))
        sent = produce(cluster, "orders", [b"%d" % n for n in range(30)])
        old = list(addresses(cluster, "orders"))
        assert set(old) <= set(ids)
        cluster.brokers[0].kill()
        listed = record(cluster, LedgerList, paths.log(ORDERS))
        for each in listed.ledgers:
            erase_stamp(each.properties)
        on_metadata(cluster, lambda store: store.put(paths.log(ORDERS), listed.SerializeToString()))
        cluster.brokers[0].start()

        run(cluster, "switch", target="ssd", remapIds=True)
        cluster.restart()

        assert read_all(cluster, "orders") == sent
        cluster.admin.delete("/persistent/public/default/orders")
        wait_until_deleted(site.uri("default"), old)
    assert stored_ledgers(site.uri("ssd"), ids) == strangers


def test_a_cursor_moves_with_its_acks_and_properties_and_users_cannot_touch_its_stamp(site):
    route = "/persistent/public/default/orders/subscription/keep/properties"
    with standalone(settings=site.settings) as cluster:
        register(cluster, "ssd", site.uri("ssd"))
        produce(cluster, "orders", [b"%d" % n for n in range(10)])
        cluster.admin.put(route, {"team": "billing"})
        consumer = cluster.client().subscribe("orders", "keep")
        messages = [consumer.receive(30_000) for _ in range(10)]

        def ack(number, home):
            consumer.acknowledge(messages[number])
            wait_until(lambda: internals(cluster, "orders")["cursors"]["keep"]["bookieCluster"] == home)
            return stamps(record(cluster, CursorRecord, paths.cursor(ORDERS, "keep")).properties)

        assert ack(3, "default") == {"team": "billing", STAMP: "default"}
        assert "reserved" in refusal(cluster.admin.put, route, {STAMP: "ssd"}).reason
        run(cluster, "switch", target="ssd", remapIds=True)
        assert ack(6, "ssd") == {"team": "billing", STAMP: "ssd"}
        assert cluster.admin.get(route) == {"team": "billing"}
        consumer.close()
        cluster.restart()

        again = cluster.client().subscribe("orders", "keep")
        assert [int(again.receive(30_000).data()) for _ in range(8)] == [0, 1, 2, 4, 5, 7, 8, 9]


def test_a_deletion_waits_in_its_queue_while_the_cluster_is_down(folders, faults):
    with standalone(settings=folders.settings | SMALL_LEDGERS) as cluster:
        register(cluster, "ssd", folders.uri("ssd"))
        produce(cluster, "orders", [b"a"] * 50)
        old = list(addresses(cluster, "orders"))
        run(cluster, "switch", target="ssd", remapIds=True)
        faults.begin("fail-default")
        cluster.admin.delete("/persistent/public/default/orders", force=True)
        cluster.restart()
        assert metric(cluster, "turnout_storage_cluster_doomed_ledgers", '"default"') >= len(old)
        faults.end("fail-default")
        wait_until(lambda: list((folders.folder("default") / "ledgers").iterdir()) == [])


def test_one_cluster_is_active_whichever_of_two_requests_wins(folders, faults):
    with standalone(settings=folders.settings) as cluster, ThreadPoolExecutor() as meanwhile:
        names = ("ssd", "nvme")
        for name in names:
            register(cluster, name, folders.uri(name))
        faults.begin("before-SWITCH_TRIGGERED", "in-SWITCH_TRIGGERED")
        asked = [meanwhile.submit(cluster.admin.post, f"{ROOT}/switch", {"target": name}) for name in names]
        faults.wait_until_reached("before-SWITCH_TRIGGERED")
        faults.end("before-SWITCH_TRIGGERED")

        (winner,) = (name for name, each in zip(names, asked, strict=True) if not each.exception(60))
        assert [each["name"] for each in cluster.admin.get(ROOT) if each["status"] == "ACTIVE"] == [winner]
        assert (status(cluster)["activeCluster"], status(cluster)["epoch"]) == (winner, 1)


@pytest.mark.jvm
def test_the_precheck_probes_at_the_largest_quorum_in_use(bookkeeper_settings, other_bookies):
    with standalone(settings=bookkeeper_settings) as cluster:
        register(cluster, "two", other_bookies.uri)
        produce(cluster, "orders", [b"a"])

        def complaints():
            return [each for each in cluster.admin.get(f"{ROOT}/precheck/two")["problems"] if "cannot use it" in each]

        assert complaints() == []
        three = {"bookkeeperEnsemble": 3, "bookkeeperWriteQuorum": 3, "bookkeeperAckQuorum": 2}
        cluster.admin.post("/namespaces/public/default/persistence", three | {"managedLedgerMaxMarkDeleteRate": 0})
        assert complaints()


def test_a_promotion_changes_only_the_stamps_that_were_verified_and_only_under_its_record():
    a, b = ({n: LedgerAddress(name, n) for n in (1, 2)} for name in "ab")
    restamp, topic = AddressChange(7, (Promotion(a[1], b[1], 0),)), TopicName.parse("orders")

    changes, also = restamp.apply(topic, {1: LedgerCopies(a[1]), 2: LedgerCopies(a[2])})

    assert changes == {1: LedgerCopies(b[1], (a[1],))}
    assert Check(paths.SWITCH, 7) in also
    assert restamp.apply(topic, changes)[0] == {}


def test_a_stamp_survives_a_reader_that_does_not_know_its_field():
    listed = SchemaList()
    listed.latest.version, listed.latest.hash = 0, b""
    listed.latest.position.ledger = listed.latest.position.entry = 5
    LedgerCopies(LedgerAddress("ssd", 9)).stamp(5, listed.latest.position.properties)

    rewritten = SchemaList.FromString(Empty.FromString(listed.SerializeToString()).SerializeToString())

    assert LedgerCopies.read(5, rewritten.latest.position.properties, "default") == LedgerCopies(
        LedgerAddress("ssd", 9)
    )
    assert listed.latest.position.DESCRIPTOR.fields_by_name["properties"].number == 3


def test_every_phase_can_come_to_rest_and_only_the_window_leads_to_a_first_cleanup():
    resting = set(AT_REST)
    for _ in SwitchPhase:
        resting |= {phase for phase, after in NEXT.items() if after & resting}
    assert resting == set(SwitchPhase)
    assert {phase for phase, after in NEXT.items() if SwitchPhase.CLEANUP in after} == {
        SwitchPhase.ROLLBACK_WINDOW,
        SwitchPhase.CLEANUP,
        SwitchPhase.DONE_WITH_FAILURES,
    }
    assert SwitchPhase.ROLLBACK not in NEXT[SwitchPhase.CLEANUP]

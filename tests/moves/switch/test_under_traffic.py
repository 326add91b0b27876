import pytest

from tests.moves.switch.switching import (
    SMALL_LEDGERS,
    homes,
    internals,
    register,
    retire,
    run,
    stored_ledgers,
    write_strangers,
)
from turnout.testing import standalone, wait_until
from turnout.testing.traffic_run import traffic

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(400)]
SUBSCRIPTIONS = {"billing": "Exclusive", "shipping": "Key_Shared"}


def cursors(cluster):
    return {
        name: (cursor["markDeletePosition"], cursor["individuallyDeletedMessages"])
        for name, cursor in internals(cluster, "orders")["cursors"].items()
    }


def ack_with_holes(cluster):
    import pulsar

    consumer = cluster.client().subscribe(
        "orders", "holes", pulsar.ConsumerType.Shared, initial_position=pulsar.InitialPosition.Earliest
    )
    for number in range(100):
        message = consumer.receive(30_000)
        if number < 30 or number % 3:
            consumer.acknowledge(message)
    consumer.close()


def replace_storage(cluster, site, **flags):
    """The main job. Returns the ledgers that the old storage held, as the new one holds them."""
    with traffic(cluster, "orders", subscriptions=SUBSCRIPTIONS, schema=True, rate=600) as earlier:
        wait_until(lambda: len(internals(cluster, "orders")["ledgers"]) > 50, 120)
    # Slower, so that tiny ledgers do not pile up while Spark starts.
    with traffic(cluster, "orders", producers=2, subscriptions=SUBSCRIPTIONS, schema=True, rate=30) as history:
        ack_with_holes(cluster)
        holes, backlog = cursors(cluster)["holes"], internals(cluster, "orders")["ledgers"][:50]
        register(cluster, "ssd", site.uri("ssd"))
        run(cluster, "switch", target="ssd", **flags)
        history.wait_for_progress()
        assert homes(cluster, "orders") == {"default", "ssd"}
        assert {each["bookieCluster"] for each in internals(cluster, "orders")["schemaLedgers"]} == {"ssd"}
        progress = run(cluster, "evacuate", source="default")["progress"]
        assert progress["ledgersDone"] == progress["ledgersTotal"] >= 50
        assert progress["bytesDone"] == progress["bytesTotal"] > 0
        retire(cluster, "default")
        assert stored_ledgers(site.uri("default"), [each["storedLedgerId"] for each in backlog]) == {}
        site.destroy("default")
        history.wait_for_progress()
    assert (history.client_errors, history.reconnects) == ([], 0)
    before = cursors(cluster)
    assert before["holes"] == holes

    cluster.restart()

    assert cursors(cluster) == before
    for each in (earlier, history):
        assert each.reread() == each.receipts
        assert each.anomalies() == []
    assert homes(cluster, "orders") == {"ssd"}
    assert [each["name"] for each in cluster.admin.get("/bookie-clusters")] == ["ssd"]
    moved = internals(cluster, "orders")["ledgers"][:50]
    assert [each["ledgerId"] for each in moved] == [each["ledgerId"] for each in backlog]
    return moved


def test_storage_is_replaced_by_a_fresh_one_and_every_copy_keeps_its_id(folders):
    with standalone(settings=folders.settings | SMALL_LEDGERS) as cluster:
        moved = replace_storage(cluster, folders, advanceIds=True)
        assert all(each["storedLedgerId"] == each["ledgerId"] for each in moved)
        assert not folders.folder("default").exists()
        assert "Traceback" not in cluster.brokers[0].log()


@pytest.mark.parametrize("flag", ["remapIds", pytest.param("advanceIds", marks=pytest.mark.soak)])
def test_storage_is_replaced_by_one_that_already_holds_the_same_ids(folders, flag):
    ids = write_strangers(folders.uri("ssd"), 30)
    strangers = stored_ledgers(folders.uri("ssd"), ids)
    with standalone(settings=folders.settings | SMALL_LEDGERS) as cluster:
        moved = replace_storage(cluster, folders, **{flag: True})
        assert {each["ledgerId"] for each in moved} & set(ids)
        assert not {each["storedLedgerId"] for each in moved} & set(ids)
    assert stored_ledgers(folders.uri("ssd"), ids) == strangers

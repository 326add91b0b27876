import pytest

from tests.support.switching import (
    SLOWLY,
    SMALL_LEDGERS,
    SUBSCRIPTIONS,
    addresses,
    assert_untroubled,
    homes,
    internals,
    level_ids,
    register,
    retire,
    run,
    stored_ledgers,
    write_strangers,
)
from turnout.testing import standalone, wait_until
from turnout.testing.traffic_run import traffic

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(600)]
SCHEMA = "/schemas/public/default/orders/schema"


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


def replace_storage(cluster, site, target="ssd", **flags):
    """The main job. Returns the ledgers that the old storage held, as the new one holds them."""
    with traffic(cluster, "orders", subscriptions=SUBSCRIPTIONS, schema=True, rate=600) as earlier:
        wait_until(lambda: len(internals(cluster, "orders")["ledgers"]) > 50, 120)
    with traffic(cluster, "orders", producers=2, subscriptions=SUBSCRIPTIONS, schema=True, rate=SLOWLY) as history:
        ack_with_holes(cluster)
        holes, backlog = cursors(cluster)["holes"], internals(cluster, "orders")["ledgers"][:50]
        register(cluster, target, site.uri(target))
        schema = cluster.admin.get(SCHEMA), internals(cluster, "orders")["schemaLedgers"][0]["ledgerId"]
        run(cluster, "switch", target=target, **flags)
        history.wait_for_progress()
        assert homes(cluster, "orders") == {"default", target}
        assert {each["bookieCluster"] for each in internals(cluster, "orders")["schemaLedgers"]} == {target}
        progress = run(cluster, "evacuate", source="default")["progress"]
        assert progress["ledgersDone"] == progress["ledgersTotal"] >= 50
        assert progress["bytesDone"] == progress["bytesTotal"] > 0
        originals = stored_ledgers(site.uri("default"), [each["storedLedgerId"] for each in backlog])
        retire(cluster, "default")
        assert stored_ledgers(site.uri("default"), [each["storedLedgerId"] for each in backlog]) == {}
        site.destroy("default")
        history.wait_for_progress()
    assert (history.client_errors, history.reconnects) == ([], 0)
    before = cursors(cluster)
    assert before["holes"] == holes

    cluster.restart()

    assert cursors(cluster) == before
    assert (cluster.admin.get(SCHEMA), internals(cluster, "orders")["schemaLedgers"][0]["ledgerId"]) == schema
    for each in (earlier, history):
        assert each.reread() == each.receipts
        assert each.anomalies() == []
    assert homes(cluster, "orders") == {target}
    assert [each["name"] for each in cluster.admin.get("/bookie-clusters")] == [target]
    moved = internals(cluster, "orders")["ledgers"][:50]
    assert [each["ledgerId"] for each in moved] == [each["ledgerId"] for each in backlog]
    copies = stored_ledgers(site.uri(target), [each["storedLedgerId"] for each in moved])
    for (original, entries), (copy, copied_entries) in zip(originals.values(), copies.values(), strict=True):
        assert (copy.quorum, copied_entries) == (original.quorum, entries)
        assert original.metadata.items() < copy.metadata.items()
    return moved


def test_storage_is_replaced_by_a_fresh_one_and_every_copy_keeps_its_id(site):
    with standalone(settings=site.settings) as cluster:
        moved = replace_storage(cluster, site, "nvme", advanceIds=True)
        assert all(each["storedLedgerId"] == each["ledgerId"] for each in moved)
        assert "Traceback" not in cluster.brokers[0].log()


@pytest.mark.parametrize("flag", ["remapIds", "advanceIds"])
@pytest.mark.soak
def test_storage_is_replaced_by_one_that_holds_the_same_ids_and_that_others_write_to(site, flag):
    level_ids(site.uri("default"), uri := site.uri("ssd"))
    ids = write_strangers(uri, 30)
    strangers = stored_ledgers(uri, ids), site.raw("ssd", ids)
    with (
        standalone(settings=site.settings) as cluster,
        standalone(settings=SMALL_LEDGERS | {"bookkeeperMetadataServiceUri": uri}) as neighbour,
    ):
        with traffic(neighbour, "orders", rate=SLOWLY) as theirs:
            moved = replace_storage(cluster, site, **{flag: True})
        assert_untroubled(theirs)
        assert {each["ledgerId"] for each in moved} & set(ids)
        assert not {each["storedLedgerId"] for each in moved} & {*ids, *addresses(neighbour, "orders")}
    assert (stored_ledgers(uri, ids), site.raw("ssd", ids)) == strangers

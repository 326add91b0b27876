"""Sequences of commands that once lost or stranded messages. Each ends with the model calling in every promise."""

import asyncio

import pytest

from tests.simulation import stored
from tests.simulation.clients import DAY_S, Producer, Reader
from tests.simulation.commands import discarding
from tests.simulation.model import Discard
from tests.simulation.names import COMPACTED, WEST
from tests.simulation.network import NetworkFault
from tests.simulation.scenario import ORDERS, SCOPE, STORAGE, WIDE, tell
from turnout.cluster import green_record, paths
from turnout.metadata.memory import MemoryMetadataStore
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.protocol.pb.stored_pb2 import CursorRecord
from turnout.runtime import clock


def test_a_waiting_drain_can_be_rolled_back_and_refuses_a_reverse_migration():
    async def story(it):
        await it.send(10)
        migration = await it.migrate("drain", until="DRAIN")
        await it.send(3)
        assert "is in DRAIN" in (await it.start("carry", "green", "blue")).body["reason"]
        await it.roll_back(migration)

    tell(story)


@pytest.mark.parametrize("way_back", ["rollback", "carry", "drain"])
def test_a_forced_subscription_and_region_are_still_owed_exactly_what_they_were(way_back):
    async def story(it):
        it.kill_for_good(WEST)
        left = await it.send(7)
        migration = await it.migrate("drain", until="DRAIN")
        await it.force("blue", migration, subscription="billing")
        await it.force("blue", migration, cluster=WEST)
        await it.reach(migration, "DONE")
        acked = await it.send(4)
        consumer = it.consume("green")
        await it.wait(lambda: consumer.received == acked)
        await asyncio.sleep(1)
        consumer.stop()
        unacked = await it.send(2)
        if way_back == "rollback":
            await it.tell(migration, "rollback")
        else:
            await it.start(way_back, "green", "blue")
        await it.wait(lambda: it.log().is_writable)
        it.revive(WEST)
        here, abroad = it.consume(), it.consume(WEST, "abroad")
        expected = left + unacked * (way_back != "drain")
        await it.wait(lambda: here.received == expected and len(abroad.received) == 13)

    tell(story, is_replicated=True)


@pytest.mark.parametrize("compacts_on_green", [False, True])
def test_each_key_keeps_its_latest_value_through_a_drain_and_back(compacts_on_green):
    async def story(it):
        producer, consumer = Producer(it.world, it.rng, "blue", ORDERS).start(), it.consume()

        async def write(cluster, kinds):
            for kind in kinds:
                producer.publish(kind)
            await it.wait(lambda: not producer.pending)
            if cluster:
                await it.admin.must(cluster, "PUT", f"/persistent/{ORDERS}/compaction")
            await asyncio.sleep(1)

        await write("blue", ["plain"] * 20)
        await write(None, ["plain"])
        migration = await it.migrate("drain")
        await write("green" * compacts_on_green, ["tombstone", "plain"])
        before = Reader(it.world, it.rng, "blue", ORDERS, compacted=True).start()
        await it.wait(lambda: len({message.key for message in before.received}) == 4)
        await it.roll_back(migration)
        consumer.stop()

    tell(story, compaction_bytes=10**8)


def test_an_unrecovered_ledger_survives_a_drain_and_its_rollback():
    async def story(it):
        it.world.model.waive("", "acks", "marks")
        await it.send(3)
        await it.admin.must("blue", "POST", f"{STORAGE}/new", {"metadataServiceUri": "memory://blue-1"})
        it.world.storages["blue-0"].outage = "fails"
        for broker in it.world.brokers_of("blue"):
            it.world.kill(broker.process)
        await it.wait(lambda: all(broker.is_listening for broker in it.world.brokers))
        await it.change_storage("switch", {"target": "new", "force": True})
        migration = await it.migrate("drain", until="DRAIN")
        await it.roll_back(migration)
        await asyncio.sleep(5)

    tell(story)


@pytest.mark.parametrize("then", ["cleanup", "carry"])
@pytest.mark.parametrize("kind", ["data", "compacted"])
def test_a_read_that_falls_back_is_shown_repaired_and_forbids_the_deletion(kind, then):
    async def story(it):
        def listed():
            return it.log().compacted if kind == "compacted" else it.log().ledgers[0]

        await it.send(12)
        await it.admin.must("blue", "PUT", f"/persistent/{ORDERS}/compaction")
        await it.evacuate()
        damaged = listed().copies[0]
        it.world.model.ledger_at(it.world.trees["blue"], damaged).damaged.add(1)
        await it.admin.must("blue", "PUT", f"/persistent/{ORDERS}/unload")
        reader = Reader(it.world, it.rng, "blue", ORDERS, compacted=kind == "compacted").start()
        await it.wait(lambda: len(reader.received) >= 2)
        (shown,) = (await it.admin.get("blue", f"{STORAGE}/status"))["failedReads"]
        assert (shown["bookieCluster"], shown["storedLedgerId"]) == damaged
        if then == "carry":
            await it.migrate("carry")
            return
        await it.change_storage("cleanup", {"force": True})
        assert len(listed().copies) == 1
        assert listed().copies[0][0] == "new"
        assert listed().copies[0] != damaged
        assert (await it.admin.get("blue", f"{STORAGE}/status"))["failedReads"] == []

    tell(story, compaction_bytes=10**8)


@pytest.mark.parametrize("cleans_up_first", [False, True])
def test_a_carry_keeps_the_old_copy_until_green_has_its_own_and_a_rollback_uses_it(cleans_up_first):
    async def story(it):
        await it.send(12)
        await it.evacuate()
        live, old = it.log().ledgers[0].copies
        it.world.model.ledger_at(it.world.trees["blue"], live).damaged.add(1)
        migration = await it.migrate("carry", until="EVACUATE")
        while "still has an older one" not in str(await it.admin.get("blue", f"/migrations/{migration}")):
            assert it.world.loop.now < 60
            await asyncio.sleep(1)
        if cleans_up_first:
            await it.change_storage("cleanup", {"force": True})
        assert (await it.admin.call("blue", "DELETE", f"{STORAGE}/default")).status == 409
        await it.roll_back(migration)
        assert it.log().ledgers[0].copies == [live, old]
        consumer = it.consume()
        await it.wait(lambda: len(consumer.received) == 12)

    tell(story, keeps_history=True)


def test_old_copies_that_come_back_after_a_cleanup_go_with_the_next():
    async def story(it):
        await it.send(12)
        await it.evacuate()
        it.world.copy_jobs_to_kill = 100
        migration = await it.migrate("carry", until="EVACUATE")
        await it.change_storage("cleanup", {"force": True})
        await it.roll_back(migration)
        assert len(it.log().ledgers[0].copies) == 2
        await it.change_storage("cleanup", {"force": True})
        await it.admin.must("blue", "DELETE", f"{STORAGE}/default")

    tell(story)


@pytest.mark.parametrize("mode", ["delete_when_no_subscriptions", "delete_when_subscriptions_caught_up"])
def test_green_s_part_of_a_drained_topic_is_not_deleted_as_inactive(mode):
    async def story(it):
        producer = Producer(it.world, it.rng, "blue", f"{SCOPE}/quiet").start()
        producer.publish()
        await it.send(3)
        for each in (*it.applications, producer):
            each.stop()
        policy = {"inactiveTopicDeleteMode": mode, "maxInactiveDurationSeconds": 1, "deleteWhileInactive": True}
        await it.admin.must("blue", "POST", f"/namespaces/{SCOPE}/inactiveTopicPolicies", policy)
        migration = await it.migrate("drain", until="DRAIN")
        await asyncio.sleep(65)
        assert it.log("green").is_writable
        assert it.log("green", f"{SCOPE}/quiet").is_writable
        await it.admin.must("green", "DELETE", f"/namespaces/{SCOPE}/inactiveTopicPolicies")
        await it.roll_back(migration)

    tell(story, keeps_history=True)


def test_a_region_that_was_forced_past_does_not_hold_up_the_rollback():
    async def story(it):
        it.kill_for_good(WEST)
        await it.send(3)
        migration = await it.migrate("carry", until="RENAME")
        await it.force("blue", migration, cluster=WEST)
        await it.roll_back(migration)
        it.revive(WEST)

    tell(story, is_replicated=True)


def test_a_delayed_message_holds_up_no_other_and_comes_when_it_is_due():
    async def story(it):
        consumer = it.consume()
        (tomorrow,), (soon,) = await it.send(1, delay_s=DAY_S), await it.send(1, delay_s=20)
        migration = await it.migrate("drain", until="DRAIN")
        later = await it.send(3)
        await it.wait(lambda: consumer.received == later, 5)
        for broker in it.world.brokers_of("blue"):
            it.world.kill(broker.process)
        await it.wait(lambda: consumer.received == [*later, soon], 25)
        await asyncio.sleep(20)
        assert "held back by delayed delivery" in str(await it.admin.get("blue", f"/migrations/{migration}"))
        it.world.loop.calendar_shift_s += DAY_S
        await it.reach(migration, "DONE")
        assert consumer.received == [*later, soon, tomorrow]

    tell(story)


@pytest.mark.parametrize("delay_ms", range(0, 240, 12))
def test_partitions_that_are_added_as_a_migration_starts_are_all_there_or_none(delay_ms):
    async def story(it):
        migration = (await it.start("carry")).body["id"]
        await asyncio.sleep(delay_ms / 1000)
        answer = await it.admin.call("blue", "POST", f"/persistent/{WIDE}/partitions", 4)
        await it.reach(migration, "DONE")
        count = (await it.admin.get("green", f"/persistent/{WIDE}/partitions"))["partitions"]
        assert (answer.status, count) in [(204, 4), (404, 2)]
        assert await it.admin.get("green", f"/persistent/{WIDE}-partition-{count - 1}/subscriptions") == ["billing"]

    tell(story, shares_configuration=bool(delay_ms % 24))


@pytest.mark.parametrize("mode", ["carry", "drain"])
@pytest.mark.parametrize("what", ["topic", "namespace"])
def test_a_topic_that_was_deleted_on_green_is_gone_after_a_rollback(mode, what):
    async def story(it):
        await it.send(3)
        it.world.model.waive(SCOPE, "refusals")
        for application in it.applications:
            application.stop()
        migration = await it.migrate(mode, until="EVACUATE" if mode == "carry" else "DRAIN")
        await it.wait(
            lambda: not stored.document(it.world.trees["green"], f"/turnout/incoming-migrations/{migration}")["isOpen"]
        )
        scope, path = (ORDERS, f"/persistent/{ORDERS}") if what == "topic" else (SCOPE, f"/namespaces/{SCOPE}")
        assert (await discarding(it, Discard("green", scope, deletes=True), "DELETE", path, force=True)).is_done
        await it.roll_back(migration)
        assert f"persistent://{ORDERS}" not in await it.admin.get("blue", f"/persistent/{SCOPE}")
        await it.admin.must("blue", "PUT", f"/persistent/{ORDERS}")
        await it.send(1)

    tell(story)


@pytest.mark.parametrize("dies_at", ["provision", "reserve", "sync-topic", "ready-topic"])
@pytest.mark.parametrize("returns", [False, True])
def test_what_has_not_left_is_blue_s_again_when_green_is_given_up(dies_at, returns):
    async def story(it):
        await it.send(3)
        starting = asyncio.create_task(it.start("carry"))
        await it.next_call(dies_at)
        it.kill_for_good("green")
        migration = (await starting).body["id"]
        await it.tell(migration, "cancel")
        await it.force("blue", migration, cluster="green")
        await it.reach(migration, "CANCELLED")
        await it.send(1, f"{SCOPE}/new")
        await it.admin.must("blue", "POST", f"/persistent/{WIDE}/partitions", 3)
        if returns:
            it.revive("green")
            await it.wait(lambda: not it.record(migration)["isUnfinished"])
            await it.reach(migration, "CANCELLED")
        await it.migrate("carry", target="green" if returns else "red")
        await it.send(1)

    tell(story)


def test_a_drain_can_end_when_its_target_has_passed_the_topics_on_to_a_cluster_that_has_died():
    async def story(it):
        await it.send(3)
        first = await it.migrate("drain", until="DRAIN")
        onward = (await it.start("drain", "green", "red")).body["id"]
        await it.wait(lambda: all(each["phase"] != "PREPARE" and each["phase"] != "MOVE" for each in it.migrations()))
        it.kill_for_good("red")
        await it.force("green", onward, cluster="red")
        await it.admin.must("blue", "PUT", f"/namespaces/{SCOPE}/unload")
        await it.force("blue", first, subscription="billing")
        await it.force("blue", first, cluster="green")
        await it.wait(lambda: it.record(first)["phase"] != "DRAIN")

    tell(story)


def test_green_can_give_up_a_source_that_has_died():
    async def story(it):
        await it.migrate("carry", target="red")
        starting = asyncio.create_task(it.start("carry", "red", "green"))
        await it.next_call("reserve")
        it.kill_for_good("red")
        migration = (await starting).body["id"]
        assert (
            f"migrations force {migration} --cluster red" in (await it.start("carry", "green", "blue")).body["reason"]
        )
        assert (await it.force("green", migration, cluster="red")).body["gaveUpSource"] == "red"
        onward = await it.migrate("carry", "green", "blue")
        status = await it.admin.get("green", f"/migrations/{onward}")
        assert [each["state"] for each in status["topics"]] == ["never arrived"] * 2

    tell(story)


@pytest.mark.parametrize("delay_ms", range(0, 100, 5))
def test_of_an_unregister_and_an_arriving_topic_one_gives_way(delay_ms):
    async def story(it):
        await it.send(3)
        await it.migrate("carry", scope=f"persistent://{WIDE}")
        await it.admin.must("green", "POST", f"{STORAGE}/cleanup", {"force": True})
        starting = asyncio.create_task(it.start("carry", scope=f"persistent://{ORDERS}"))
        await it.next_call("ready-topic")
        await asyncio.sleep(delay_ms / 1000)
        await it.admin.call("green", "DELETE", f"{STORAGE}/blue-default")
        await it.reach((await starting).body["id"], "DONE")

    tell(story, seed=delay_ms)


@pytest.mark.parametrize("undo", ["rollback", "cancel"])
@pytest.mark.parametrize(
    "call",
    [
        "provision",
        "reserve",
        "sync-topic",
        "depart",
        "arrive",
        "settle",
        "call-off",
        "finish-migration",
        "rename-cluster",
    ],
)
def test_a_call_that_comes_after_its_migration_was_undone_does_nothing(call, undo):
    async def story(it):
        def records():
            trees = it.world.trees.values()
            return [
                (
                    stored.topic_locations(tree),
                    tree.get("/turnout/whereabouts/scopes").value,
                    tree.get(f"/admin/policies/{SCOPE}").value,
                )
                for tree in trees
            ]

        await it.send(3)
        it.mishaps[call].append(NetworkFault("late", 20))
        migration = (await it.start("carry")).body["id"]
        await (it.next_call("reserve") if undo == "cancel" else it.reach(migration, "DONE"))
        await it.tell(migration, undo)
        await it.reach(migration, "CANCELLED" if undo == "cancel" else "ROLLED_BACK")
        await asyncio.sleep(2)
        before = records()
        await asyncio.sleep(20)
        assert records() == before
        await it.send(1)
        await it.migrate("carry")

    tell(story, is_replicated=True)


def test_ledgers_are_in_order_after_a_drain_there_and_back_and_its_rollback():
    async def story(it):
        consumer, sent = it.consume(), await it.send(3)
        await it.migrate("drain")
        sent += await it.send(3)
        back = await it.migrate("drain", "green", "blue")
        sent += await it.send(3)
        await it.roll_back(back)
        reader = Reader(it.world, it.rng, "green", ORDERS).start()
        await it.wait(lambda: reader.received == sent == consumer.received)

    tell(story, keeps_history=True)


@pytest.mark.parametrize("shares_configuration", [False, True])
def test_another_region_still_reaches_a_topic_that_left_before_its_namespace(shares_configuration):
    async def story(it):
        await it.send(3)
        await it.migrate("carry", scope=f"persistent://{ORDERS}")
        await it.migrate("carry", target="red")
        Producer(it.world, it.rng, WEST, ORDERS).start().publish()
        consumer = it.consume("red")
        await it.wait(lambda: len(consumer.received) == 4)
        assert not stored.logs_of(it.world.trees["red"], ORDERS)

    tell(story, shares_configuration=shares_configuration, is_replicated=True)


def test_a_third_cluster_on_the_configuration_store_deletes_nothing_of_a_namespace_that_has_just_moved():
    async def story(it):
        await it.send(3, f"{WIDE}-partition-0")
        await it.migrate("drain", until="DRAIN")
        await it.admin.call("red", "DELETE", f"/namespaces/{SCOPE}", force=True)
        assert await it.admin.get("green", f"/persistent/{SCOPE}/partitioned") == [f"persistent://{WIDE}"]

    tell(story, shares_configuration=True)


@pytest.mark.parametrize("shares_configuration", [False, True])
def test_the_first_migration_of_a_chain_is_rolled_back_only_after_the_second(shares_configuration):
    async def story(it):
        await it.send(3)
        first, second = await it.migrate("carry"), await it.migrate("carry", "green", "red")
        await it.send(1, f"{SCOPE}/new")
        answer = await it.tell(first, "rollback")
        assert answer.status == 409
        assert f"has moved on to 'red', under migration {second}" in answer.body["reason"]
        await it.roll_back(second)
        await it.roll_back(first)
        assert it.log(topic=f"{SCOPE}/new").is_writable

    tell(story, shares_configuration=shares_configuration)


@pytest.mark.parametrize("delay_ms", range(0, 60, 3))
def test_a_seek_that_races_a_drain_s_redirect_replays_or_is_refused(delay_ms):
    async def story(it):
        consumer, (first, *_) = it.consume(), await it.send(3)
        await asyncio.sleep(1)
        connection, starting = (
            consumer._connection,
            asyncio.create_task(it.start("drain", scope=f"persistent://{ORDERS}")),
        )
        connection.stream.abort = lambda: None  # A real client keeps its connection, and may still seek on it.
        await it.next_call("arrive")
        await asyncio.sleep(delay_ms / 1000)
        it.world.model.begin_rewind(ORDERS)
        answer = await connection.request(seek=wire.Seek(consumer_id=0, id=wire.MessageId(ledger=first.id[0], entry=0)))
        await it.reach((await starting).body["id"], "DONE")
        assert len(consumer.received) == (3 if answer.DESCRIPTOR.name == "Error" else 6)

    tell(story, keeps_history=True, seed=delay_ms)


def test_a_reset_on_blue_brings_back_consumers_that_have_gone_on():
    async def story(it):
        consumer, sent = it.consume(), await it.send(3)
        await it.migrate("drain")
        it.world.model.begin_rewind(ORDERS)
        await it.admin.must("blue", "POST", f"/persistent/{ORDERS}/subscription/billing/resetcursor/0")
        await it.wait(lambda: consumer.received == sent * 2)
        sent_later = await it.send(1)
        await it.wait(lambda: consumer.received[-1:] == sent_later)

    tell(story, keeps_history=True)


def test_a_subscription_that_is_made_on_a_drained_log_misses_nothing_two_clusters_on():
    async def story(it):
        it.consume()
        await it.send(2)
        await it.migrate("drain")
        await it.migrate("carry", "green", "red")
        await it.admin.must("blue", "PUT", f"/persistent/{ORDERS}/subscription/late", {"ledgerId": -1, "entryId": -1})
        assert "late" in await it.admin.get("red", f"/persistent/{ORDERS}/subscriptions")
        assert (await it.admin.call("blue", "PUT", f"/persistent/{ORDERS}/subscription/later")).status == 404

    tell(story, keeps_history=True)


def test_an_unused_subscription_expires_but_not_one_whose_consumers_a_drain_has_yet_to_bring():
    async def subscriptions(it, cluster):
        return (await it.admin.call(cluster, "GET", f"/persistent/{ORDERS}/subscriptions")).body

    async def story(it):
        await it.admin.must("blue", "POST", f"/persistent/{ORDERS}/subscriptionExpirationTime", 1)
        await it.admin.must("blue", "PUT", f"/persistent/{ORDERS}/subscription/forgotten")
        consumer = it.consume()
        await asyncio.sleep(310)
        assert await subscriptions(it, "blue") == ["billing"]
        record = it.world.trees["blue"].get(paths.cursor(TopicName.parse(ORDERS), "billing"))
        assert CursorRecord.FromString(record.value).last_active_ms > clock.time_ms() - 60_000
        consumer.stop()
        await it.send(3)
        await it.migrate("drain", until="DRAIN")
        await it.send(3)
        await asyncio.sleep(310)
        assert await subscriptions(it, "green") == ["billing"]

    tell(story)


def test_a_subscription_whose_consumers_are_still_on_a_pulsar_expires_only_after_the_takeover():
    async def story(it):
        expected = green_record.GreenRecord(expected={"acme": green_record.Source("http://pulsar:8080", "pulsar")})
        store = MemoryMetadataStore(it.world.trees["blue"])
        await green_record.update(store, lambda _: expected)
        await it.admin.must("blue", "POST", f"/persistent/{ORDERS}/subscriptionExpirationTime", 1)
        await it.admin.must("blue", "PUT", f"/persistent/{ORDERS}/subscription/awaited")
        it.consume()
        await asyncio.sleep(310)
        assert "awaited" in await it.admin.get("blue", f"/persistent/{ORDERS}/subscriptions")
        await it.admin.must("blue", "POST", "/takeover/finish")
        await asyncio.sleep(310)
        assert await it.admin.get("blue", f"/persistent/{ORDERS}/subscriptions") == ["billing"]

    tell(story)


@pytest.mark.parametrize("returns", [False, True])
def test_a_carry_ends_when_its_topic_has_moved_on_to_a_cluster_that_is_given_up(returns):
    async def reasons(it, migration):
        topics = (await it.admin.get("blue", f"/migrations/{migration}"))["topics"]
        return " ".join(reason for each in topics for reason in each["waitingFor"])

    async def story(it):
        await it.send(30)
        it.world.copy_jobs_to_kill = 10**6
        first = await it.migrate("carry", until="EVACUATE")
        second = await it.migrate("carry", "green", "red", until="EVACUATE")
        it.kill_for_good("red")
        it.world.copy_jobs_to_kill = 0
        await it.force("green", second, cluster="red")
        await asyncio.sleep(5)
        assert f"`turnout admin migrations force {first} --cluster red`" in await reasons(it, first)
        assert (await it.force("blue", first, cluster="rad")).status == 404
        assert (await it.force("blue", first, cluster="red")).is_done
        await it.reach(first, "DONE")
        assert "stays on this cluster's storage" in it.record(first)["remark"]
        assert it.log().stage == "frozen"
        if returns:
            it.revive("red")
        else:
            await it.tell(second, "cancel")

    tell(story)


@pytest.mark.parametrize("delay_ms", range(0, 40, 4))
def test_a_truncate_that_races_an_unsubscribe_ends_and_later_keys_are_kept(delay_ms):
    async def story(it):
        await it.send(5)
        path = f"/persistent/{ORDERS}"
        truncating = asyncio.create_task(discarding(it, Discard("blue", ORDERS), "DELETE", f"{path}/truncate"))
        await asyncio.sleep(delay_ms / 1000)
        await discarding(it, Discard("blue", ORDERS, "billing", deletes=True), "DELETE", f"{path}/subscription/billing")
        assert (await truncating).is_done
        await it.send(100)

    tell(story, compaction_bytes=10**8)


def test_with_a_threshold_later_keys_are_kept_after_the_compacted_ledger_was_deleted():
    async def story(it):
        it.consume()
        await it.send(5)
        path = f"/persistent/{ORDERS}/subscription/__compaction"
        await discarding(it, Discard("blue", ORDERS, COMPACTED), "DELETE", path)
        assert "__compaction" in (await it.admin.get("blue", f"/persistent/{ORDERS}/internalStats"))["cursors"]
        await it.send(100)

    tell(story, compaction_bytes=10**8)


@pytest.mark.parametrize("chunks_left", [1, 2])
@pytest.mark.parametrize("before", [0, 1])
def test_a_reader_leaves_a_drained_log_that_ends_with_chunks_whose_first_is_gone(chunks_left, before):
    async def story(it):
        producer = Producer(it.world, it.rng, "blue", ORDERS)
        producer.publish("chunks")
        rest = [producer.pending.pop() for _ in range(chunks_left)][::-1]
        producer.start()
        await it.wait(lambda: not producer.pending)
        await discarding(it, Discard("blue", ORDERS), "DELETE", f"/persistent/{ORDERS}/truncate")
        sent = await it.send(before)
        for chunk in rest:
            producer._queue(*chunk)
        await it.wait(lambda: not producer.pending)
        producer.stop()
        await it.migrate("drain", until="DRAIN")
        sent += await it.send(1)
        reader = Reader(it.world, it.rng, "blue", ORDERS).start()
        await it.wait(lambda: reader.received == sent)

    tell(story, keeps_history=True)


def test_a_repair_goes_back_to_a_restored_copy_when_the_one_in_use_is_lost():
    async def story(it):
        sent = await it.send(12)
        await it.evacuate()
        await it.admin.must("blue", "POST", f"{STORAGE}/third", {"metadataServiceUri": "memory://blue-2"})
        await it.change_storage("switch", {"target": "third", "remapIds": True})
        addresses = it.log().ledgers[0].copies
        new, old = (it.world.model.ledger_at(it.world.trees["blue"], each) for each in addresses)
        new.damaged.add(1)
        it.world.copy_jobs_to_kill = 10**6
        await it.admin.must("blue", "PUT", f"/persistent/{ORDERS}/unload")
        reader = Reader(it.world, it.rng, "blue", ORDERS).start()
        await it.wait(lambda: reader.received == sent)
        reader.stop()
        assert it.log().ledgers[0].copies[0] == addresses[1]
        new.damaged.clear()
        old.damaged.update(range(12))
        it.world.copy_jobs_to_kill = 0
        await asyncio.sleep(60)
        await it.admin.call("blue", "POST", f"{STORAGE}/retry")
        await asyncio.sleep(30)
        status = await it.admin.get("blue", f"{STORAGE}/status")
        assert (status["failedReads"], status["failedLedgers"]) == ([], [])
        assert it.log().ledgers[0].copies[0][0] == "third"

    tell(story)


@pytest.mark.parametrize("rolls_back", [False, True])
def test_a_namespace_that_came_back_without_its_tenant_moves_on_with_the_cluster(rolls_back):
    async def story(it):
        await it.migrate("carry", target="red", scope="acme")
        await it.migrate("carry", "red", "blue")
        migration = await it.migrate("carry", scope=None)
        if rolls_back:
            await it.roll_back(migration)
        await it.send(1, f"{SCOPE}/new")
        assert it.log("blue" if rolls_back else "green", f"{SCOPE}/new").is_writable

    tell(story)


def test_a_slow_deletion_leaves_a_namespace_that_has_begun_to_migrate():
    async def story(it):
        await it.send(1, f"{SCOPE}/idle")
        await asyncio.sleep(1)
        await it.admin.must("blue", "PUT", f"/persistent/{SCOPE}/idle/unload")  # Deleting it now needs its storage.
        (disks := it.world.storages["blue-0"]).outage = "hangs"
        discard = Discard("blue", SCOPE, deletes=True)
        deleting = asyncio.create_task(discarding(it, discard, "DELETE", f"/namespaces/{SCOPE}", force=True))
        await asyncio.sleep(1)
        assert (await it.start("drain")).is_done
        disks.recover()
        assert "is moving it" in (await deleting).body["reason"]
        assert SCOPE in await it.admin.get("blue", "/namespaces/acme")

    tell(story)

import time

import pytest

from tests.support.messaging import (
    interrupt,
    ledger_sizes,
    numbers,
    path,
    publish,
    receive,
    rest,
    stored,
    subscribe,
    subscription_stats,
    texts,
)
from turnout.testing import standalone

SETTINGS = {
    "managedLedgerMaxEntriesPerLedger": 10,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "managedLedgerCacheSizeMB": 1,
    "retentionCheckIntervalInSeconds": 0.05,
    "messageExpiryCheckIntervalInMinutes": 0.001,
}


def test_full_ledgers_roll_over_and_go_with_their_files_once_everyone_has_acked_them(cluster, client, topic):
    fast, slow = (subscribe(client, topic, name=name) for name in ("fast", "slow"))
    first_ledger = publish(client, topic, numbers(35))[0][0]
    assert ledger_sizes(cluster, topic) == [10, 10, 10, 5]
    file = cluster.data_dir / "ledgers" / "ledgers" / str(first_ledger)
    assert file.exists()
    fast.acknowledge_cumulative(receive(fast, 35)[-1])
    slow.acknowledge_cumulative(receive(slow, 29)[-1])
    cluster.wait_until(lambda: ledger_sizes(cluster, topic) == [10, 5] and not file.exists())
    assert stored(client, topic) == numbers(20, 35)


def test_a_quiet_ledger_rolls_over_by_age():
    with standalone(settings=SETTINGS | {"managedLedgerMaxLedgerRolloverTimeMinutes": 0.002}) as cluster:
        client = cluster.client()
        subscribe(client, "quiet")
        publish(client, "quiet", ["only"])
        assert cluster.wait_until(lambda: ledger_sizes(cluster, "quiet")[1:]) == [0]


def test_retention_keeps_acked_data_up_to_its_size(cluster, client, topic):
    cluster.admin.put(path(topic))
    cluster.admin.post(f"{path(topic)}/retention", {"retentionTimeInMinutes": -1, "retentionSizeInMB": 1})
    publish(client, topic, [text.ljust(60_000) for text in numbers(45)])
    cluster.wait_until(lambda: ledger_sizes(cluster, topic) == [10, 10, 5])
    assert [text.strip() for text in stored(client, topic)] == numbers(20, 45)
    cluster.admin.delete(f"{path(topic)}/retention")
    cluster.wait_until(lambda: ledger_sizes(cluster, topic) == [5])


def test_ids_keep_rising_after_everything_was_dropped(cluster, client, topic):
    before = publish(client, topic, numbers(10))
    cluster.wait_until(lambda: ledger_sizes(cluster, topic) == [0])
    interrupt(cluster, topic, "unload")
    assert stored(client, topic) == []
    assert publish(client, topic, ["next"])[0] > before[-1]


def test_old_messages_expire_but_not_on_the_word_of_one_slow_clock(cluster, client, connect, topic):
    subscribe(client, topic).close()
    peer, now_ms = connect(), int(time.time() * 1000)
    peer.produce(topic)
    for text, age_s in [("old", 7200), ("old too", 7100), ("fresh", 0), *[("slow clock", 7200)] * 4]:
        peer.send(text, publish_time_ms=now_ms - age_s * 1000)
    cluster.admin.post(f"{path(topic)}/messageTTL", messageTTL=3600)
    assert cluster.wait_until(lambda: subscription_stats(cluster, topic)["totalMsgExpired"]) == 2
    assert rest(client, topic, subscribe(client, topic)) == ["fresh", *["slow clock"] * 4]


@pytest.mark.parametrize("kind", ["Exclusive", "Shared", "KeyShared"])
def test_a_backlog_many_times_the_cache_is_read_back_whole(client, topic, kind):
    subscribe(client, topic, kind).close()
    sent = [text.ljust(100_000) for text in numbers(95)]
    publish(client, topic, sent, key=str.strip)
    assert texts(receive(subscribe(client, topic, kind, receiver_queue_size=7), 95)) == sent

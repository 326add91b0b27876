import psutil
import pulsar
import pytest

from tests.support.messaging import (
    numbers,
    path,
    publish,
    receive,
    send_all,
    stored,
    subscribe,
    subscription_stats,
    texts,
)
from tests.support.peer import said

SETTINGS = {"managedLedgerMaxEntriesPerLedger": 10, "managedLedgerMinLedgerRolloverTimeMinutes": 0}

needs_prlimit = pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="only Linux can limit another process")


def limit_files(cluster, size_bytes):
    """Writes past this size fail as they would on a full disk. None lifts the limit."""
    process = psutil.Process(cluster.brokers[0].pid)
    _, hard = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (hard if size_bytes is None else size_bytes, hard))


@needs_prlimit
@pytest.mark.slow
@pytest.mark.parametrize("room_bytes", [0, 2_000_000], ids=["no room at all", "room for metadata only"])
def test_a_full_disk_gives_no_receipt_and_the_broker_recovers_when_there_is_space(cluster, client, topic, room_bytes):
    consumer = subscribe(client, topic)
    patient = client.create_producer(topic, send_timeout_millis=0)
    hasty = cluster.client().create_producer(topic, send_timeout_millis=300)
    send_all(patient, numbers(3))
    limit_files(cluster, room_bytes)
    try:
        receipts, waiting = [], ["x" * 3_000_000, *numbers(3, 20)]
        for text in waiting:
            patient.send_async(text.encode(), lambda result, _: receipts.append(result))
        failure = cluster.wait_until(lambda: cluster.admin.get(f"{path(topic)}/stats")["writeFailure"])
        with pytest.raises(pulsar.Timeout):
            hasty.send(b"outcome unknown")
        assert receipts == []
        assert "File too large" in failure or "disk" in failure
        assert texts(receive(consumer, 3)) == numbers(3)
    finally:
        limit_files(cluster, None)
    cluster.wait_until(lambda: len(receipts) == len(waiting))
    assert set(receipts) == {pulsar.Result.Ok}
    publish(client, topic, ["newcomer"])
    cluster.brokers[0].kill()
    cluster.brokers[0].start()
    assert [text for text in stored(client, topic) if text != "outcome unknown"] == [*numbers(3), *waiting, "newcomer"]


@pytest.mark.slow
def test_a_damaged_entry_is_reported_and_neither_served_nor_skipped(cluster, client, connect, topic):
    subscribe(client, topic).close()
    producer = client.create_producer(topic)
    ledger = min(producer.send(f"message-{number}".encode()).ledger_id() for number in range(15))
    producer.close()
    cluster.restart()
    file = cluster.data_dir / "ledgers" / "ledgers" / str(ledger)
    sound = file.read_bytes()
    file.write_bytes(sound.replace(b"message-4", b"massage-4"))

    peer = connect().subscribe(topic)
    assert "damaged" in cluster.wait_until(lambda: subscription_stats(cluster, topic)["readFailure"])
    assert said(peer.take_all()) == [f"message-{number}" for number in range(4)]
    assert sum(f"{file} is damaged" in line for line in cluster.brokers[0].log().splitlines()) == 1

    file.write_bytes(sound)
    assert said(peer.take(11)) == [f"message-{number}" for number in range(4, 15)]
    assert subscription_stats(cluster, topic)["readFailure"] is None

import threading

import pytest

from tests.support.messaging import interrupt, numbers, position, receive, send_all, stored, subscribe

SETTINGS = {"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}


@pytest.mark.slow
@pytest.mark.parametrize("batching", [False, True])
@pytest.mark.parametrize("how", ["unload", "restart"])
def test_traffic_is_stored_once_and_in_order_without_deduplication(cluster, client, topic, how, batching):
    consumer = subscribe(client, topic)
    producer = client.create_producer(topic, batching_enabled=batching, batching_max_messages=7)
    receipts, done = [], threading.Event()

    def produce():
        while not done.is_set():
            receipts.extend(send_all(producer, numbers(len(receipts), len(receipts) + 200)))

    (thread := threading.Thread(target=produce)).start()
    try:
        for _ in range(5 if how == "unload" else 1):
            enough = len(receipts) + 200
            cluster.wait_until(lambda enough=enough: len(receipts) > enough)
            interrupt(cluster, topic, how)
    finally:
        done.set()
        thread.join()
    assert receipts == sorted(set(receipts))
    assert stored(client, topic) == numbers(len(receipts))
    seen = {}
    while len(seen) < len(receipts):
        (message,) = receive(consumer, 1)
        seen[position(message.message_id())] = message.data().decode()
    assert list(seen.items()) == list(zip(receipts, numbers(len(receipts)), strict=True))

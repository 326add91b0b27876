"""What stories with the official client share: a broker for each module, a topic for each test, and a few verbs."""

import queue
import re

import pulsar
import pytest

from turnout.testing import standalone

PATIENCE_MS = 30_000
END = "end"


@pytest.fixture(scope="module")
def cluster(request):
    """Takes its settings from the module's `SETTINGS`. No story may make the broker fail inside."""
    with standalone(settings=getattr(request.module, "SETTINGS", {})) as running:
        yield running
        assert "Traceback" not in running.brokers[0].log()


@pytest.fixture
def client(cluster):
    opened = cluster.client()
    yield opened
    opened.close()


@pytest.fixture
def topic(request):
    return re.sub(r"\W+", "-", request.node.name).strip("-")


def path(topic):
    return f"/persistent/public/default/{topic}"


def numbers(*bounds):
    return [str(number) for number in range(*bounds)]


def send_all(producer, texts, key=None):
    """Returns their ids, once all have receipts."""
    receipts = queue.SimpleQueue()
    for text in texts:
        options = {"partition_key": key(text)} if key else {}
        producer.send_async(text.encode(), lambda result, id_: receipts.put((result, position(id_))), **options)
    producer.flush()
    results = [receipts.get(timeout=PATIENCE_MS / 1000) for _ in texts]
    assert {result for result, _ in results} == {pulsar.Result.Ok}
    return [id_ for _, id_ in results]


def publish(client, topic, texts, batch=None, key=None, **options):
    if batch:
        options |= {"batching_enabled": True, "batching_max_messages": batch, "batching_max_publish_delay_ms": 60_000}
    producer = client.create_producer(topic, block_if_queue_full=True, **options)
    ids = send_all(producer, texts, key)
    producer.close()
    return ids


def subscribe(client, topic, kind="Exclusive", name="sub", **options):
    options.setdefault("initial_position", pulsar.InitialPosition.Earliest)
    return client.subscribe(topic, name, getattr(pulsar.ConsumerType, kind), **options)


def receive(consumer, count):
    take = consumer.read_next if isinstance(consumer, pulsar.Reader) else consumer.receive
    return [take(PATIENCE_MS) for _ in range(count)]


def texts(messages):
    return [message.data().decode() for message in messages]


def position(message_id):
    return message_id.ledger_id(), message_id.entry_id(), message_id.batch_index()


def rest(client, topic, consumer):
    """All that the consumer still gets. A last message shows where that ends, so no timeout has to."""
    publish(client, topic, [END])
    return list(iter(lambda: texts(receive(consumer, 1))[0], END))


def stored(client, topic):
    reader, found = client.create_reader(topic, pulsar.MessageId.earliest), []
    while reader.has_message_available():
        found += texts(receive(reader, 1))
    reader.close()
    return found


def subscription_stats(cluster, topic, name="sub"):
    return cluster.admin.get(f"{path(topic)}/stats")["subscriptions"][name]


def ledger_sizes(cluster, topic):
    return [ledger["entries"] for ledger in cluster.admin.get(f"{path(topic)}/internalStats")["ledgers"]]


def interrupt(cluster, topic, how):
    if how == "unload":
        cluster.admin.put(f"{path(topic)}/unload")
    elif how == "restart":
        cluster.restart()
    else:
        cluster.brokers[0].kill()
        cluster.brokers[0].start()


INTERRUPTIONS = ["unload", *(pytest.param(how, marks=pytest.mark.slow) for how in ("restart", "kill"))]

"""A customer who uses one broker after another, and remembers what each must have kept."""

import queue
from contextlib import closing

import pulsar
from pulsar.schema import AvroSchema, Integer, Record, String

from tests.support import official_client
from tests.support.jvm.pulsar import PulsarBroker
from turnout.client.admin import AdminClient
from turnout.client.credentials import NO_CREDENTIALS
from turnout.testing import wait_until

PATIENCE_MS = 60_000
NAMESPACE = "/namespaces/acme/shop"
ODD_NAME = "grüße+küsse~1"
RETENTION = {"retentionTimeInMinutes": 600, "retentionSizeInMB": 100}
QUORUMS = {"bookkeeperEnsemble": 2, "bookkeeperWriteQuorum": 2, "bookkeeperAckQuorum": 1}
TUNED = {
    "autoSubscriptionCreation": {"allowAutoSubscriptionCreation": False},
    "compactionThreshold": 10**9,
    "delayedDelivery": {"active": False, "tickTime": 500, "maxDeliveryDelayInMillis": 9000},
    "dispatchRate": {"dispatchThrottlingRateInMsg": 11, "dispatchThrottlingRateInByte": 12, "ratePeriodInSecond": 2},
    "inactiveTopicPolicies": {
        "inactiveTopicDeleteMode": "delete_when_subscriptions_caught_up",
        "maxInactiveDurationSeconds": 10**6,
        "deleteWhileInactive": True,
    },
    "maxConsumers": 13,
    "maxConsumersPerSubscription": 14,
    "maxMessageSize": 15_000,
    "maxProducers": 16,
    "maxSubscriptionsPerTopic": 17,
    "maxUnackedMessagesOnSubscription": 18,
    "publishRate": {"publishThrottlingRateInMsg": 19, "publishThrottlingRateInByte": 20},
    "subscriptionDispatchRate": {"dispatchThrottlingRateInMsg": 21, "ratePeriodInSecond": 1},
    "subscriptionTypesEnabled": ["Key_Shared"],
}
"""A topic's policies, by route."""
QUOTA = {"limitSize": 10**7, "policy": "producer_exception"}


def topic(name):
    return f"persistent://acme/shop/{name}"


def route(name):
    return f"/persistent/acme/shop/{name}"


def order_schema(version):
    fields = {"number": Integer()} | {f"note{n}": String(required_default=True) for n in range(version)}
    return AvroSchema(type("Order", (Record,), fields))


def position(message_id):
    return message_id.ledger_id(), message_id.entry_id()


class SampleData:
    def __init__(self, cluster_name):
        self._cluster_name = cluster_name
        self.visits = 0
        self.sent = {name: [] for name in ("events", "orders", ODD_NAME, "payments")}
        """Each message's payload and position."""
        self.unacked = {"few holes": set(), "many holes": set()}
        self.prices = {}
        self.ttl_s = None
        self.other_topics = []
        """Those that a test has added to the namespace."""

    def add(self, broker):
        self._admin = _admin(broker)
        with closing(_client(broker)) as self._client:
            if not self.visits:
                self._open_for_business()
            self._send("events", 3000)
            self._ack("few holes", lambda number: number % 500 != 250)
            self._ack("many holes", lambda number: number % 2 == 1)
            batches = {"batching_enabled": True, "batching_max_messages": 7}
            self._send("orders", 90, compression_type=pulsar.CompressionType.ZSTD, **batches)
            self._send(ODD_NAME, 3)
            self._send("payments", 1500, producer_name="till")  # Some marks are in a snapshot, and some after it.
            schema = order_schema(self.visits)
            self._client.create_producer(topic("typed"), schema=schema).send(schema._record_cls(number=self.visits))
            self._set_prices()
            self.ttl_s = 100_000 + self.visits
            self._admin.post(f"{route('events')}/messageTTL", messageTTL=self.ttl_s)
            wait_until(lambda: self._admin.get(f"{route('events')}/messageTTL") == self.ttl_s)
            self._admin.put(f"/namespaces/acme/visit-{self.visits}")
            self._admin.put(f"/persistent/acme/visit-{self.visits}/wide/partitions", 2)
        self.visits += 1

    def verify(self, broker, *, is_pulsar=False):
        self._admin = admin = _admin(broker)
        assert admin.get("/tenants/acme")["adminRoles"] == ["owner"]
        assert set(admin.get("/namespaces/acme")) == {"acme/shop", *(f"acme/visit-{n}" for n in range(self.visits))}
        assert admin.get(f"{NAMESPACE}/deduplication") is True
        assert admin.get(f"{route('orders')}/partitions")["partitions"] == 3
        assert admin.get(f"/persistent/acme/visit-{self.visits - 1}/wide/partitions")["partitions"] == 2
        names = [
            "events",
            ODD_NAME,
            "payments",
            "prices",
            "tuned",
            "typed",
            *(f"orders-partition-{n}" for n in range(3)),
            *self.other_topics,
        ]
        assert sorted(admin.get("/persistent/acme/shop")) == sorted(map(topic, names))
        assert admin.get(f"{route('events')}/retention") == RETENTION
        assert admin.get(f"{route('orders')}/persistence").items() >= QUORUMS.items()
        assert not admin.get(f"{route('payments')}/retention")
        for policy, value in TUNED.items():
            found = admin.get(f"{route('tuned')}/{policy}")
            assert ({key: found[key] for key in value} if isinstance(value, dict) else found) == value, policy
        assert admin.get(f"{route('tuned')}/backlogQuotaMap")["destination_storage"].items() >= QUOTA.items()
        with closing(_client(broker)) as self._client:
            for name, sent in self.sent.items():
                assert sorted(self._backlog(name, "keep", len(sent))) == sorted(sent)
            for name, unacked in self.unacked.items():
                assert {payload for payload, _ in self._backlog("events", name, len(unacked))} == unacked
            self._verify_deduplication()
            typed = self._read("typed", schema=order_schema(self.visits - 1))
            assert [message.value().number for message in typed] == list(range(self.visits))
            assert admin.get("/schemas/acme/shop/typed/schema")["version"] == self.visits - 1
            prices = {each.partition_key(): each.data() for each in self._read("prices", is_read_compacted=True)}
            # From Pulsar, the C++ client shows what was compacted out of a batch.
            if is_pulsar or isinstance(broker, PulsarBroker):
                assert prices.pop("", b"") == b""
            assert prices == self.prices, prices

    def topic_ttl_s(self, broker):
        return _admin(broker).get(f"{route('events')}/messageTTL")

    def _open_for_business(self):
        admin = self._admin
        admin.put("/tenants/acme", {"adminRoles": ["owner"], "allowedClusters": [self._cluster_name]})
        admin.put(NAMESPACE, {"replication_clusters": [self._cluster_name]})
        admin.post(f"{NAMESPACE}/deduplication", True)
        admin.put(f"{route('orders')}/partitions", 3)
        for name in self.sent:
            self._subscribe(name, "keep").close()
        for name in self.unacked:
            self._subscribe("events", name).close()
        self._client.subscribe(topic("typed"), "keep", schema=order_schema(0)).close()
        admin.put(route("tuned"))
        admin.post(f"{route('tuned')}/backlogQuota", QUOTA)
        for policy, value in TUNED.items():
            admin.post(f"{route('tuned')}/{policy}", value)
        admin.post(f"{route('orders')}/persistence", QUORUMS)
        admin.post(f"{route('payments')}/retention", RETENTION)
        admin.post(f"{route('events')}/retention", {"retentionTimeInMinutes": 1, "retentionSizeInMB": 1}, isGlobal=True)
        admin.post(f"{route('events')}/maxUnackedMessagesOnConsumer", 70_000, isGlobal=True)
        self._compact("__change_events")
        admin.post(f"{route('events')}/retention", RETENTION)
        admin.delete(f"{route('payments')}/retention")

    def _set_prices(self):
        """Each broker compacts them, and the next one reads the result."""
        producer = self._client.create_producer(topic("prices"), batching_enabled=True, batching_max_messages=7)
        if not self.visits:
            self._admin.post(f"{route('prices')}/deduplicationEnabled", False)  # Its cursor would keep the log.
            wait_until(lambda: not self._admin.get(f"{route('prices')}/internalStats")["cursors"])
            self._admin.put(f"{route('prices')}/subscription/__compaction", {"ledgerId": -1, "entryId": -1})
        for number in range(30):  # Each visit leaves one more item as it was, which only the compacted ledger holds.
            self.prices[key := f"item-{number % (10 - self.visits)}"] = b"%d at visit %d" % (number, self.visits)
            producer.send_async(self.prices[key], None, partition_key=key)
        producer.flush()
        self._compact("prices")
        self.prices[key := f"item-{self.visits}"] = b"changed"
        producer.send(b"changed", partition_key=key)

    def _compact(self, name):
        """Afterwards what came before is in the compacted ledger alone."""

        def first_ledger():
            return self._admin.get(f"{route(name)}/internalStats")["ledgers"][0]["ledgerId"]

        before = first_ledger()
        self._admin.put(f"{route(name)}/compaction")
        wait_until(lambda: self._admin.get(f"{route(name)}/compaction")["status"] == "SUCCESS", 60)
        self._admin.put(f"{route(name)}/unload")
        wait_until(lambda: self._admin.post(f"{route(name)}/trim") or first_ledger() != before, 60)

    def _send(self, name, count, **options):
        producer = self._client.create_producer(topic(name), block_if_queue_full=True, **options)
        sent, receipts = self.sent[name], queue.SimpleQueue()
        for number in range(len(sent), len(sent) + count):
            payload = b"%d" % number
            producer.send_async(payload, lambda result, id_, p=payload: receipts.put((result, p, position(id_))))
        producer.flush()
        highest = max((at for _, at in sent), default=(-1, -1))
        for _ in range(count):
            result, payload, at = receipts.get(timeout=PATIENCE_MS / 1000)
            assert result == pulsar.Result.Ok
            assert at > highest
            sent.append((payload, at))
        producer.close()

    def _ack(self, name, is_acked):
        unacked = self.unacked[name] | {payload for payload, _ in self.sent["events"][-3000:]}
        consumer = self._subscribe("events", name)
        for message in [consumer.receive(PATIENCE_MS) for _ in unacked]:
            if is_acked(int(message.data())):
                consumer.acknowledge(message)
                unacked.remove(message.data())
        wait_until(lambda: self._backlog_size("events", name) == len(unacked))
        consumer.close()
        self.unacked[name] = unacked

    def _verify_deduplication(self):
        last, stored = len(self.sent["payments"]) - 1, self._backlog_size("payments", "keep")
        producer = self._client.create_producer(topic("payments"), producer_name="till")
        assert producer.last_sequence_id() == last
        producer.send(b"resent", sequence_id=last)
        producer.close()
        assert self._backlog_size("payments", "keep") == stored == last + 1

    def _subscribe(self, name, subscription):
        earliest = pulsar.InitialPosition.Earliest
        return self._client.subscribe(topic(name), subscription, pulsar.ConsumerType.Shared, initial_position=earliest)

    def _backlog(self, name, subscription, count):
        consumer = self._subscribe(name, subscription)
        messages = [consumer.receive(PATIENCE_MS) for _ in range(count)]
        consumer.close()
        if name == "events":
            assert self._backlog_size(name, subscription) == count
        return [(message.data(), position(message.message_id())) for message in messages]

    def _backlog_size(self, name, subscription):
        stats = self._admin.get(f"{route(name)}/stats", getPreciseBacklog=True)
        return stats["subscriptions"][subscription]["msgBacklog"]

    def _read(self, name, **options):
        reader, messages = self._client.create_reader(topic(name), pulsar.MessageId.earliest, **options), []
        while reader.has_message_available():
            messages.append(reader.read_next(PATIENCE_MS))
        reader.close()
        return messages


def _client(broker):
    return official_client.connect(broker.service_url, **_credentials(broker).for_official_client())


def _admin(broker):
    return AdminClient(broker.admin_url, credentials=_credentials(broker))


def _credentials(broker):
    return getattr(broker, "credentials", NO_CREDENTIALS)

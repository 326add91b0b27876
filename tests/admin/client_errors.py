"""Makes the mistakes that a client can make, on Apache Pulsar or on Turnout, and notes each error's text."""

import json
from contextlib import ExitStack, closing

import pulsar

from tests.support.credentials import ROOT
from tests.support.peer import Peer
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire

_RECORD = {"type": "record", "name": "A", "fields": [{"name": "a", "type": "int"}]}


def _avro(record):
    return wire.Schema(name="", data=json.dumps(record).encode(), type=4)


def provoke(service_url, admin, vault):
    """Returns the text of each error, by the name of its mistake."""
    texts, token = {}, vault.token(ROOT)

    def peer(role=ROOT):
        made = stack.enter_context(closing(Peer(service_url, greet=False)))
        login = {"auth_method": "token", "auth_data": vault.token(role).encode()}
        made.write(encode(connect=wire.Connect(client_version="test", protocol_version=21, **login)))
        made.expect("connected")
        return made

    def topic(name, **policies):
        """Each is in a namespace of its own, whose policies are set before it is loaded."""
        admin.put(f"/namespaces/public/{name}", {"bundles": {"numBundles": 1}} | policies)
        admin.put(f"/persistent/public/{name}/t")
        return f"persistent://public/{name}/t"

    def note(mistake, asker, frame):
        asker.write(frame)
        _, answer = asker.reply()
        texts[mistake] = getattr(answer, "reason", "")

    def ask(mistake, command, **fields):
        note(mistake, asker := peer(), asker.request(command, **fields))

    def produce(mistake, on, **fields):
        ask(mistake, "producer", topic=on, producer_id=0, **{"name": "q"} | fields)

    def subscribe(mistake, on, kind="Exclusive", **fields):
        note(mistake, asker := peer(), asker.subscription_request(on, kind, **fields))

    with ExitStack() as stack:
        ask("a lookup in a missing namespace", "lookup", topic="persistent://public/none/t")
        ask("the partitions in a missing namespace", "partitions", topic="persistent://public/none/t")
        ask("a malformed topic name", "lookup", topic="persistent://public/t")

        plain = topic("plain")
        # A broker pings whoever holds a name or a place that another asks for, and only the official client answers.
        quiet = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        holder = stack.enter_context(
            closing(pulsar.Client(service_url, pulsar.AuthenticationToken(token), logger=quiet))
        )
        held = [holder.create_producer(plain, "p"), holder.subscribe(plain, "sub")]
        produce("a producer's name in use", plain, name="p")
        produce("an exclusive producer among others", plain, access_mode=1)
        subscribe("an exclusive subscription in use", plain)
        subscribe("another type of subscription", plain, "Shared")
        subscribe("a compacted read by a shared subscription", plain, "Shared", subscription="s", read_compacted=True)
        subscribe("a reader with a durable subscription's name", plain, durable=False)
        subscribe("a reserved subscription name", plain, subscription="pulsar.dedup")
        peer().subscribe(plain, subscription="reader", durable=False)
        subscribe("a durable subscription with a reader's name", plain, subscription="reader")
        held.append(holder.subscribe(plain, "pair", pulsar.ConsumerType.Shared))
        second = peer().subscribe(plain, "Shared", subscription="pair")
        note("unsubscribing under another consumer", second, second.request("unsubscribe", consumer_id=0))
        ask("a request for an unknown consumer", "unsubscribe", consumer_id=7)
        note("a lookup without a grant", eve := peer("eve"), eve.request("lookup", topic=plain))
        note("a producer without a grant", eve, eve.request("producer", topic=plain, producer_id=0))
        note("a consumer without a grant", eve, eve.subscription_request(plain))
        ask("the schema of a topic that has none", "get_schema", topic=plain)

        held.append(holder.create_producer(taken := topic("taken"), access_mode=pulsar.ProducerAccessMode.Exclusive))
        produce("a producer beside an exclusive one", taken)

        closed = topic(
            "closed",
            autoTopicCreationOverride={"allowAutoTopicCreation": False},
            autoSubscriptionCreationOverride={"allowAutoSubscriptionCreation": False},
        )
        ask("the partitions of a missing topic", "partitions", topic=f"{closed}2")
        produce("a producer on a missing topic", f"{closed}2")
        subscribe("a consumer on a missing topic", f"{closed}2")
        subscribe("a missing subscription", closed)

        full = topic("full", max_producers_per_topic=1, max_consumers_per_topic=1)
        held += [holder.create_producer(full), holder.subscribe(full, "sub", pulsar.ConsumerType.Shared)]
        produce("one producer too many", full)
        subscribe("one consumer too many for a topic", full, "Shared")

        narrow = topic(
            "narrow",
            max_consumers_per_subscription=1,
            max_subscriptions_per_topic=1,
            subscription_types_enabled=["Shared"],
        )
        held.append(holder.subscribe(narrow, "sub", pulsar.ConsumerType.Shared))
        subscribe("one consumer too many for a subscription", narrow, "Shared")
        subscribe("one subscription too many", narrow, "Shared", subscription="other")
        subscribe("a type of subscription that is not enabled", narrow, "Failover")

        produce("a producer that does not encrypt", topic("secret", encryption_required=True))

        typed = topic("typed", schema_validation_enforced=True)
        peer().produce(typed, schema=_avro(_RECORD))
        other = _avro(_RECORD | {"fields": [{"name": "b", "type": "string"}]})
        produce("a producer without a schema", typed)
        produce("a producer with an incompatible schema", typed, schema=other)
        subscribe("a consumer with an incompatible schema", typed, schema=other)
        produce("a new schema where none may be added", topic("fixed", is_allow_auto_update_schema=False), schema=other)

        ended = topic("ended")
        admin.post("/persistent/public/ended/t/terminate")
        produce("a producer on a terminated topic", ended)

        quota = {"limitSize": 1, "policy": "producer_exception"}
        overfull = topic("overfull", backlog_quota_map={"destination_storage": quota})
        admin.put("/persistent/public/overfull/t/subscription/sub")
        (sender := peer()).produce(overfull)
        sender.send("more than one byte")
        produce("a producer beyond the backlog quota", overfull)
    return texts

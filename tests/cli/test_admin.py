"""The verbs of `turnout admin` against a real broker."""

import json

import pytest

from turnout import __version__
from turnout.cli.groups import messages, offload, properties
from turnout.cli.groups.policies import POLICY_FLAGS
from turnout.model.policy_table import POLICIES


def send(cluster, topic, count):
    producer = cluster.client().create_producer(topic)
    ids = [producer.send(b"x") for _ in range(count)]
    producer.close()
    return [f"{id.ledger_id()}:{id.entry_id()}" for id in ids]


def backlogs(admin, topic):
    return {name: each["msgBacklog"] for name, each in admin.json(f"topics stats {topic}")["subscriptions"].items()}


def test_clusters_and_tenants(admin):
    admin("clusters create east --url http://east.example:8080 --broker-url pulsar://east.example:6650")
    assert admin("clusters list") == ["east", "standalone"]
    assert admin.json("clusters get east")["brokerServiceUrl"] == "pulsar://east.example:6650"
    admin("clusters update east --url-secure https://east.example")
    assert admin.json("clusters get east") == {"serviceUrlTls": "https://east.example"}

    admin("tenants create acme -r ann,bob")
    assert admin.json("tenants get acme") == {"adminRoles": ["ann", "bob"], "allowedClusters": ["east", "standalone"]}
    admin("tenants update acme -c standalone")
    assert admin.json("tenants get acme") == {"adminRoles": ["ann", "bob"], "allowedClusters": ["standalone"]}
    assert "acme" in admin("tenants list")

    admin("tenants delete acme")
    admin("clusters update-peer-clusters east --peer-clusters standalone")
    assert admin("clusters get-peer-clusters east") == ["standalone"]
    admin("clusters create-failure-domain east --domain-name left --broker-list a:8080,b:8080")
    admin("clusters update-failure-domain east --domain-name left --broker-list a:8080")
    assert "already exists in left" in admin.fails(
        "clusters create-failure-domain east --domain-name right --broker-list a:8080"
    )
    admin("clusters create-failure-domain east --domain-name right --broker-list b:8080")
    assert admin.json("clusters get-failure-domain east --domain-name left") == {"brokers": ["a:8080"]}
    admin("clusters delete-failure-domain east --domain-name left")
    assert admin.json("clusters list-failure-domains east") == {"right": {"brokers": ["b:8080"]}}
    admin("clusters delete east")
    assert admin.json("clusters list-failure-domains east") == {}
    assert "does not exist" in admin.fails("clusters create-failure-domain east --domain-name left")
    assert "acme" in admin.fails("tenants get acme")
    assert admin.json("clusters list") == ["standalone"]
    admin("clusters update-cluster-migration standalone --service-url http://east.example:8080")
    assert admin.json("clusters get-cluster-migration standalone")["migrated"] is False
    assert admin.untried("clusters") == admin.untried("tenants") == set()


def test_namespaces(admin, cluster):
    admin("namespaces create public/shop -b 2 -c standalone")
    assert "public/shop" in admin("namespaces list public")
    assert admin.json("namespaces bundles public/shop")["numBundles"] == 2
    assert admin("namespaces get-clusters public/shop") == ["standalone"]
    assert admin.json("namespaces policies public/shop")["replication_clusters"] == ["standalone"]

    topic = "public/shop/orders"
    for name in ("a", "b"):
        admin(f"topics create-subscription {topic} -s {name}")
    send(cluster, topic, 2)
    assert admin("namespaces topics public/shop") == [f"persistent://{topic}"]
    admin.run("namespaces clear-backlog public/shop", 1, input="n\n")
    admin.run("namespaces clear-backlog public/shop -s a", input="y\n")
    assert backlogs(admin, topic) == {"a": 0, "b": 2}
    admin("namespaces unsubscribe public/shop -s a")
    admin("namespaces clear-backlog public/shop -force")
    assert backlogs(admin, topic) == {"b": 0}

    assert "topics" in admin.fails("namespaces delete public/shop")
    admin(f"topics delete {topic}")
    admin("namespaces delete public/shop")
    assert "public/shop" not in admin("namespaces list public")


RETENTION = {"retentionTimeInMinutes": 180, "retentionSizeInMB": -1}
CREATION = {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 3}
PERSISTENCE = {
    "bookkeeperEnsemble": 3,
    "bookkeeperWriteQuorum": 3,
    "bookkeeperAckQuorum": 2,
    "managedLedgerMaxMarkDeleteRate": 0,
}
RATE = {
    "dispatchThrottlingRateInMsg": 7,
    "dispatchThrottlingRateInByte": 8,
    "ratePeriodInSecond": 9,
    "relativeToPublishRate": True,
}
INACTIVITY = {
    "deleteWhileInactive": True,
    "maxInactiveDurationSeconds": 3600,
    "inactiveTopicDeleteMode": "delete_when_subscriptions_caught_up",
}
EXAMPLES = {
    "retention": ("-t 3h -s -1", "--time 10800 --size -1", RETENTION),
    "persistence": ("-e 3 -w 3 -a 2 -r 0", "-e 3 -w 3", PERSISTENCE),
    "ttl_s": ("-ttl 6m", "-t 360", 360),
    "deduplication": ("--enable", "-e", True),
    "max_unacked_per_consumer": ("-c 7", "-m 7", 7),
    "auto_creation": ("-e -t partitioned -n 3", None, CREATION),
    "schema_strategy": ("-c backward", "-s BACKWARD", "BACKWARD"),
    "auto_update_schema": ("--disable", None, False),
    "schema_required": ("-e", "-e", True),
    "max_topics": ("-t 7", None, 7),
    "max_producers": ("-p 7", "-p 7", 7),
    "max_consumers": ("-c 7", "-c 7", 7),
    "max_subscriptions": ("-m 7", "-s 7", 7),
    "max_consumers_per_subscription": ("-c 7", "-c 7", 7),
    "max_unacked_per_subscription": ("-c 7", "-m 7", 7),
    "max_message_bytes": ("-m 700", "-m 700", 700),
    "publish_rate": ("-m 7", "-m 7", {"publishThrottlingRateInMsg": 7, "publishThrottlingRateInByte": -1}),
    "dispatch_rate": ("-md 7 -bd 8 -dt 9 -rp", "-md 7 -bd 8 -dt 9 -rp", RATE),
    "subscription_rate": ("-md 7 -bd 8 -dt 9 -rp", "-md 7 -bd 8 -dt 9 -rp", RATE),
    "replicator_rate": ("-md 7 -bd 8 -dt 9 -rp", "-md 7 -bd 8 -dt 9 -rp", RATE),
    "subscribe_rate": (*["-sr 7 -st 9"] * 2, {"subscribeThrottlingRatePerConsumer": 7, "ratePeriodInSecond": 9}),
    "subscription_expiry_minutes": ("-t 7", "-t 7", 7),
    "deduplication_snapshot_s": ("-i 7", "-i 7", 7),
    "encryption_required": ("-e", None, True),
    "auto_update_strategy": ("-c backward", None, "Backward"),
    "inactivity": (*["-e -t 1h -m delete_when_subscriptions_caught_up"] * 2, INACTIVITY),
    "delays": ("-e -md 1m", "-e -md 1m", {"active": True, "tickTime": 1000, "maxDeliveryDelayInMillis": 60_000}),
    "compaction_bytes": ("-t 1K", "-t 1K", 1024),
    "auto_subscription": ("", "", {"allowAutoSubscriptionCreation": False}),
    "subscription_types": ("-t Shared,Failover", "-t Shared,Failover", ["Shared", "Failover"]),
}


@pytest.mark.parametrize("policy", [each for each in POLICIES if each.is_generic], ids=lambda policy: policy.field)
def test_each_policy_can_be_set_shown_and_removed(admin, policy):
    spelling, (namespace_flags, topic_flags, value) = POLICY_FLAGS[policy.field], EXAMPLES[policy.field]
    namespace = f"public/{spelling.noun}"
    admin(f"namespaces create {namespace}")
    admin(f"topics create {namespace}/t")
    levels = [("namespaces", namespace, spelling.noun, namespace_flags)]
    if policy.topic_route:
        levels.append(("topicPolicies", f"{namespace}/t", spelling.topic_noun or spelling.noun, topic_flags))
    for group, subject, noun, flags in levels:
        default = admin.json(f"{group} get-{noun} {subject} -ap")
        assert default != value
        assert (default is None) == (policy.field == "auto_update_strategy")  # No setting stands behind that one.
        admin(f"{group} set-{noun} {subject} {flags}")
        assert admin.json(f"{group} get-{noun} {subject}") == value
        admin(f"{group} remove-{noun} {subject}")
        assert admin.json(f"{group} get-{noun} {subject} --applied") == default


@pytest.mark.parametrize(("group", "subject"), [("namespaces", "public/default"), ("topicPolicies", "limited")])
def test_the_two_backlog_quotas_are_set_and_removed_apart(admin, cluster, group, subject):
    cluster.client().create_producer("limited").close()
    admin(f"{group} set-backlog-quota {subject} -l 1G -p producer_exception")
    admin(f"{group} set-backlog-quota {subject} -lt 1h -p consumer_backlog_eviction -t message_age")
    quotas = admin.json(f"{group} get-backlog-quotas {subject}")
    assert (quotas["destination_storage"]["limitSize"], quotas["message_age"]["limitTime"]) == (2**30, 3600)
    admin(f"{group} remove-backlog-quota {subject}")
    assert list(admin.json(f"{group} get-backlog-quotas {subject}")) == ["message_age"]
    assert admin.json(f"{group} get-backlog-quotas {subject} -ap")["destination_storage"]["limitSize"] == -1
    admin(f"{group} remove-backlog-quota {subject} -t message_age")
    assert "takes --limit" in admin.fails(f"{group} set-backlog-quota {subject} -lt 1h -p producer_exception", 2)


def test_topics(admin, cluster):
    admin("topics create plain")
    assert "persistent://public/default/plain" in admin("topics list public/default")
    assert admin("topics lookup plain") == [cluster.service_url]
    assert admin("topics bundle-range plain")[0].startswith("0x")

    admin("topics create-subscription plain -s early -p a=1,b=2,3 -p c=4")
    ids = send(cluster, "plain", 5)
    admin(f"topics create-subscription plain -s third -m {ids[2]}")
    admin("topics create-subscription plain -s late")
    assert admin("topics subscriptions plain") == ["early", "late", "third"]
    assert backlogs(admin, "plain") == {"early": 5, "third": 3, "late": 0}
    assert "{ledgerId}:{entryId}".format(**admin.json("topics last-message-id plain")) == ids[-1]

    assert admin.json("topics get-subscription-properties plain -s early") == {"a": "1", "b": "2,3", "c": "4"}
    admin("topics update-subscription-properties plain -s early --clear")
    assert admin.json("topics get-subscription-properties plain -s early") == {}

    for line, backlog in [
        ("reset-cursor plain -s late -m earliest", 5),
        ("skip plain -s late -n 1", 4),
        ("expire-messages plain -s late -t 1h", 4),
        (f"reset-cursor plain -s late -m {ids[2]} -e", 2),
        ("clear-backlog plain -s late", 0),
        ("reset-cursor plain -s late -t 1h", 5),
        ("expire-messages plain -s late -t 0", 0),
    ]:
        admin(f"topics {line}")
        assert backlogs(admin, "plain")["late"] == backlog, line
    admin("topics unsubscribe plain -s third")
    admin("topics expire-messages-all-subscriptions plain -t 0")
    assert backlogs(admin, "plain") == {"early": 0, "late": 0}

    admin("topics grant-permission plain -r ann -a consume")
    assert admin.json("topics permissions plain") == {"ann": ["consume"]}
    assert "no effect until authorizationEnabled" in cluster.brokers[0].log()
    for _ in range(2):  # As in Pulsar, there need be no grant.
        assert admin("topics revoke-permission plain -r ann") == []
    assert admin("topics permissions plain") == []

    admin("topics set-replication-clusters plain -c standalone")
    assert admin("topics get-replication-clusters plain") == ["standalone"]
    admin("topics remove-replication-clusters plain")
    admin("topics set-replicated-subscription-status plain -s late --enable")
    assert list(admin.json("topics get-replicated-subscription-status plain -s late").values()) == [True]

    admin("topics unload plain")
    admin("topics trim-topic plain")
    assert admin.json("topics stats-internal plain")["numberOfEntries"] == 0
    assert all("ensembleSize=" in each["metadata"] for each in admin.json("topics stats-internal plain -m")["ledgers"])
    assert sorted(admin.json("topics info-internal plain")["cursors"]) == ["early", "late"]
    admin("topics delete plain")
    assert "plain" in admin.fails("topics stats plain")

    admin("topics create-partitioned-topic wide -p 2")
    admin("topics update-partitioned-topic wide -p 3")
    admin("topics delete wide-partition-1")
    admin("topics create-missed-partitions wide")
    partitions = [f"persistent://public/default/wide-partition-{index}" for index in range(3)]
    assert set(partitions) <= set(admin("topics list public/default"))
    assert admin("topics list-partitioned-topics public/default") == ["persistent://public/default/wide"]
    assert admin.json("topics get-partitioned-topic-metadata wide")["partitions"] == 3
    assert admin.json("topics partitioned-lookup wide -s") == {cluster.service_url: partitions}
    assert admin.json("topics partitioned-stats wide -gpb")["partitions"] == {}
    assert list(admin.json("topics partitioned-stats wide --per-partition")["partitions"]) == partitions
    assert list(admin.json("topics partitioned-stats-internal wide")["partitions"]) == partitions
    admin("topics delete-partitioned-topic wide -f")
    assert admin("topics list-partitioned-topics public/default") == []
    assert admin.untried("topics") == {
        verb.name for verb in (*messages.VERBS, *properties.TOPIC_VERBS, *offload.TOPIC_VERBS)
    }  # See test_contents and test_offload.


def test_odd_names_arrive_whole_and_cannot_steer_the_terminal(admin):
    topic, subscription = "[red]a+b ?#%2F{x}é", "x/y\x9b31m\u202e"
    admin(f"topics create-subscription '{topic}' -s '{subscription}'")
    assert f"persistent://public/default/{topic}" in admin("topics list public/default")
    assert admin(f"topics subscriptions '{topic}'") == [r"x/y\u009b31m\u202e"]
    assert list(json.loads(admin.run(f"topics stats '{topic}'").stdout)["subscriptions"]) == [subscription]


def test_a_subscription_s_name_is_taken_as_it_is_typed(admin):
    names = ["a b", "a+b", "a/b", "a%2Fb", "a%20b", "50%", "%ff"]
    for name in names:
        admin(f"topics create-subscription typed -s '{name}' -p 'name={name}'")
    for name in names:
        assert admin.json(f"topics get-subscription-properties typed -s '{name}'") == {"name": name}
    admin("topics delete typed")


def test_a_bundle_s_topics_are_listed_cleared_and_unsubscribed_apart(admin, cluster):
    admin("namespaces create public/halves -b 2")
    topics, low = [f"persistent://public/halves/t{number}" for number in range(6)], "0x00000000_0x80000000"
    for topic in topics:
        for name in "abc":
            admin(f"topics create-subscription {topic} -s {name}")
        send(cluster, topic, 1)
    inside = [topic for topic in topics if admin(f"topics bundle-range {topic}") == [low]]
    assert 0 < len(inside) < len(topics)
    assert admin(f"topics list public/halves --bundle {low}") == inside
    assert admin(f"topics list public/halves -td non_persistent -b {low}") == []

    admin(f"namespaces unsubscribe public/halves -s a -b {low}")
    admin(f"namespaces clear-backlog public/halves -s b -b {low} --force")
    for topic in topics:
        assert backlogs(admin, topic) == ({"b": 0, "c": 1} if topic in inside else {"a": 1, "b": 1, "c": 1})
    admin(f"namespaces clear-backlog public/halves -b {low} --force")
    assert [topic for topic in topics if not backlogs(admin, topic)["c"]] == inside
    assert "has no bundle" in admin.fails("namespaces unsubscribe public/halves -s b -b 0x00000000_0x70000000")


def test_schemas(admin, tmp_path):
    def schema_file(*fields):
        record = {"type": "record", "name": "Order", "fields": fields}
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps({"type": "AVRO", "schema": json.dumps(record)}))
        return path

    id = {"name": "id", "type": "int"}
    admin(f"schemas upload typed -f {schema_file(id)}")
    second = schema_file(id, {"name": "note", "type": "string", "default": ""})
    assert admin.json(f"schemas compatibility typed -f {second}")["compatibility"] is True
    assert "refuse" in admin.fails(f"schemas compatibility typed -f {schema_file(id | {'type': 'string'})}")
    admin(f"schemas upload typed -f {second}")
    assert [admin.json(f"schemas get typed {flag}")["version"] for flag in ("", "-v 0")] == [1, 0]
    assert len(admin.json("schemas get typed -a")) == 2
    admin("schemas delete typed")
    assert "typed" in admin.fails("schemas get typed")
    assert admin.untried("schemas") == set()


def test_brokers(admin, cluster):
    [broker] = cluster.brokers
    assert admin("brokers list") == admin("brokers list standalone") == [broker.id]
    assert admin.json("brokers leader-broker")["brokerId"] == broker.id
    assert admin.json(f"brokers stats {broker.id}")["replication"] == []
    assert admin("brokers healthcheck") == ["ok"]
    assert admin.json("brokers version") == __version__
    admin("topics lookup owned")
    [span] = admin("topics bundle-range owned")
    assert f"public/default/{span}" in admin.json(f"brokers namespaces standalone --url {broker.admin_url}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("topics frobnicate", "No such command"),
        ("topics stats", "Missing argument"),
        ("topics stats a/b", "persistent://tenant/namespace/topic"),
        ("tenants get ..", "invalid tenant name"),
        ("topics reset-cursor t -s s", "either --time or --messageId"),
        ("topics reset-cursor t -s s -m 5", "ledgerId:entryId"),
        ("namespaces set-deduplication a/b -e -d", "either --enable or --disable"),
        ("namespaces set-retention a/b -t 30 -s 1G", "less than a minute"),
        ("namespaces set-retention a/b -t 1h -s 100", "less than 1M"),
        ("namespaces set-message-ttl a/b -ttl 0.5", "rounded down to 0"),
        ("namespaces set-message-ttl a/b -ttl soon", "30s"),
        ("namespaces set-schema-compatibility-strategy a/b", "Missing option"),
        ("namespaces unload a/b -d host:1", "needs --bundle"),
        ("schemas upload t -f missing.json", "cannot read missing.json"),
        ("bookie-clusters evacuate --source old --max-rate fast", "50M"),
        ("--auth-plugin AuthenticationSasl --auth-params file:x tenants list", "use token, tls or basic"),
        ("--auth-plugin token --auth-params token:s3cret tenants list", "must be file:PATH"),
        ("--admin-url pulsar://user:s3cret@host:1 tenants list", "http://host:port"),
    ],
)
def test_wrong_usage_is_one_line_and_status_2(admin, line, words):
    error = admin.fails(line, status=2)
    assert words in error
    assert "s3cret" not in error
